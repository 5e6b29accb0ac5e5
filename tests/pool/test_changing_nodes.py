"""Nodes and agents that come, go and freeze."""

import subprocess
import sys
from collections import Counter

import pytest

from tests.clusters import Cluster
from tests.devices.machine import machine  # noqa: F401
from tests.projects import is_gone, wait_until

TESTS = """
import os, time, pytest

@pytest.mark.parametrize("n", range(12))
def test_a(n):
    node = os.environ["GPUMATRIX_DEVICE"].partition(":")[0]
    print(os.getpid(), file=open(NOTES / node, "a"))
    while n > 1 and not (NOTES / "go").exists():
        time.sleep(0.05)
"""
ALL_PASSED = {"passed": 12}


@pytest.fixture
def own(project, tmp_path):
    with Cluster(tmp_path / "nodes") as cluster:
        project.write({"test_a.py": TESTS}).join(cluster)
        yield cluster


def test_work_moves_from_a_dead_node_to_one_that_is_waited_for(project, own):
    running = project.start("--hardware", "H100", "--wait", 200)
    own.add_node("first", "H100=1")
    wait_until(lambda: len(project.lines("first")) == 3)
    own.kill_node("first")
    (project.notes / "go").touch()
    own.add_node("second", "H100=1")
    ran = running.wait()
    assert (ran.code, Counter(ran.outcomes().values())) == (0, ALL_PASSED)
    assert "first" in ran.incidents("node_lost")[0]["message"]
    assert ran.result("test_a[2]")["device"] == "second:0"


def test_when_the_last_node_goes_the_rest_is_not_run(project, own):
    own.add_node("only", "Unheard-Of=1")
    running = project.start("--hardware", "unheard-of")
    wait_until(lambda: len(project.lines("only")) == 3)
    own.kill_node("only")
    ran = running.wait()
    counts = Counter(ran.outcomes("Unheard-Of").values())
    assert (ran.code, counts.total()) == (3, 12)
    assert set(counts) <= {"passed", "not_run"}
    assert counts["not_run"] >= 10


@pytest.mark.parametrize("fate", ["kill", "suspend"])
def test_an_agent_that_dies_or_freezes_is_replaced(project, own, fate):
    own.add_node("node", "H100=1")
    project.env["GPUMATRIX_NODE_TIMEOUT"] = "5"
    running = project.start()
    wait_until(lambda: len(project.lines("node")) == 3)
    (agent,) = own.agents("node")
    getattr(agent, fate)()
    wait_until(lambda: len(project.lines("node")) > 3)
    assert is_gone(project.lines("node")[0])
    (project.notes / "go").touch()
    ran = running.wait()
    assert (ran.code, Counter(ran.outcomes().values())) == (0, ALL_PASSED)
    assert ran.out.startswith("Run 1") and "(raylet)" not in ran.out + ran.err


def test_a_run_that_loses_rays_head_too_ends_with_its_reports(project, own):
    own.add_node("only", "H100=1")
    project.env["GPUMATRIX_NODE_TIMEOUT"] = "5"
    running = project.start()
    wait_until(lambda: len(project.lines("only")) == 3)
    own.kill_head()
    own.kill_node("only")
    ran = running.wait()
    assert (ran.code, ran.outcomes()["test_a[11]"]) == (3, "not_run")


def test_a_node_whose_agents_keep_failing_is_given_up(project, own, tmp_path):
    (tmp_path / "nodes/node/trees").mkdir(parents=True)
    (tmp_path / "nodes/node/trees/draft").touch()  # in the way of each tree that is shipped
    own.add_node("node", "H100=1")
    ran = project.run()
    assert ran.code == 3
    assert "draft" in ran.incidents("node_lost")[0]["log"]


def test_a_gpu_that_another_ray_job_holds_is_left_alone(project, own, machine):  # noqa: F811
    """Under two masks, Ray's ids 0 and 1 are the cards 2 and 3."""
    machine.has(amd=[{}] * 4)
    masks = {"ROCR_VISIBLE_DEVICES": "2,3", "HIP_VISIBLE_DEVICES": "0,1"}
    own.add_node("node", gpus=2, masks=masks)
    script = f"""
import ray, sys
ray.init(address={own.address!r}, logging_level="ERROR")
@ray.remote(num_gpus=1, num_cpus=0)
class Training:
    def gpu(self): return ray.get_gpu_ids()[0]
training = Training.remote()
print(ray.get(training.gpu.remote()), flush=True)
for _ in sys.stdin:
    print(ray.available_resources().get("GPU", 0), flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], env=project.env, **pipes) as job:

        def free_gpus():
            print(file=job.stdin, flush=True)
            return float(job.stdout.readline())

        taken = int(job.stdout.readline())
        running = project.start()
        wait_until(lambda: project.lines("node") and free_gpus() == 0)
        (project.notes / "go").touch()
        ran = running.wait()
        wait_until(lambda: free_gpus() == 1)
    assert ran.code == 0
    assert {result["device"] for result in ran.results} == {f"node:{3 - taken}"}
