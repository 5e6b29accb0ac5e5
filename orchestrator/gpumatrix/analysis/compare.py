"""What a test's results on base and head say about a change."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

from gpumatrix.analysis.same_failure import all_fail_like
from gpumatrix.analysis.suspect import counted
from gpumatrix.model import BAD_OUTCOMES, Attempt, Finding, FindingKind, Outcome, Result
from gpumatrix.model.failure import cause_of
from gpumatrix.model.results import Phase
from gpumatrix.text import first_line


def classify(head: Result, base: Result | None) -> Finding | None:
    """What one result of each side says at face value; ``compare_reruns`` allows for chance.

    ``base`` is judged by the base's own rules; it is None where the base lacks the test.
    """
    if head.outcome is Outcome.FLAKY and head.rule:
        kind, message = FindingKind.FLAKY, f"rule '{head.rule}' expects it: {summary(head)}"
    elif head.fails_run or head.outcome is Outcome.FLAKY:
        kind, message = _of_failure(head, base)
    elif base and head.outcome in (Outcome.PASSED, Outcome.XPASSED) and _went_wrong(base):
        kind, message = FindingKind.FIXED, f"on the base: {summary(base)}"
    else:
        return None
    return finding(kind, head, message)


def finding(kind: FindingKind, result: Result, message: str) -> Finding:
    attempts = counted(result.attempts) if result.outcome is Outcome.FLAKY else []
    cause = next((cause_of(a.outcome, a.failure) for a in attempts if a.failure), result.cause)
    return Finding.about(result.key, kind, message, cause)


def summary(result: Result) -> str:
    """One line on how a test went wrong."""
    failures = _failures(result)
    message = result.message or (failures[-1].message if failures else "")
    line = first_line(message) or result.outcome.value
    size = failures and (failure := failures[-1].failure) and failure.size
    return f"{line} ({size})" if size and str(size) else line


def same_failure(one: Result, other: Result, *, numbers: bool = True) -> bool:
    """Whether ``one`` went wrong only in ways in which ``other`` did, and not far worse."""
    return all_fail_like(_failures(one), _failures(other), numbers=numbers)


def in_shared_teardown(result: Result) -> bool:
    """Whether the teardown of its class, its module or the session failed after it."""
    return any(attempt.phase is Phase.SHARED_TEARDOWN for attempt in result.failures)


def is_old_teardown(head: Result, alone: Result | None, teardowns: Iterable[Result]) -> bool:
    """``alone`` is the same test on the base, and ``teardowns`` come from whole runs of that."""
    # Another test's own failure excuses nothing, and makes its outcome other than an error.
    known = [
        dataclasses.replace(attempt, outcome=head.outcome)
        for other in teardowns
        if other.key == head.key or (other.target == head.target and other.outcome is Outcome.ERROR)
        for attempt in other.failures
    ]
    own = alone.failures if alone and alone.fails_run else []
    return all_fail_like(head.failures, [*known, *own])


def _of_failure(head: Result, base: Result | None) -> tuple[FindingKind, str]:
    new = FindingKind.NEW_FAILURE
    if base is None:
        lacks = ["the base does not have this test"] * ("::" in head.test)
        flaky = ["it failed, and then passed"] * (head.outcome is Outcome.FLAKY)
        return new, "\n".join([summary(head), *flaky, *lacks])
    if head.outcome is Outcome.XPASSED:
        return FindingKind.BROKEN_ON_BASE if _is_stale(base) else new, summary(head)
    if not same_failure(head, base):
        return new, "\n".join([summary(head), *_on_the_base(head, base)])
    if Outcome.FLAKY in (head.outcome, base.outcome):
        return FindingKind.FLAKY, f"it fails on the base too: {summary(head)}"
    if base.fails_run:
        return FindingKind.BROKEN_ON_BASE, summary(head)
    excuse = f"rule '{base.rule}'" if base.rule else "a mark"
    return new, f"{summary(head)}\non the base, {excuse} expects this failure"


def _on_the_base(head: Result, base: Result) -> list[str]:
    if base.outcome in BAD_OUTCOMES:
        return [f"the base fails differently: {summary(base)}", *_elsewhere(head, base)]
    if base.outcome in (Outcome.PASSED, Outcome.FLAKY):
        return []
    return [f"on the base: {base.outcome.value.replace('_', ' ')}"]


def _is_stale(result: Result) -> bool:
    return result.outcome is Outcome.XPASSED and result.fails_run


def _went_wrong(result: Result) -> bool:
    if result.outcome is Outcome.ERROR and in_shared_teardown(result):
        return False  # it only came last
    return result.outcome in BAD_OUTCOMES or result.outcome is Outcome.XFAILED


def _failures(result: Result) -> list[Attempt]:
    if not result.failures and result.outcome in BAD_OUTCOMES:
        return [Attempt(result.outcome, message=result.message)]
    return result.failures


def _elsewhere(head: Result, base: Result) -> list[str]:
    """Names the first statement at which the two part, since their words may be alike."""
    ours, theirs = (_failures(side)[-1].failure for side in (head, base))
    for here, there in zip(ours.place, theirs.place, strict=False) if ours and theirs else ():
        if here != there and here.statement and there.statement:
            return [f"it fails at `{there.statement}`, and this tree at `{here.statement}`"]
    return []
