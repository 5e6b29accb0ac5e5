"""Files that tests leave: from a cluster's node to the store, the JSON and the pages."""

import dataclasses
import html
import http.client
import re

import pytest

from gpumatrix.engine import Request
from gpumatrix.engine.artifacts import ArtifactKeeper
from gpumatrix.engine.recorders import JobContext
from gpumatrix.errors import UsageError
from gpumatrix.matrix import load_matrix
from gpumatrix.model import Device, Outcome, Run, Target
from gpumatrix.model import messages as m
from gpumatrix.model.files import Artifact, File, Left, SuiteArtifact
from gpumatrix.node.agent.artifacts import SuiteFiles
from gpumatrix.node.process import files
from gpumatrix.store import artifacts, pruning
from tests.projects import wait_until
from tests.report.helpers import cli, fetch, served
from tests.store.samples import add_run, result

pytestmark = pytest.mark.all_plugins


NAME = '<img src=x> "é".html'
FILES = {
    "hardware_matrix.yaml": "version: 1\nsuites: {ops: {artifacts: ['dumps/*.pt']}}",
    "dumps/stale.pt": "of an earlier run",
    "test_ops.py": f"""
        import os, pathlib, time, pytest

        def test_leaves(artifacts_dir, hardware):
            (artifacts_dir / {NAME!r}).write_text("<script>alert(1)</script>")
            (artifacts_dir / "link").symlink_to(NOTES / "private")
            (artifacts_dir / "large").write_bytes(bytes(2 << 20))
            pathlib.Path(f"dumps/{{hardware}}.pt").write_text(hardware)

        def test_leaves_nothing(artifacts_dir):
            assert not list(artifacts_dir.iterdir())

        def test_crashes():
            pathlib.Path(os.environ["GPUMATRIX_ARTIFACTS"], "core").write_text("last words")
            os.abort()

        @pytest.mark.timeout(1, "thread", func_only=True)
        def test_hangs(artifacts_dir):
            (artifacts_dir / "trace").write_text("so far")
            time.sleep(1000)
    """,
}


@pytest.fixture(scope="module")
def ran(shared_project):
    (shared_project.write(FILES).notes / "private").write_text("private")
    options = ("--retries=0", "--max-artifacts=1", "--workers-per-device=1")
    return shared_project.run("--hardware", "L4,B200", *options)


def kept(found):
    return {one["name"]: one["left_out"] for one in found["artifacts"]}


def test_each_test_has_its_own(ran):
    assert kept(ran.result("test_leaves", "L4")) == {
        NAME: None,
        "large": "over the limit of 1 MiB",
        "link": "a link that leads out of its folder",
    }
    assert ran.result("test_leaves_nothing", "L4")["outcome"] == "passed"
    assert kept(ran.result("test_leaves_nothing", "L4")) == {}
    assert kept(ran.result("test_crashes", "L4")) == {"core": None}
    assert ran.result("test_hangs", "L4")["outcome"] == "timeout"
    assert kept(ran.result("test_hangs", "L4")) == {"trace": None}
    assert "left out: 4 artifacts of 4 MiB" in ran.out


def test_a_suite_gets_no_stale_file_and_none_of_another_target(ran):
    found = [(one["hardware"], one["name"]) for one in ran.report["artifacts"]]
    assert found == [("B200", "dumps/B200.pt"), ("L4", "dumps/L4.pt")]


def test_the_stores_own_files_are_no_artifacts(tmp_path):
    source = m.Source(str(tmp_path), str(tmp_path), outputs=(".gpumatrix",))
    suite = SuiteFiles(source, ["**/*.log"])
    suite.note_stale()
    files.write([File(".gpumatrix/logs/1.log", 0, b""), File("own.log", 0, b"")], tmp_path)
    assert [file.name for file in suite.gather(100)] == ["own.log"]
    assert not suite.gather(100)


@pytest.mark.parametrize(("pattern", "cause"), [("../*", "outside"), ("d/**.pt", "part of a name")])
def test_a_pattern_that_cannot_work_is_refused(tmp_path, pattern, cause):
    path = tmp_path / "hardware_matrix.yaml"
    path.write_text(f"version: 1\nsuites: {{ops: {{artifacts: ['{pattern}']}}}}")
    with pytest.raises(UsageError, match=cause):
        load_matrix(path)


def test_the_page_links_downloads(ran, shared_project):
    with served(str(shared_project.root / ".gpumatrix")) as site:
        page = fetch(f"{site}/test?suite=ops&test=test_ops.py::test_leaves&hardware=L4")[1]
        assert "<img" not in page
        assert "left out: over the limit of 1 MiB" in page
        own, of_suite = map(html.unescape, re.findall(r'href="\.(/artifact[^"]*)"', page)[:2])
        assert fetch(site + of_suite) == (200, "L4")
        connection = http.client.HTTPConnection(site.removeprefix("http://"))
        connection.request("GET", own + "%0D%0AX-Injected:1")
        with connection.getresponse() as response:
            assert response.read() == b"<script>alert(1)</script>"
            assert response.headers["Content-Type"] == "application/octet-stream"
            assert response.headers["Content-Disposition"].startswith("attachment;")
            assert "X-Injected" not in response.headers
        assert fetch(f"{site}/artifact?sha256=../../etc/passwd%00")[0] == 404


def test_report_writes_them_into_a_folder(ran, shared_project, tmp_path):
    store = shared_project.root / ".gpumatrix"
    code, output = cli("report", "--store", store, "--artifacts", tmp_path)
    assert (code, "wrote 8 artifacts" in output) == (0, True)
    (core,) = tmp_path.glob("ops/L4/default/test_ops.py_test_crashes-*/1/core")
    assert core.read_text() == "last words"


def test_they_are_stored_and_pruned_with_their_run(any_store):
    data, one, target = bytes(range(256)), result(), Target("unit", "default", "H100")
    first, second = add_run(any_store, []), add_run(any_store, [])
    (digest,) = {artifacts.add_content(any_store, run.id, data) for run in (first, first, second)}
    own = (Artifact("a\\x00", 256, digest), Artifact("b", 1 << 40, None, "too large"))
    attempt = dataclasses.replace(one.attempts[0], artifacts=own)
    any_store.record(first.id, [dataclasses.replace(one, attempts=(attempt,))])
    for artifact in (own[0], own[1]._replace(name=own[0].name)):
        artifacts.add_of_suites(any_store, first.id, [SuiteArtifact(target, "box", artifact)])
    assert next(any_store.results(first.id)).attempts[0].artifacts == own
    assert artifacts.of_suites(any_store, first.id) == [(target, "box", artifact)]
    pruning.prune(any_store, [first.id])
    assert (artifacts.sizes(any_store, first.id), artifacts.of_suites(any_store, first.id)) == (
        {},
        [],
    )
    assert artifacts.content(any_store, digest) == data
    pruning.prune(any_store, [second.id])
    assert artifacts.content(any_store, digest) is None


def test_passing_tests_leave_room_for_failures(store):
    run, told = store.begin_run(Run()), []
    about = {"job": None, "suites": {}, "simulated": False, "store": store, "run_id": run.id}
    keeper = ArtifactKeeper(JobContext(request=Request(max_artifacts=1), tell=told.append, **about))
    launch = m.Launch(Target("s", "default", "cpu"), *[None] * 10)

    def is_kept(number, outcome):
        file = File("f", 300_000, bytes([number]) * 300_000)
        keeper.take(launch, Device("d", "cpu", "box"), Left(1, (file,)))
        return bool(keeper.amend(m.Finished(1, "t", Outcome(outcome))).artifacts[0].digest)

    tries = [
        (0, "passed"),
        (1, "passed"),
        (2, "failed"),
        (3, "failed"),
        (4, "failed"),
        (0, "failed"),
    ]
    assert [is_kept(*one) for one in tries] == [True, False, True, True, False, True]
    keeper.close()
    assert "left out: 2 artifacts" in told[0].message


def test_output_arrives_while_the_test_is_running(joined):
    test = """
        import time
        def test_talks():
            print("step one")
            while not (NOTES / "seen").exists():
                time.sleep(0.02)
    """
    running = joined.write({"test_a.py": test}).start(
        "test_a.py::test_talks", "--hardware", "B200", "--", "-xs"
    )
    wait_until(lambda: "step one\n" in (joined.notes.parent / "report-0.out").read_text())
    (joined.notes / "seen").touch()
    assert running.wait().outcomes() == {"test_talks": "passed"}
