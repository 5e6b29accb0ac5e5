"""What to try after a test has gone wrong, to learn whom to blame.

A diagnosis is a generator: it yields a rerun, and is sent the test's attempt in that rerun, or
None if the rerun could not be made. It returns its conclusion.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from gpumatrix.model import BAD_OUTCOMES, Attempt, Outcome
from gpumatrix.model.messages import Planned
from gpumatrix.model.results import Phase
from gpumatrix.scheduler.state import Rerun, ScheduledTest
from gpumatrix.text import count

T = TypeVar("T")
Steps = Generator[Rerun, Attempt | None, T]

_PASSES = (Outcome.PASSED, Outcome.FLAKY, Outcome.XPASSED)
_PROCESS_SECONDS = 0.5
_KNOWN_POLLUTERS = 3


class Conclusion(NamedTuple):
    outcome: Outcome
    message: str
    note: str = ""
    polluter: str | None = None
    suspect: str | None = None  # a card on which alone the test fails


@dataclass
class PolluterSearch:
    """What the searches for polluting tests have in common."""

    seconds_left: float
    polluters: list[Planned] = field(default_factory=list)


class _OutOfTimeError(Exception):
    pass


def is_bad(attempt: Attempt | None) -> bool:
    return attempt is not None and attempt.outcome in BAD_OUTCOMES


def conclude(case: ScheduledTest, note: str = "") -> Conclusion:
    """What the attempts so far amount to."""
    counted = case.counted
    last = counted[-1]
    bad = [attempt for attempt in counted if is_bad(attempt)]
    if not bad:
        return Conclusion(last.outcome, last.message, note)
    if last.outcome in _PASSES:
        return Conclusion(Outcome.FLAKY, bad[0].message, note)
    return Conclusion(bad[-1].outcome, bad[-1].message, note)


def diagnose(
    case: ScheduledTest,
    retries: int,
    wants_retry: Callable[[Planned, Attempt], bool],
    before: Sequence[Planned],
    seconds_before: float,
    search: PolluterSearch,
) -> Steps[Conclusion]:
    """``before`` ran ahead of the test, in the process in which it first went wrong."""
    first = case.counted[0]
    while len(case.counted) <= retries and wants_retry(case.planned, case.counted[-1]):
        last = case.counted[-1]
        # A test that one process did not collect needs the whole collection for a second opinion.
        whole = last.phase is Phase.COLLECT
        attempt = yield Rerun(case, not_on=last.device, whole_collection=whole)
        if attempt is None:
            break
        if attempt.phase is Phase.COLLECT and not whole:  # its file needs others to be imported
            attempt = (yield Rerun(case, not_on=last.device, whole_collection=True)) or attempt
        case.attempts += (attempt,)
    found, last = conclude(case), case.counted[-1]
    if not is_bad(first) or is_bad(last) or found.outcome is not Outcome.FLAKY:
        return found
    if last.device != first.device and (yield from _fails_only_there(case, first, last)):
        note = f"fails on {first.device} each time, and passes on {last.device}"
        return found._replace(note=note, suspect=first.device)
    if case.queue.is_command:  # its tests cannot be run apart
        return found
    try:
        return (yield from _find_polluter(case, found, before, seconds_before, search))
    except _OutOfTimeError:
        note = "the search for a test that makes it fail ran out of time (--hunt-seconds)"
        return found._replace(note=note if before else "")


def _fails_only_there(case: ScheduledTest, failure: Attempt, success: Attempt) -> Steps[bool]:
    """A test that fails by chance seldom follows the cards three times more."""
    for known in (failure, success, failure):
        attempt = yield Rerun(case, on=known.device)
        if attempt is None or is_bad(attempt) != is_bad(known):
            return False
    return True


def _find_polluter(
    case: ScheduledTest,
    flaky: Conclusion,
    before: Sequence[Planned],
    seconds: float,
    search: PolluterSearch,
) -> Steps[Conclusion]:
    def fails_after(tests: Sequence[Planned]) -> Steps[bool]:
        if search.seconds_left < _PROCESS_SECONDS + seconds * len(tests) / max(1, len(before)):
            raise _OutOfTimeError
        attempt = yield Rerun(case, tests, whole_collection=True)
        if attempt is None:
            raise _OutOfTimeError
        return is_bad(attempt)

    def blame(polluter: Planned) -> Conclusion:
        note = f"passes alone, and fails after {polluter.id}"
        return flaky._replace(note=note, polluter=polluter.id)

    # The retry imported this test's file alone. Plain pytest imports them all.
    if (yield from fails_after(())):
        if (yield from fails_after(())) and (yield from fails_after(())):
            note = "passes only when no other test file is imported"
            return Conclusion(case.counted[0].outcome, flaky.message, note)
        return flaky
    for known in [test for test in search.polluters[-_KNOWN_POLLUTERS:] if test in before]:
        if (yield from fails_after([known])) and (yield from fails_after([known])):
            return blame(known)
    if not before or not (yield from fails_after(before)):
        return flaky
    suspects = before
    while len(suspects) > 1:
        early, late = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        suspects = late if (yield from fails_after(late)) else early
    if (yield from fails_after(suspects)) and (yield from fails_after(suspects)):
        search.polluters.append(suspects[0])
        return blame(suspects[0])
    note = f"failed twice after the same {count(len(before), 'test')}; no single one is the cause"
    return flaky._replace(note=note)
