"""Compares the failures that are no test's, such as a crash at exit, with the base's."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Iterable, Sequence

from gpumatrix.analysis.same_failure import all_fail_like, fails_like
from gpumatrix.analysis.suspect import Answer, Suspect
from gpumatrix.analysis.timing import head_goes_first
from gpumatrix.engine import Job, Session
from gpumatrix.model import (
    Attempt,
    Finding,
    FindingKind,
    Incident,
    Outcome,
    ResultKey,
    Run,
    Target,
    Verdict,
)
from gpumatrix.model.keys import DEFAULT_VARIANT, SESSION
from gpumatrix.text import count
from gpumatrix.workflows.gate.base import Base, by_target
from gpumatrix.workflows.gate.failures import Allowance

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
        concerned = {each.target for each in failures}
        theirs = self._base.run_whole(
            self._base.collected if None in concerned else [*filter(None, concerned)]
        )
        answers = {each: Answer.OLD if _shows(theirs, each) else Answer.NEW for each in failures}
        for target in self._base.collected:
            new = [each for each in failures if each.target == target and not _shows(theirs, each)]
            answers |= self._by_reruns(new, target, run, theirs) if new else {}
        kinds = {each.kind for each in failures}
        judged = [
            dataclasses.replace(each, effect=_KINDS[answers[each]][1]) if each in answers else each
            for each in incidents
            if each.kind in kinds
        ]
        store.clear_incidents(run.id, kinds)
        store.add_incidents(run.id, judged)
        return list(dict.fromkeys(_finding(each, answer, run) for each, answer in answers.items()))

    def _by_reruns(
        self, ours: Sequence[Incident], target: Target, run: Run, theirs: Sequence[Incident]
    ) -> dict[Incident, Answer]:
        """A crash at exit or a leak may come and go, so both sides run the whole target in turn."""
        allowance, store = self._allowance, self._session.store
        results = store.results(run.id, **target._asdict(), with_attempts=False)
        head = Job(only=by_target(result.key for result in results), fail_fast=False)
        tests = {target: [test.id for test in self._base.collected[target]]}
        sides = head, dataclasses.replace(self._base.tree.job, only=tests)
        risk = allowance.take_alpha() / len(ours)
        suspects = {
            each: Suspect([_attempt(each)], [_like(theirs, each)], risk, repeatable=False)
            for each in ours
        }
        seconds = 2 * self._base.whole_seconds  # what a round is likely to take
        for number in range(_MOST_ROUNDS):
            unsettled = {each: one for each, one in suspects.items() if not _is_settled(one)}
            if seconds >= allowance.seconds or not unsettled:
                break
            began, shown = time.monotonic(), {}
            for side in (0, 1) if head_goes_first(number) else (1, 0):
                shown[side] = self._session.probe(
                    dataclasses.replace(
                        sides[side], hardware=[target.hardware], retries=0, judged=True
                    )
                )
            self._base.learn_teardowns(shown[1].results)
            seconds = time.monotonic() - began
            allowance.seconds -= seconds
            for each, suspect in unsettled.items():
                suspect.add(*([_like(shown[side].incidents, each)] for side in (0, 1)))
        return {each: _answer(suspect) for each, suspect in suspects.items()}


def _is_settled(suspect: Suspect) -> bool:
    """Whole runs are too dear to compare two rates that both lie between never and always."""
    as_often = suspect.base.always or not suspect.head.always
    return suspect.answer is Answer.NEW or (suspect.is_shown and as_often)


def _answer(suspect: Suspect) -> Answer:
    if Answer.NEW in (suspect.answer, suspect.steady_answer):
        return Answer.NEW
    return Answer.OLD if _is_settled(suspect) else Answer.OPEN


def _like(incidents: Iterable[Incident], ours: Incident) -> Attempt:
    """How a run went, as far as ``ours`` is concerned: the same words with any numbers count."""
    alike = [
        one
        for one in _alike(incidents, ours)
        if all_fail_like([_attempt(ours)], [one], numbers=False)
    ]
    same = (one for one in alike if fails_like(_attempt(ours), [one]))
    return next(same, alike[0] if alike else Attempt(Outcome.PASSED))


def _attempt(incident: Incident) -> Attempt:
    return Attempt(Outcome.ERROR, message=incident.message)


def _alike(incidents: Iterable[Incident], ours: Incident) -> list[Attempt]:
    return [
        _attempt(each)
        for each in incidents
        if (each.kind, each.target, each.effect) == (ours.kind, ours.target, ours.effect)
    ]


def _shows(incidents: Iterable[Incident], ours: Incident) -> bool:
    alike = _alike(incidents, ours)
    if ours.target is None:
        return any(_covers_no_less(_attempt(ours), attempt) for attempt in alike)
    return any(fails_like(_attempt(ours), [attempt]) for attempt in alike)


def _covers_no_less(ours: Attempt, theirs: Attempt) -> bool:
    """Coverage is the one failure of a whole run. Its figures have no chance in them."""
    one, other = ours.failure, theirs.failure
    if not (one and other and len(one.numbers) >= 2):
        return False
    if (one.text, one.numbers[:-2]) != (other.text, other.numbers[:-2]):  # other suites
        return False
    (total, asked), (total_before, asked_before) = (
        map(float, s.numbers[-2:]) for s in (one, other)
    )
    return total >= total_before and asked <= asked_before


def _finding(incident: Incident, answer: Answer, run: Run) -> Finding:
    everywhere = Target(incident.suite or "", DEFAULT_VARIANT, ", ".join(run.hardware))
    key = ResultKey(incident.target or everywhere, SESSION)
    return Finding.about(key, _KINDS[answer][0], incident.message, cause=incident.kind)
