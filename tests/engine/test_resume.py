"""A run is one run of one tree, however it is cut short and whoever goes on with it."""

import dataclasses
import signal
import time

import pytest

from gpumatrix.engine.git import Checkout
from gpumatrix.engine.request import Request
from gpumatrix.engine.resume import find_run, remember
from gpumatrix.errors import UsageError
from gpumatrix.model import Run
from gpumatrix.store import Store
from gpumatrix.store.fingerprints import fingerprints_of
from tests.gate.projects import GitProject
from tests.projects import wait_until

TESTS = """
import pathlib, time

def test_a(hardware):
    pathlib.Path(f"written-on-{hardware}.txt").write_text(str(time.time()))

def test_slow(hardware):
    print(hardware, file=open(NOTES / "reached", "a"))
    while hardware != "L4" and not (NOTES / "go").exists():
        time.sleep(0.05)
"""


def store_of(project):
    return Store.open(str(project.root / ".gpumatrix"))


def test_a_killed_run_goes_on_only_where_it_is_still_the_same_run(project):
    project.env |= {"DB_PASSWORD": "hunter2", "GITHUB_RUN_ID": "1"}
    project.write({"test_a.py": TESTS, "table.txt": "1"})
    running = project.start("--simulate", "L4=1,H100=1")
    wait_until(lambda: len(project.lines("reached")) == 2)
    with store_of(project) as store:
        wait_until(lambda: len(list(store.results(1))) == 3)
        assert "hunter2" not in repr(fingerprints_of(store, 1))
    running.process.send_signal(signal.SIGKILL)
    running.wait()
    (project.notes / "go").touch()
    project.env["GITHUB_RUN_ID"] = "2"

    gone = project.run("--resume", "--simulate", "L4=1")
    assert gone.code == 3, gone
    assert [incident["hardware"] for incident in gone.incidents("missing_hardware")] == ["H100"]

    project.env["KLIB_INTERPRET"] = "1"
    refused = project.run("--resume", "--simulate", "H100=1")
    assert refused.code == 2
    assert "variables (KLIB_INTERPRET" in refused.err
    del project.env["KLIB_INTERPRET"]

    ran = project.run("--resume", "--simulate", "H100=1")
    assert (ran.code, len(ran.results), ran.incidents("missing_hardware")) == (0, 4, []), ran


LEAKS = """
import pytest
buffers = []

@pytest.fixture(scope="session", autouse=True)
def leaks():
    yield
    assert not (buffers and (NOTES / "stopped").exists())

def test_a(): buffers.append(1)
def test_b():
    if not (NOTES / "ready").exists(): pytest.exit("not ready", returncode=0)
"""


@pytest.mark.cpu_only
def test_a_sessions_last_check_sees_all_tests_and_a_changed_untracked_file_is_named(joined):
    joined.write({"test_a.py": LEAKS, "table.txt": "1"})
    assert joined.run("--hardware=cpu", "--workers-per-device=1").code == 3
    for name in ("ready", "stopped"):
        (joined.notes / name).touch()
    ran = joined.run("--resume")
    assert (ran.code, "all tests start again" in ran.out) == (1, True), ran
    refused = joined.write({"table.txt": "2"}).run("--resume")
    assert refused.code == 2
    assert "tree (table.txt)" in refused.err


def test_a_run_whose_files_are_edited_is_no_pass_no_history_and_no_proof(project):
    repo = GitProject(project)
    repo.commit({"test_a.py": TESTS, "lib.py": "A = 1"})
    running = project.start()
    wait_until(lambda: project.lines("reached"))
    repo.write({"lib.py": "A = 2"})
    (project.notes / "go").touch()
    ran = running.wait()
    (incident,) = ran.incidents("tree_changed")
    assert (ran.code, set(ran.outcomes().values())) == (3, {"passed"})
    assert "tree: lib.py." in incident["message"]
    with store_of(project) as store:
        assert store.run(1).dirty
        assert fingerprints_of(store, 1) == {}


def test_a_run_on_another_host_is_left_alone_until_its_heartbeat_stops(project):
    request = Request(root=project.root)
    elsewhere = {**remember(request, Checkout()), "driver": ["elsewhere", 1, 0.0, 1]}
    with store_of(project) as store:
        run = store.begin_run(Run(heartbeat=time.time(), request=elsewhere))
        with pytest.raises(UsageError, match="still running on elsewhere"):
            find_run(request)
        store.update_run(dataclasses.replace(run, heartbeat=time.time() - 60))
    assert find_run(request)[0] == run.id
