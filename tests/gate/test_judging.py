"""The gate's decisions on failures, with scripted trees in the place of a pool."""

import itertools
from collections import defaultdict
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gpumatrix.analysis.compare import is_old_teardown
from gpumatrix.engine import Job
from gpumatrix.engine.sinks import Probe
from gpumatrix.model import Attempt, FindingKind, Incident, IncidentKind, Outcome, Result, Verdict
from gpumatrix.model.results import Phase
from gpumatrix.workflows.gate import failures
from gpumatrix.workflows.gate.failures import Allowance, FailureCheck
from gpumatrix.workflows.gate.session_failures import SessionCheck

PASS, BUSY = Attempt(Outcome.PASSED), Attempt(Outcome.FAILED, message="OSError: busy")
FAILED = Result("t.py::t", "s", "cpu", Outcome.FAILED, True, attempts=(BUSY, BUSY))
PASSED = replace(FAILED, outcome=Outcome.PASSED, fails_run=False, attempts=(PASS,))
BASE_JOB = Job(commit="base")


def judged(monkeypatch, head, base, reruns=(BUSY, PASS), lately=()):
    """``base`` is a stored result. ``reruns`` says how each further run of a side goes."""

    def attempts(self, side, setting, wanted):
        return {key: [reruns[side.commit == "base"]] * n for key, n in wanted.items()}

    monkeypatch.setattr(FailureCheck, "_attempts", attempts)
    monkeypatch.setattr(FailureCheck, "_devices", lambda *_: [])
    monkeypatch.setattr(failures, "outcomes_in", lambda *_: defaultdict(lambda: set(lately)))
    tree = SimpleNamespace(
        answers=lambda heads: {each.key: base for each in heads},
        run_whole=lambda targets: [],
        gpus={head.key: 1},
        recalled={head.key},
        tree=SimpleNamespace(job=BASE_JOB),
    )
    session = SimpleNamespace(
        store=None,
        suites={"s": SimpleNamespace(command=None)},
        request=SimpleNamespace(fail_fast=False),
    )
    check = FailureCheck(session, tree, Allowance(0.01, 600), {}, (), lambda line: None)
    return check.judge([head])[head.key]


def test_a_base_that_could_not_run_neither_blocks_nor_excuses(monkeypatch):
    found = judged(monkeypatch, FAILED, None)
    assert found.kind is FindingKind.INCONCLUSIVE
    assert "could not be run" in found.message


@pytest.mark.parametrize(
    ("lately", "kind"),
    [((), FindingKind.BROKEN_ON_BASE), ([Outcome.PASSED], FindingKind.NEW_FAILURE)],
)
def test_a_stored_failure_of_a_test_that_has_passed_lately_is_rerun(monkeypatch, lately, kind):
    assert judged(monkeypatch, FAILED, FAILED, lately=lately).kind is kind


def test_a_failure_that_does_not_recur_is_not_called_old(monkeypatch):
    once = replace(PASSED, outcome=Outcome.FLAKY, attempts=(BUSY, PASS))
    found = judged(monkeypatch, once, PASSED, reruns=(PASS, PASS))
    assert found.kind is FindingKind.FLAKY
    assert "the base has not shown this failure" in found.message


def leak(buffers):
    message = f"a hook made pytest exit with status 1\n{buffers} buffers leak"
    return [Incident.on(FAILED.target, IncidentKind.SESSION_FAILED, message, Verdict.FAIL)]


@pytest.mark.parametrize(
    ("head", "base", "kind"),
    [
        ([leak(7), []], [[], [], leak(7)], FindingKind.BROKEN_ON_BASE),
        ([leak(7), leak(5)], [leak(4), leak(6)], FindingKind.BROKEN_ON_BASE),
        ([leak(7)], [[]], FindingKind.NEW_FAILURE),
        ([leak(700)], [leak(7)], FindingKind.NEW_FAILURE),
        ([leak(7)], [[], leak(7), *[[]] * 30], FindingKind.NEW_FAILURE),
        ([leak(7), *[[]] * 40], [[]], FindingKind.INCONCLUSIVE),
    ],
)
def test_a_failed_session_that_may_come_and_go(head, base, kind):
    """Each side shows these incidents in its runs, in turn."""
    head, base = itertools.cycle(head), itertools.cycle(base)
    store = SimpleNamespace(
        incidents=lambda run: next(head),
        results=lambda *_, **__: [PASSED],
        clear_incidents=lambda *_: None,
        add_incidents=lambda *_: None,
    )
    session = SimpleNamespace(
        store=store, probe=lambda job: Probe([], next(base if job.commit else head))
    )
    tree = SimpleNamespace(
        run_whole=lambda targets: next(base),
        whole_seconds=1,
        learn_teardowns=lambda results: None,
        collected={FAILED.target: []},
        tree=SimpleNamespace(job=BASE_JOB),
    )
    check = SessionCheck(session, tree, Allowance(0.01, 600), lambda line: None)
    (found,) = check.judge(SimpleNamespace(id=1, hardware=["cpu"]))
    assert found.kind is kind


def test_a_shared_teardown_is_old_whichever_test_came_last():
    def last(test, message, outcome=Outcome.ERROR):
        attempt = Attempt(outcome, message=message, phase=Phase.SHARED_TEARDOWN)
        return Result(test, "s", "cpu", outcome, True, attempts=(attempt,))

    head = last("t.py::t", "OSError: leak")
    assert is_old_teardown(head, PASSED, [last("t.py::u", "OSError: leak")])
    assert not is_old_teardown(head, PASSED, [last("t.py::u", "OSError: race")])
    assert not is_old_teardown(head, PASSED, [last("t.py::u", "OSError: leak", Outcome.FAILED)])
