"""The ranks of a launch as one worker, under random orders of events."""

import random
from collections import deque
from types import SimpleNamespace

import pytest

from gpumatrix.model import Facts, Outcome
from gpumatrix.model import messages as m
from gpumatrix.node.agent.lockstep import Lockstep
from gpumatrix.node.agent.rank_results import blamed, merged
from gpumatrix.node.process.wire import Failing

START = SimpleNamespace(worker=1, devices=("a", "b"), launch=SimpleNamespace(gpus=2))
BLOCKED = object()
FAULTS = ("fails", "fails in teardown", "dies", "hangs", "is not collected")


def rank(tests, faults, inbox, ran):
    """What a worker under its supervisor says, one event at a time."""

    def receive():
        while not inbox:
            yield BLOCKED
        return inbox.popleft()

    yield m.Ready(1, Facts("x"))
    yield from receive()
    yield m.Collected(1, [m.Planned(t) for t in tests if faults.get(t) != "is not collected"])
    given = (yield from receive()).tests
    while given:
        ((test, _),) = given
        ran.append(test)
        fault = faults.get(test)
        if fault in ("dies", "hangs"):
            end = m.End.CRASHED if fault == "dies" else m.End.TIMEOUT
            yield m.Exited(1, end, m.Stage.TEST, test, fault)
            return
        report = m.Finished(1, test, Outcome.FAILED if fault else Outcome.PASSED, message=test)
        if fault == "fails":
            yield m.Recorded(1, (Failing(report),))
        yield m.BatchWanted(1)
        given = (yield from receive()).tests
        yield report
    yield m.Exited(1)


def launch(chance, tests, waiting, faults):
    """One launch under a driver that gives batches from ``waiting``. Gives what was reported."""
    inboxes, ran = [deque() for _ in faults], [[] for _ in faults]
    events, batch, reports = deque(), deque(), []
    lockstep = Lockstep(START, len(faults), events.append, lambda r, c: inboxes[r].append(c))
    alive = {r: rank(tests, faults[r], inboxes[r], ran[r]) for r in range(len(faults))}

    def drive():
        while events:
            if isinstance(event := events.popleft(), m.Finished):
                assert event.test == batch.popleft()
                reports.append((event.test, event.outcome, event.message))
            elif alive:
                new = [waiting.popleft() for _ in range(min(len(waiting), chance.randint(1, 3)))]
                batch.extend(new)
                lockstep.obey(m.Assign(1, tuple((test, 0) for test in new)))

    for _ in range(10_000):
        if lockstep.is_over:
            break
        number = chance.choice(list(alive))
        if (event := next(alive[number])) is not BLOCKED:
            if isinstance(event, m.Exited):
                del alive[number]
            lockstep.hear(number, event)
        drive()
    assert lockstep.is_over
    while alive:
        lockstep.hear(alive.popitem()[0], m.Exited(1, m.End.STOPPED))
    exited = lockstep.conclude()
    drive()
    if exited.stage is m.Stage.TEST:
        assert exited.subject == batch[0]
        reports.append((batch.popleft(), exited.end, exited.message))
    waiting.extendleft(reversed(batch))
    longest = max(ran, key=len)
    assert all(own == longest[: len(own)] for own in ran)
    return reports


@pytest.mark.parametrize("seed", range(20))
def test_each_test_gets_one_result_that_names_the_rank_at_fault(seed):
    chance = random.Random(seed)
    for _ in range(15):
        tests = [f"t{n}" for n in range(8)]
        faults = [{} for _ in range(chance.randint(2, 4))]
        guilty = {test: chance.randrange(len(faults)) for test in chance.sample(tests, 4)}
        for test, number in guilty.items():
            faults[number][test] = chance.choice(FAULTS)
        waiting, reports = deque(tests), []
        while waiting:
            new = launch(chance, tests, waiting, faults)
            assert new, "a launch made no progress"
            reports += new
        assert [test for test, _, _ in reports] == tests
        for test, outcome, message in reports:
            assert (outcome is Outcome.PASSED) == (test not in guilty)
            assert test not in guilty or f"rank {guilty[test]}" in message


def test_ranks_that_fail_alike_go_on_in_the_same_launch():
    waiting = deque(["a", "b"])
    reports = launch(random.Random(0), ["a", "b"], waiting, [{"a": "fails"}, {"a": "fails"}])
    assert reports == [("a", "failed", "a [ranks 0, 1]"), ("b", "passed", "b")]


def test_a_failure_outranks_the_timeout_of_a_rank_that_waited_for_it():
    reports = launch(random.Random(0), ["a"], deque("a"), [{"a": "hangs"}, {"a": "fails"}])
    assert reports == [("a", "failed", "a [rank 1]\ngpumatrix then ended rank 0")]


def test_a_skip_on_one_rank_is_told():
    skip = m.Finished(1, "t", Outcome.SKIPPED, message="only rank 0")
    whole = merged({0: m.Finished(1, "t", Outcome.PASSED), 1: skip})
    assert whole.outcome is Outcome.PASSED
    assert whole.message == "passed [rank 0]\nskipped: only rank 0 [rank 1]"


def test_a_rank_that_waits_in_a_collective_is_not_the_one_that_hangs():
    hangs = m.Exited(1, m.End.TIMEOUT, m.Stage.TEST, "t", "timed out")
    waits = hangs._replace(log='File "/x/torch/distributed/distributed_c10d.py", line 1')
    assert blamed({0: waits, 1: hangs}, {}, []).message.startswith("timed out [rank 1]\nwaited")
