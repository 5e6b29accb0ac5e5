"""One project with the usual plugins, on two kinds of hardware, one of which is on two nodes."""

import json
import subprocess
import sys
from collections import Counter
from xml.etree import ElementTree

import coverage
import pytest

from gpumatrix.store import Store
from gpumatrix.store.inputs import recordings
from tests.clusters import Cluster
from tests.projects import Project

LIBRARY = """
import os
def kernel():
    if os.environ["GPUMATRIX_HARDWARE"] == "L4":
        return "ada"
    return "blackwell"
def unused():
    return 0
"""
FILES = {
    "pytest.ini": "[pytest]\npythonpath = .\njunit_logging = system-out",
    ".coveragerc": "[report]\nfail_under = 80",  # either hardware alone covers 5 lines of 7
    "hardware_matrix.yaml": """
        version: 1
        rules:
          - {id: known, tests: "*::test_known", expect: fail, reason: Known.}
          - {id: banned, tests: "*::test_banned", expect: skip, reason: Banned.}
        """,
    "lib.py": LIBRARY,
    "conftest.py": """
        import os, uuid

        def note(name, text):
            with open(NOTES / f"{name}-{os.environ['GPUMATRIX_HARDWARE']}", "a") as file:
                print(text, file=file)

        table = pathlib.Path("table-" + os.environ["GPUMATRIX_HARDWARE"])
        if "PYTEST_XDIST_WORKER" not in os.environ:
            table.write_text("built")
        TABLE, TOKEN, counts = table.read_text(), uuid.uuid4().hex, []

        def pytest_sessionstart(session):
            if not hasattr(session.config, "workerinput"):
                note("started", TOKEN)
                os.environ["SERVICE"] = TOKEN

        def pytest_configure_node(node):
            node.workerinput["token"] = TOKEN

        def pytest_runtest_call(item):
            note("tokens", item.config.workerinput["token"])
            note("tokens", os.environ["SERVICE"])
            note("trees", os.getcwd())
            item.config.workeroutput["calls"] = item.config.workeroutput.get("calls", 0) + 1

        def pytest_testnodedown(node):
            counts.append(getattr(node, "workeroutput", {}).get("calls", 0))

        def pytest_terminal_summary(terminalreporter, config):
            if not hasattr(config, "workerinput"):
                passed = len(terminalreporter.stats["passed"])
                terminalreporter.write_line(f"{sum(counts)} calls, {passed} passes")
                pathlib.Path("own.txt").write_text(os.environ["GPUMATRIX_HARDWARE"])
        """,
    "test_k.py": """
        import os, time, warnings, pytest, lib

        @pytest.mark.parametrize("n", range(2))
        def test_meet(n, snapshot, record_testsuite_property, record_property):
            "On the L4s, each waits for the other: so both nodes take part."
            record_testsuite_property("driver", "580")
            record_property("handle", object())
            print("printed", n)
            assert n == snapshot
            if lib.kernel() == "ada":
                (NOTES / f"met{n}").touch()
                while not (NOTES / f"met{1 - n}").exists():
                    time.sleep(0.05)

        def test_flaky():
            mark = NOTES / os.environ["GPUMATRIX_HARDWARE"]
            if not mark.exists():
                mark.touch()
                assert 0
        def test_known(snapshot): assert 0 and 1 == snapshot
        def test_banned(snapshot): assert 1 == snapshot
        def test_warns(): warnings.warn("tile too small", UserWarning)
        def test_speed(benchmark): benchmark.pedantic(int, rounds=3)
        """,
    "__snapshots__/test_k.ambr": "# serializer version: 1\n"
    + "".join(
        f"# name: test_{name}\n  {value}\n# ---\n"
        for name, value in {"banned": 1, "gone": 1, "known": 1, "meet[0]": 0, "meet[1]": 1}.items()
    ),
}
REPORTS = [
    "--cov=lib",
    "--cov-report=term",
    "--cov-report=xml",
    "--junitxml=out/junit.xml",
    "--html=out/report.html",
    "--benchmark-json=out/speed.json",
]
HARDWARE = ("L4", "B200")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("nodes"), all_plugins=True) as cluster:
        cluster.add_node("one", "L4=1").add_node("two", "L4=1,B200=1")
        project = Project(tmp_path_factory.mktemp("plugins")).join(cluster).write(FILES)
        yield project
        project.close()


@pytest.fixture(scope="module")
def ran(site):
    options = ["--hardware", "L4,B200", "--workers-per-device", 1, "--hunt-seconds", 0]
    return site.run(*options, "--", *REPORTS)


@pytest.mark.parametrize("hardware", HARDWARE)
def test_workers_share_what_one_controller_has_made(ran, site, hardware):
    (token,) = site.lines(f"started-{hardware}")
    assert set(site.lines(f"tokens-{hardware}")) == {token}
    assert len(set(site.lines(f"trees-{hardware}"))) == (2 if hardware == "L4" else 1)
    calls = len(site.lines(f"trees-{hardware}"))
    assert f"| {calls} calls, 5 passes" in ran.out


def test_only_the_snapshot_without_a_test_is_unused(ran):
    failures = [i for i in ran.report["incidents"] if i["effect"] != "pass"]
    message = "1 unused snapshot: test_gone (__snapshots__/test_k.ambr)"
    assert {(i["hardware"], i["message"]) for i in failures} == {(h, message) for h in HARDWARE}
    assert ran.code == 1


def test_coverage_is_the_union_with_the_projects_paths(ran, site):
    assert ran.out.count("Required test coverage of 80.0% reached. Total coverage: 85.71%") == 1
    data = coverage.CoverageData(site.root / ".coverage")
    data.read()
    assert sorted(data.lines(str(site.root / "lib.py"))) == [2, 3, 4, 5, 6, 7]
    document = ElementTree.parse(site.root / "coverage.xml")
    assert document.getroot().get("lines-covered") == "6"
    assert document.findtext(".//source") in ("", str(site.root))


def test_junit_has_each_test_of_each_target_once(ran, site):
    suites = ElementTree.parse(site.root / "out/junit.xml").findall("testsuite")
    assert [suite.get("name") for suite in suites] == [f"pytest: default on {h}" for h in HARDWARE]
    for suite in suites:
        names = Counter(case.get("name") for case in suite.iter("testcase"))
        assert (len(names), names.total()) == (7, 7)
        assert [suite.get(key) for key in ("failures", "errors", "skipped")] == ["0", "0", "2"]
        assert [p.attrib for p in suite.find("properties")] == [{"name": "driver", "value": "580"}]
        assert "printed 1" in suite.findtext("testcase[@name='test_meet[1]']/system-out")


def test_the_html_report_leads_to_each_targets(ran, site):
    for hardware in HARDWARE:
        link = f"report-default-{hardware}/report.html"
        assert f'href="{link}"' in (site.root / "out/report.html").read_text()
        page = site.root / "out" / link
        assert all(name in page.read_text() for name in ("test_meet[0]", "test_meet[1]"))
        assert (page.parent / "assets/style.css").exists()


def test_the_benchmarks_name_their_targets(ran, site):
    benchmarks = json.loads((site.root / "out/speed.json").read_text())["benchmarks"]
    found = [(b["name"], b["extra_info"]["hardware"], len(b["stats"]["data"])) for b in benchmarks]
    assert found == [("test_speed", hardware, 3) for hardware in HARDWARE]


def test_a_conftests_own_file_arrives_for_each_target(ran, site):
    assert [(site.root / f"own-default-{h}.txt").read_text() for h in HARDWARE] == [*HARDWARE]
    assert "own.txt holds suite default on B200 alone" in ran.out


def test_warnings_are_summed_up(ran):
    assert "UserWarning: tile too small" in ran.out


def test_a_threshold_fails_the_whole_and_leaves_a_part_open(site, tmp_path):
    project = Project(tmp_path)
    project.env, project.options = site.env, [*site.options, "--hardware", "B200"]
    tests = "import lib\ndef test_a(): lib.kernel()\ndef test_b(): lib.kernel()"
    ini = "[pytest]\npythonpath = .\naddopts = --disable-plugin-autoload -p pytest_cov --cov=lib"
    project.write(
        {"pytest.ini": f"{ini} --cov-fail-under=80", "lib.py": LIBRARY, "test_k.py": tests}
    )
    plain = subprocess.run(
        [sys.executable, "-m", "pytest"],
        cwd=project.root,
        env={**project.env, "GPUMATRIX_HARDWARE": "B200"},
        capture_output=True,
        text=True,
    )
    assert (plain.returncode, "71.43%" in plain.stdout) == (1, True)
    whole, part = project.run("--record-inputs"), project.run("--shard", "1/2")
    assert (whole.code, part.code) == (1, 3)
    assert "coverage is 71.43%" in whole.incidents("session_failed")[0]["message"]
    assert "will reuse them: the coverage threshold needs every test" in whole.out
    assert "only a part of the tests ran" in part.out
    measured = project.run("--record-inputs", "--", "--cov-fail-under=0")
    assert measured.code == 0 and "no gate will reuse" not in measured.out
    with Store.open(str(project.root / ".gpumatrix")) as store:
        (recording,) = recordings(store, measured.report["run"]["id"]).values()
    assert "kernel" in {recording.inputs[n].name for n in recording.tests["test_k.py::test_b"]}
