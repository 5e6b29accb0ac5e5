"""What a waiting run shows an autoscaler. No autoscaler runs: the tests read what one would."""

import subprocess
import sys

import pytest

from gpumatrix.engine.autoscaling import IDLE_SECONDS, Autoscaling
from gpumatrix.model import Device, Target
from gpumatrix.model.messages import Planned
from gpumatrix.scheduler.demand import requests_for
from gpumatrix.scheduler.state import DeviceState, Form, HardwareGroup, ScheduledTest, TargetQueue
from tests.projects import wait_until

TARGET = Target("ops", "default", "H100")


def group_with(seconds, held, width=0):
    queue = TargetQueue(TARGET, False, 1, planned=True)
    tests = [ScheduledTest(queue, Planned(f"a.py::t{n}"), s) for n, s in enumerate(seconds)]
    queue.backlog(width).fill(tests, 1)
    group = HardwareGroup("H100", [queue], slots=4 * held)
    for n in range(held):
        group.devices[str(n)] = DeviceState(Device(str(n), "H100", "n", workers=4), held=True)
    return group


@pytest.mark.parametrize(
    ("seconds", "held", "width", "requests"),
    [
        ([60] * 100, 1, 0, [1] * 4),  # 100 minutes on four workers: five GPUs for five minutes
        ([60] * 100, 5, 0, []),
        ([60] * 10, 1, 0, []),
        ([60] * 10, 1, 1, [1]),  # each needs the device to itself
        ([9000], 1, 0, []),  # one test cannot be split
        ([1], 0, 2, [2]),
        ([], 0, 0, []),
        ([600] * 5000, 1, 0, [1] * 63),
    ],
)
def test_gpus_are_asked_for_by_the_work_that_waits(seconds, held, width, requests):
    assert requests_for(group_with(seconds, held, width), {}) == requests


def test_absent_hardware_is_asked_for_by_its_history_and_its_launcher():
    plain = HardwareGroup("H100", [TargetQueue(TARGET, False, 1)])
    assert requests_for(plain, {}) == [1]
    assert requests_for(plain, {TARGET: 7200}) == [1, 1, 1]
    launched = HardwareGroup("H100", [TargetQueue(TARGET, False, 1, form=Form(2, False))])
    assert requests_for(launched, {}) == [2]


@pytest.mark.parametrize("may_leave", [True, False])
def test_a_node_is_left_after_a_minute_without_work_and_used_again_for_more(may_leave):
    scaling = Autoscaling({}, {}, may_leave)
    nodes = {"working": {"L4"}, "spare": {"L4"}, "queued": {"H100"}}
    for now in (0, IDLE_SECONDS):
        assert scaling.to_leave(nodes, {"working"}, ["H100"], now) == []
    left = ["spare"] * may_leave
    assert scaling.to_leave(nodes, {"working"}, ["H100"], IDLE_SECONDS + 1) == left
    assert (scaling.to_return_to(["H100"]), scaling.to_return_to(["L4"])) == ([], left)


IMPATIENT = """
import sys
from gpumatrix import cli
from gpumatrix.engine import autoscaling
from gpumatrix.scheduler import demand
autoscaling.IDLE_SECONDS, demand.SECONDS_PER_DEVICE = 0.5, 1e-9
cli.main(sys.argv[1:])
"""
WAITING = """
import sys, time, ray
ray.init(address=sys.argv[1], logging_level="ERROR")
def waiting():
    groups = ray.util.placement_group_table().values()
    return [group["bundles"][0] for group in groups if group["state"] == "PENDING"]
for _ in range(2400):
    if len(waiting()) > 1:
        break
    time.sleep(0.05)
print(all(bundle["GPU"] == 1 for bundle in waiting()), len(waiting()) > 1)
"""
TESTS = """
import time, pytest

@pytest.mark.parametrize("n", range(12))
def test_a(n):
    (NOTES / "began").touch()
    while not (NOTES / "go").exists():
        time.sleep(0.05)
"""


def test_a_run_asks_for_more_gpus_and_leaves_an_idle_node_while_it_works(joined, cluster):
    joined.write({"test_a.py": TESTS})
    command = [sys.executable, "-c", IMPATIENT, "run", *joined.options, "--hardware=L4", "--wait=9"]
    place = {"env": joined.env, "cwd": joined.root, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **place) as run:
        try:
            seen = subprocess.check_output(
                [sys.executable, "-c", WAITING, cluster.address], **place
            )
            wait_until(lambda: (joined.notes / "began").exists() and not cluster.agents("plain"))
            assert cluster.agents("mixed")
        finally:
            (joined.notes / "go").touch()
        out, _ = run.communicate()
    assert seen == "True True\n"
    assert run.returncode == 0 and "lost" not in out, out
