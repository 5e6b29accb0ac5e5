"""Which failures need reruns before they are judged, and what the reruns say about a change."""

from __future__ import annotations

from gpumatrix.analysis.compare import classify, finding, summary
from gpumatrix.analysis.reruns import Case
from gpumatrix.analysis.suspect import Answer, counted
from gpumatrix.model import Finding, FindingKind, Outcome, Result
from gpumatrix.model.results import Phase
from gpumatrix.text import count

_OWN_PHASES = (Phase.SETUP, Phase.CALL, Phase.TEARDOWN)
_STEADY = {Answer.NEW: FindingKind.NEW_FAILURE, Answer.OLD: FindingKind.BROKEN_ON_BASE}


def may_be_chance(failed: Result, other: Result) -> bool:
    """Whether both sides have run the test itself, so that their rates can be compared."""
    failures = [attempt for attempt in counted(failed.attempts) if attempt.failure]
    own = bool(failures) and all(attempt.phase in _OWN_PHASES for attempt in failures)
    return (
        own and "::" in failed.test and other.test == failed.test and bool(counted(other.attempts))
    )


def needs_reruns(head: Result, base: Result | None) -> bool:
    """False where a rule decides, or where the base has no rate to compare the head's with."""
    by_rule = head.rule or (base and head.fails_run and base.outcome is Outcome.XFAILED)
    return base is not None and not by_rule and may_be_chance(head, base)


def conclude(case: Case, head: Result, base: Result) -> Finding:
    """The finding for a test that has gone wrong on the head, as far as its reruns have got."""
    suspect, answer = case.suspect, case.answer
    at_first = classify(head, base)
    steady = suspect.steady_answer is answer and case.setting is None
    if steady and at_first and at_first.kind is _STEADY.get(answer):
        return at_first
    rates = f"it failed in {suspect.head} runs here, and in {suspect.base} on the base"
    lines = [summary(head), *_setting(case, head), rates]
    if answer is Answer.NEW:
        return finding(FindingKind.NEW_FAILURE, head, "\n".join(lines))
    if answer is Answer.OPEN:
        lines += ["the tests that ran before it were not tried again"] * case.needs_replay
        return finding(FindingKind.INCONCLUSIVE, head, "\n".join(lines))
    if answer is Answer.GONE:
        lines[-1] = f"it has not failed so again: {rates}"
        lines.append("the base has not shown this failure, so it may be a new and rare one")
    return finding(FindingKind.FLAKY, head, "\n".join(lines))


def _setting(case: Case, head: Result) -> list[str]:
    if case.setting is None:
        return []
    if head.polluter:
        return [f"it was run after {head.polluter}"]
    if case.setting:
        return [f"it was run after the same {count(len(case.setting), 'test')} as at first"]
    return ["it was run with all test files imported"]
