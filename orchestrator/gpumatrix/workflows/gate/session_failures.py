"""Compares the failures that are no test's, such as a crash at exit, with the base's."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence

from gpumatrix.analysis.same_failure import fails_like
from gpumatrix.analysis.suspect import Answer, Suspect
from gpumatrix.analysis.timing import head_goes_first
from gpumatrix.engine import Job, Session
from gpumatrix.model import (
    Attempt,
    Finding,
    FindingKind,
    Incident,
    IncidentKind,
    Outcome,
    ResultKey,
    Run,
    Target,
    Verdict,
)
from gpumatrix.model.keys import DEFAULT_VARIANT
from gpumatrix.text import count
from gpumatrix.workflows.gate.base import Base, by_target
from gpumatrix.workflows.gate.failures import Allowance

#: What a finding about such a failure has in the place of a test.
SESSION = "(pytest session)"
_MOST_ROUNDS = 30
_KINDS = {
    Answer.NEW: (FindingKind.NEW_FAILURE, Verdict.FAIL),
    Answer.OLD: (FindingKind.BROKEN_ON_BASE, Verdict.PASS),
    Answer.OPEN: (FindingKind.INCONCLUSIVE, Verdict.INCOMPLETE),
}


class SessionCheck:
    """The base runs the whole of each target concerned, since any of its tests may be the cause."""

    def __init__(
        self, session: Session, base: Base, allowance: Allowance, say: Callable[[str], None]
    ) -> None:
        self._session, self._base, self._allowance, self._say = session, base, allowance, say

    def judge(self, run: Run) -> list[Finding]:
        """The stored incidents that the base has too no longer fail the run."""
        store = self._session.store
        incidents = store.incidents(run.id)
        failures = [each for each in incidents if each.effect is Verdict.FAIL]
        if not failures:
            return []
        self._say(f"comparing {count(len(failures), 'failed session')} with the base")
        began = time.monotonic()
        theirs = self._on_the_base(failures)
        seconds = 2 * (time.monotonic() - began)
        answers = {each: self._answer(each, theirs, run, seconds) for each in failures}
        kinds = {each.kind for each in failures}
        judged = [
            dataclasses.replace(each, effect=_KINDS[answers[each]][1]) if each in answers else each
            for each in incidents
            if each.kind in kinds
        ]
        store.clear_incidents(run.id, kinds)
        store.add_incidents(run.id, judged)
        return [_finding(each, answer, run) for each, answer in answers.items()]

    def _on_the_base(self, failures: Sequence[Incident]) -> list[Incident]:
        concerned = {each.target for each in failures}
        targets = [t for t in self._base.collected if None in concerned or t in concerned]
        if not targets:
            return []
        suites, hardware = {t.suite for t in targets}, {t.hardware for t in targets}
        job = dataclasses.replace(
            self._base.tree.job, suites=sorted(suites), hardware=sorted(hardware), retries=0
        )
        run = self._session.execute(job)
        if run.interrupted:
            raise KeyboardInterrupt
        return self._session.store.incidents(run.id)

    def _answer(self, ours: Incident, theirs: list[Incident], run: Run, seconds: float) -> Answer:
        if _shows(theirs, ours):
            return Answer.OLD
        target = ours.target
        if ours.kind is not IncidentKind.PROCESS_DIED or target not in self._base.collected:
            return Answer.NEW
        assert target is not None
        return self._by_reruns(ours, target, run, seconds)

    def _by_reruns(self, ours: Incident, target: Target, run: Run, seconds: float) -> Answer:
        """A crash at exit may come and go. ``seconds`` is what a round is likely to take."""
        allowance, store = self._allowance, self._session.store
        results = store.results(run.id, **target._asdict(), with_attempts=False)
        head = Job(only=by_target(result.key for result in results), fail_fast=False)
        tests = {target: [test.id for test in self._base.collected[target]]}
        sides = head, dataclasses.replace(self._base.tree.job, only=tests)
        passed, failed = Attempt(Outcome.PASSED), _attempt(ours)
        suspect = Suspect([failed], [passed], allowance.take_alpha(), repeatable=False)
        for number in range(_MOST_ROUNDS):
            if seconds >= allowance.seconds or suspect.answer is Answer.NEW:
                break
            began, crashed = time.monotonic(), [False, False]
            for side in (0, 1) if head_goes_first(number) else (1, 0):
                job = dataclasses.replace(sides[side], hardware=[target.hardware], retries=0)
                crashed[side] = _shows(self._session.probe(job).incidents, ours)
            seconds = time.monotonic() - began
            allowance.seconds -= seconds
            if crashed[1]:
                return Answer.OLD
            suspect.add([failed if crashed[0] else passed], [passed])
        return Answer.NEW if Answer.NEW in (suspect.answer, suspect.steady_answer) else Answer.OPEN


def _attempt(incident: Incident) -> Attempt:
    return Attempt(Outcome.ERROR, message=incident.message)


def _shows(incidents: Iterable[Incident], ours: Incident) -> bool:
    alike = [
        _attempt(each)
        for each in incidents
        if (each.kind, each.target, each.effect) == (ours.kind, ours.target, ours.effect)
    ]
    if ours.target is None:
        return any(_covers_no_less(_attempt(ours), attempt) for attempt in alike)
    return any(fails_like(_attempt(ours), [attempt]) for attempt in alike)


def _covers_no_less(ours: Attempt, theirs: Attempt) -> bool:
    """Coverage is the one failure of a whole run. Its figures have no chance in them."""
    one, other = ours.failure, theirs.failure
    if not (one and other and one.text == other.text and len(one.numbers) == 2):
        return one == other
    (total, asked), (total_before, asked_before) = (map(float, s.numbers) for s in (one, other))
    return total >= total_before and asked <= asked_before


def _finding(incident: Incident, answer: Answer, run: Run) -> Finding:
    everywhere = Target(incident.suite or "", DEFAULT_VARIANT, ", ".join(run.hardware))
    key = ResultKey(incident.target or everywhere, SESSION)
    return Finding.about(key, _KINDS[answer][0], incident.message, cause=incident.kind)
