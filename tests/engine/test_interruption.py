import json
import signal
from collections import Counter

import psutil
import pytest

from gpumatrix.store import Store
from tests.projects import is_gone, wait_until

TESTS = """
import os, time, pytest

@pytest.mark.parametrize("n", range(8))
def test_a(n):
    print(n, file=open(NOTES / "ran", "a"))
    if n == 4 and not (NOTES / "go").exists():
        print(os.getpid(), file=open(NOTES / "stuck", "a"))
        time.sleep(999)
"""


def stored(project):
    with Store.open(str(project.root / ".gpumatrix")) as store:
        return len(list(store.results(1)))


def first_run(project):
    with Store.open(str(project.root / ".gpumatrix")) as store:
        return store.run(1)


def doing(project):
    return [one.test for one in first_run(project).activities]


def start_and_get_stuck(project, *options):
    running = project.write({"test_a.py": TESTS}).start("--workers-per-device", 1, *options)
    wait_until(lambda: project.lines("stuck") and stored(project) == 4)
    return running, psutil.Process(running.process.pid).children(recursive=True)


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM"])
def test_an_interrupted_run_is_stored_and_leaves_no_process(project, how):
    running, processes = start_and_get_stuck(project)
    running.press_ctrl_c() if how == "Ctrl-C" else running.process.terminate()
    ran = running.wait()
    assert (ran.code, ran.report["verdict"]) == (130, "incomplete")
    assert Counter(ran.outcomes().values()) == {"passed": 4, "not_run": 4}
    assert doing(project) == ["test_a.py::test_a[4]"]
    assert len(processes) > 5
    assert all(is_gone(process.pid) for process in processes)
    assert "Traceback" not in ran.err


def test_after_sigkill_a_private_pool_ends_and_the_run_resumes(project):
    running, processes = start_and_get_stuck(project)
    assert "still running" in project.run("--resume").err
    wait_until(lambda: doing(project) == ["test_a.py::test_a[4]"])
    running.process.send_signal(signal.SIGKILL)
    running.wait()
    killed = first_run(project)
    wait_until(lambda: all(is_gone(process.pid) for process in processes))
    (project.notes / "go").touch()
    assert "had paths" in project.run("--resume", "test_a.py").err
    ran = project.run("--resume")
    assert (ran.code, ran.report["run"]["id"]) == (0, 1)
    assert list(ran.outcomes().values()) == ["passed"] * 8
    assert project.lines("ran") == list("012344567")
    resumed = first_run(project)
    ((stopped, went_on),) = resumed.pauses
    assert (stopped, resumed.activities) == (killed.heartbeat, [])
    assert resumed.seconds == pytest.approx(killed.seconds + resumed.finished - went_on)
    assert resumed.time_spent["tests"] >= killed.time_spent["tests"] > 0
    assert resumed.gpu_seconds.held > killed.gpu_seconds.held > 0


def test_after_sigkill_a_shared_pools_devices_come_free(joined):
    running, _ = start_and_get_stuck(joined, "--hardware", "B200")
    running.process.send_signal(signal.SIGKILL)
    running.wait()
    (joined.notes / "go").touch()
    assert joined.run("--hardware", "B200", "--max-queue", 100).code == 0
    assert is_gone(joined.lines("stuck")[0])
    joined.run("1", "--json", "killed.json", command="report")
    assert json.loads((joined.root / "killed.json").read_text())["verdict"] == "incomplete"


@pytest.mark.cpu_only
def test_a_store_that_cannot_grow_gives_a_clear_error_and_still_opens(joined):
    tests = """
    import os, pytest

    @pytest.mark.parametrize("n", range(300))
    def test_a(n):
        assert False, os.urandom(2000).hex()
    """
    limit = [
        "prlimit",
        "--fsize=600000",
    ]  # Python ignores SIGXFSZ, so writes fail as on a full disk
    ran = joined.write({"test_a.py": tests}).run("--hardware", "cpu", "--retries", 0, prefix=limit)
    assert ran.code == 3
    assert ".gpumatrix" in ran.err
    assert "Traceback" not in ran.err
    assert "Run 1" in joined.run(command="report").out
