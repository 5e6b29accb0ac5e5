"""The driver's side, without any process."""

import enum
import itertools
import random
from pathlib import Path

import pytest

from gpumatrix.engine.controllers import Controllers, Scope
from gpumatrix.engine.pytest_reports import write_reports
from gpumatrix.model import Attempt, Device, Facts, IncidentKind, Outcome, Result, Target, Verdict
from gpumatrix.model import controller as c
from gpumatrix.model import messages as m
from gpumatrix.model.files import File
from gpumatrix.node.worker.controller.packing import moved, pack, unpack

TARGET = Target("ops", "default", "L4")
TEST = "test_k.py::test_a"


class Job:
    """One target, whose controller is on the node of its first worker."""

    def __init__(self, listens=True, coverage=None, tests=(TEST,), last_step=None):
        self.sent, self.incidents, self._ids = [], [], itertools.count(1)
        scope = Scope(judged=True)
        self.controllers = Controllers(
            scope, self._ids, lambda _, command: self.sent.append(command), self.incidents.append
        )
        self.controllers.add_target(TARGET)
        self.worker = self.begin("one")
        self.controller = self.sent[0].worker
        self.say(self.controller, c.Opened(listens, coverage))
        self.say(self.worker, c.Collection(listens, False, bool(coverage), (), b"", last_step))
        self.controllers.take(m.Collected(self.worker, [m.Planned(test) for test in tests]))

    def begin(self, node):
        source = m.Source("/project", "/project")
        launch = m.Launch(TARGET, source, (), None, {}, None, Facts("L4"), 1, 1, None, "")
        start = m.Start(next(self._ids), launch, (), False, None, frozenset(), 0, 1, 1)
        self.controllers.begin(start, Device(f"{node}:0", "L4", node, 0), False)
        self.say(start.worker, c.InputWanted())
        return start.worker

    def say(self, worker, message):
        assert self.controllers.take(m.Told(worker, message)) is None

    def close(self, closed):
        if not self.controllers.close():
            self.say(self.controller, closed)
            self.controllers.take(m.Exited(self.controller))
        assert self.controllers.close()
        self.controllers.conclude(stopped=False, incomplete=False)
        return [(incident.kind, incident.effect) for incident in self.incidents]

    def told(self, kind):
        messages = (command.message for command in self.sent if isinstance(command, m.Tell))
        return [message for message in messages if isinstance(message, kind)]


def test_a_lost_controller_that_listened_leaves_the_run_incomplete():
    job = Job()
    job.controllers.lose("one")
    worker = job.begin("two")
    assert job.told(c.WorkerInput) == [c.WorkerInput(worker, b"")]  # it waits for none
    assert job.close(None) == [(IncidentKind.PROCESS_DIED, Verdict.INCOMPLETE)]


def test_a_lost_controller_with_nothing_to_check_is_replaced():
    job = Job(listens=False)
    job.controllers.lose("one")
    worker = job.begin("two")
    job.controller = job.sent[-1].worker
    job.say(job.controller, c.Opened(False, None))
    assert job.told(c.Configure)[-1].worker == worker
    assert job.close(c.Closed("")) == []


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (True, (IncidentKind.SESSION_FAILED, Verdict.FAIL)),
        (False, (IncidentKind.NOT_JUDGED, Verdict.INCOMPLETE)),
    ],
)
def test_low_coverage_fails_only_if_no_data_was_lost(output, expected):
    job = Job(coverage="lib")
    job.controllers.take(m.Finished(job.worker, TEST, Outcome.PASSED))
    if output:
        job.say(job.worker, c.WorkerOutput(b"output", b"lines"))
    job.controllers.take(m.Exited(job.worker))
    assert job.close(c.Closed("", low_coverage="too low")) == [expected]
    assert job.told(c.Close) == [c.Close([b"lines"] * output)]


@pytest.mark.parametrize(
    ("end", "is_check", "effect"),
    [
        (m.End.KILLED, True, Verdict.INCOMPLETE),
        (m.End.LOST, True, Verdict.INCOMPLETE),
        (m.End.LOST, False, Verdict.PASS),
        (m.End.CRASHED, True, Verdict.PASS),  # plain pytest would not have got further
    ],
)
def test_a_teardown_that_a_worker_never_reached_is_told(end, is_check, effect):
    job = Job(last_step=c.LastStep("the teardown of the session fixture leaks", is_check))
    job.controllers.take(m.Finished(job.worker, TEST, Outcome.PASSED))
    job.controllers.take(m.Exited(job.worker, end))
    assert job.close(c.Closed("")) == [(IncidentKind.NOT_JUDGED, effect)]
    assert "fixture leaks did not see" in job.incidents[0].message


def test_a_worker_that_was_not_needed_is_not_reported_as_down():
    job = Job()
    job.controllers.take(m.Exited(job.begin("one"), m.End.STOPPED))
    assert job.told(c.WorkerDown) == []


@pytest.mark.parametrize("seed", range(20))
def test_each_test_is_reported_once_by_the_attempt_that_stands(seed):
    rng, clock = random.Random(seed), itertools.count(1)
    tests = [f"test_k.py::test_{n}" for n in range(20)]
    job, expected = Job(tests=tests), {}
    for test in tests:
        attempts = []
        while not attempts or (attempts[-1].outcome is Outcome.FAILED and rng.random() < 0.7):
            outcome, started = rng.choice([Outcome.PASSED, Outcome.FAILED]), next(clock)
            attempts.append(Attempt(outcome, started=started))
            expected[test] = str(started).encode()
            for at in (started, next(clock)):  # the second is a rerun of a diagnosis
                finished = m.Finished(job.worker, test, outcome, started=at)
                job.controllers.take(finished._replace(reports=str(at).encode()))
            flaky = len(attempts) > 1 and outcome is Outcome.PASSED
            result = Result(
                test, "ops", "L4", Outcome.FLAKY if flaky else outcome, attempts=attempts
            )
            job.controllers.settled(result)  # a later one replaces it, as after a bad card
            job.controllers.flush()
    job.close(c.Closed(""))
    reported = [(one.test, one.reports) for batch in job.told(c.Reports) for one in batch.tests]
    assert sorted(reported) == sorted(expected.items())


def test_a_report_that_cannot_be_written_is_no_pass(tmp_path):
    (tmp_path / "out").touch()
    report = c.ReportFile(c.ReportFormat.JUNIT, "out/j.xml", (File("j.xml", 1, b"x"),))
    (incident,) = write_reports([(TARGET, report)], tmp_path)
    assert incident.effect is Verdict.INCOMPLETE
    assert incident.message.startswith("cannot write pytest's report out/j.xml: ")


def test_only_built_in_types_travel():
    class Mute:
        def __str__(self):
            raise RuntimeError

    level, mode = enum.IntEnum("Level", "LOW"), enum.StrEnum("Mode", "FAST")
    *plain, mute = unpack(pack([level.LOW, mode.FAST, Path("/a"), {"k": (None, 1.5)}, Mute()]))
    assert plain == [1, "fast", "/a", {"k": (None, 1.5)}]
    assert [type(value) for value in plain] == [int, str, str, dict]
    assert "Mute object" in mute


def test_paths_move_with_their_tree():
    value = {"/a/x": ["/a", "/ab", "/usr/bin:/a/bin", 1]}
    assert moved(value, "/a", "/n") == {"/n/x": ["/n", "/ab", "/usr/bin:/n/bin", 1]}
