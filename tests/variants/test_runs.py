"""Variants in real runs: results, rules, reports, resuming, the gate and bisect."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gpumatrix.engine import Request
from gpumatrix.engine.plan import make_plan
from gpumatrix.errors import UsageError
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.metrics.exporter import Exporter
from gpumatrix.store import Store
from tests.gate.projects import CLOCK, USE_THE_CLOCK
from tests.report.helpers import Figures, cli, fetch, served

MATRIX = """
    version: 1
    hardware: {L4: {env: {LEVEL: hardware, CARD: small}}}
    variants:
      triton: {env: {BACKEND: triton}}
      cute: {env: {BACKEND: cute, LEVEL: variant}, args: [--tiles=8]}
    suites:
      ops: {paths: [ops], env: {LEVEL: suite}, args: [--exact]}
    profiles:
      nightly: {hardware: [L4]}
    rules:
      - {id: fp8, tests: "*", when: {marker: fp8, suite: ops, packages: {PyTest: ">=8"}},
         unless: {variant: triton}, expect: fail, reason: Not ported.}
      - {id: absent, tests: "*", when: {packages: {no-such: ">=0"}}, expect: skip, reason: x}
      - {id: stale, tests: "*::test_mended", expect: fail, reason: Wrong on both.}
"""
CONFTEST = """
    def pytest_addoption(parser):
        parser.addoption("--tiles", default="1")
        parser.addoption("--exact", action="store_true")

    def pytest_collection_modifyitems(items):
        items.sort(key=lambda item: item.name)
"""
TESTS = """
    import os, pytest
    env, STATE = os.environ, []

    def everything_is_as_in_the_run(config):
        given = env["GPUMATRIX_HARDWARE"], env.get("CARD"), env.get("LEVEL"), config.option.tiles
        return given == ("L4", "small", "variant", "8") and config.option.exact

    def test_settings(pytestconfig):
        wanted = {"triton": ("suite", "1"), "cute": ("variant", "8")}[env["GPUMATRIX_VARIANT"]]
        assert (env["LEVEL"], pytestconfig.option.tiles) == wanted

    @pytest.mark.fp8
    def test_fp8(): assert env["BACKEND"] == "triton"
    def test_mended(): assert env["BACKEND"] == "cute"

    @pytest.mark.parametrize("shape", ["it's 2 x 3"])
    def test_broken(pytestconfig, shape): assert not everything_is_as_in_the_run(pytestconfig)

    @pytest.mark.xdist_group("both")
    def test_polluter(): STATE.append(1)
    @pytest.mark.xdist_group("both")
    def test_victim(pytestconfig):
        assert not (STATE and everything_is_as_in_the_run(pytestconfig))
"""


def by_variant(ran, variant):
    own = (r for r in ran.results if r["variant"] == variant)
    return {r["test"].partition("::")[2].partition("[")[0]: r["outcome"] for r in own}


@pytest.fixture(scope="module")
def nightly(shared_project):
    files = {"hardware_matrix.yaml": MATRIX, "conftest.py": CONFTEST, "ops/test_a.py": TESTS}
    return shared_project.write(files).run("--profile=nightly")


def test_each_variant_has_its_settings_and_its_rules(nightly):
    both = {"test_settings": "passed", "test_polluter": "passed"}
    assert by_variant(nightly, "triton") == both | {
        "test_fp8": "passed",
        "test_mended": "xfailed",
        "test_broken": "passed",
        "test_victim": "passed",
    }, nightly
    assert by_variant(nightly, "cute") == both | {
        "test_fp8": "xfailed",
        "test_mended": "xpassed",
        "test_broken": "failed",
        "test_victim": "flaky",
    }


def test_history_pages_and_metrics_name_the_variant(nightly, shared_project):
    store = shared_project.root / ".gpumatrix"
    report = cli("report", "--store", store)[1]
    assert "passes on L4 (cute): ops/test_a.py::test_mended" in report
    assert "when: {hardware: 'L4', variant: 'cute'}" in report
    with Store.open(str(store)) as opened:
        figures = Figures(Exporter(simulated=True).scrape(opened).decode())
    with served(str(store)) as address:
        rules = re.sub("<.*?>", "", fetch(f"{address}/rules")[1])
    assert "pytest &gt;=8" in rules and "unlessvariant triton" in rules
    assert {sample.labels.get("variant") for sample in figures.samples} >= {"triton", "cute"}


@pytest.mark.parametrize("name", ["test_broken", "test_victim"])
def test_the_printed_command_fails_as_the_run_did(nightly, shared_project, tmp_path, name):
    (command,) = re.findall(rf"\$ (gpumatrix run .*{name}.*)", nightly.out)
    env = shared_project.env | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
    line = f"{command} --json {tmp_path}/again.json --store {tmp_path}/store"
    done = subprocess.run(["sh", "-c", line], cwd=shared_project.root, env=env, capture_output=True)
    assert done.returncode == 1, done
    results = json.loads((tmp_path / "again.json").read_text())["results"]
    assert [name in r["test"] for r in results if r["outcome"] == "failed"] == [True]


@pytest.mark.cpu_only
def test_a_variant_in_which_every_test_skips_itself_is_no_pass(joined):
    matrix = """
        version: 1
        variants: {a: {}, broken: {}, excused: {}}
        rules: [{id: r, tests: "*", when: {variant: excused}, expect: skip, reason: Not there.}]
    """
    test = """
        import os, pytest
        def test_a():
            if os.environ["GPUMATRIX_VARIANT"] == "broken": pytest.skip("no torch")
    """
    joined.write({"hardware_matrix.yaml": matrix, "test_a.py": test})
    ran = joined.run("--hardware=cpu")
    assert ran.code == 3, ran
    assert [one["message"] for one in ran.incidents("nothing_executed")] == [
        "nothing was executed on cpu (broken): every test was skipped (1 test: no torch)"
    ]


def variants(**backends):
    declared = {name: {"env": {"BACKEND": backend}} for name, backend in backends.items()}
    return {"hardware_matrix.yaml": json.dumps({"version": 1, "variants": declared})}


@pytest.mark.cpu_only
def test_the_base_runs_each_variant_as_it_defines_it(repo):
    test = "import os\ndef test_a(): assert os.environ['BACKEND'] == 'good'"
    repo.branch(
        {"test_a.py": test, **variants(changed="good", same="bad", old_name="old")},
        variants(changed="bad", same="bad", new_name="old", added="other"),
    )
    ran = repo.gate("--variant=changed,same,new_name,added")
    assert ran.code == 1, ran
    assert {
        f["variant"]: f["kind"] for f in ran.report["findings"] if f["variant"] != "old_name"
    } == {
        "changed": "new_failure",
        "same": "broken_on_base",
        "new_name": "broken_on_base",
        "added": "new_failure",
    }


@pytest.mark.cpu_only
def test_each_variant_is_built_and_timed_by_itself_on_both_sides(repo):
    test = """
        import clock
        def test_speed(gpu_benchmark):
            cost = float(open("cost.so").read())
            gpu_benchmark(lambda: clock.work(cost))
    """
    matrix = """
        version: 1
        variants: {b: , lenient: }
        suites: {s: {paths: [test_speed.py], setup: cp $GPUMATRIX_VARIANT.txt cost.so}}
        gate: {alpha: 0.5, thresholds: {tests: "*", when: {variant: lenient}, threshold: 90%}}
    """
    files = {"clock.py": CLOCK, "conftest.py": USE_THE_CLOCK, "test_speed.py": test}
    files |= {"hardware_matrix.yaml": matrix, "b.txt": "2", "lenient.txt": "3"}
    repo.branch(files, {"b.txt": "2.5", "lenient.txt": "3.3"})
    ran = repo.gate()
    assert [(f["variant"], f["kind"]) for f in ran.report["findings"]] == [("b", "slower")], ran
    ratios = {each["variant"]: round(each["ratio"], 2) for each in ran.report["comparisons"]}
    assert ratios == pytest.approx({"b": 1.25, "lenient": 1.1}, abs=0.015)


@pytest.mark.cpu_only
def test_bisect_takes_one_variant_and_also_before_it_was_declared(repo):
    test = "import os, lib\ndef test_a(): assert os.environ['BACKEND'] in lib.PORTED"
    good = repo.commit({"test_a.py": test, "lib.py": "PORTED = 'ab'"})
    breaking = repo.commit({"lib.py": "PORTED = 'a'"})
    repo.commit(variants(a="a", b="b"))
    refused = repo.bisect("test_a.py::test_a", "--good", good)
    assert refused.code == 2 and "choose one of a, b" in refused.err
    ran = repo.bisect("test_a.py::test_a", "--good", good, "--variant=b")
    assert (ran.report["commit"], ran.report["variant"]) == (breaking, "b"), ran
    assert "on cpu (b)" in ran.out


@pytest.mark.cpu_only
def test_a_resumed_run_keeps_its_variants(joined):
    test = """
        import os
        def test_a():
            with open(NOTES / "ran", "a") as file: print(os.environ["BACKEND"], file=file)
    """
    joined.write({"test_a.py": test, **variants(a="a", b="b", c="c")})
    assert joined.run("--hardware=cpu", "--variant=a,b").code == 0
    assert joined.run("--resume", "--variant=c").code == 2
    assert joined.run("--resume").code == 0
    assert sorted(joined.lines("ran")) == ["a", "b"]


@pytest.mark.parametrize(
    ("asked", "chosen", "partial"),
    [
        ({}, "a b", False),
        ({"profile": "p"}, "b", False),
        ({"variants": ["a"]}, "a", True),
        ({"profile": "p", "variants": ["b", "a", "b"]}, "b a", False),
        ({"variants": ["default"]}, "default", True),
    ],
)
def test_which_variants_run_and_whether_that_is_history(tmp_path, asked, chosen, partial):
    matrix = parse_matrix("{version: 1, variants: {a: , b: }, profiles: {p: {variants: b}}}")
    plan = make_plan(Request(root=tmp_path, **asked), matrix)
    assert (list(plan.variants), plan.partial) == (chosen.split(), partial)


def test_an_unknown_variant_is_refused(tmp_path):
    matrix = parse_matrix("{version: 1, variants: {nightly: }}")
    with pytest.raises(UsageError, match=r"(?s)--variant: unknown variant 'nigtly'.*'nightly'"):
        make_plan(Request(root=tmp_path, variants=["nigtly"]), matrix)
