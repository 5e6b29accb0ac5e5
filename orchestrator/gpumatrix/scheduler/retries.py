"""Takes each test from its attempts to its outcome: reruns, retries, samples and bad cards."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpumatrix.model import Attempt, Outcome, Target
from gpumatrix.model.failure import cause_of
from gpumatrix.model.messages import Planned
from gpumatrix.model.results import Discount, Phase
from gpumatrix.scheduler.diagnosis import (
    Conclusion,
    PolluterSearch,
    Steps,
    conclude,
    diagnose,
    is_bad,
)
from gpumatrix.scheduler.state import Limits, Output, Policy, Rerun, ScheduledTest, Settled

_NOT_RETRIED = "not retried: the run was stopped"

# How often each discount is accepted for one test. Beyond that, the test is the likely cause.
_MOST_DISCOUNTS = {Discount.SHARED_DEVICE: 1, Discount.KILLED: 2, Discount.NODE_LOST: 5}
_SAMPLE = 20
_SAMPLE_PER_DEVICE = 3
# Beyond so many causes, messages must hold something that varies: only their type counts.
_MOST_CAUSES = 200
_STRIKES = 2


@dataclass(slots=True)
class _Failure:
    """A test's first failure, and what its process had run by then."""

    case: ScheduledTest
    ran: Sequence[Planned] = ()
    position: int = 0
    seconds: float = 0.0
    sample: _Sample | None = None
    steps: Steps[Conclusion] | None = None
    rerun: Rerun | None = None


@dataclass(slots=True)
class _Sample:
    """The failures of one queue that have one cause."""

    tried: Counter[str | None] = field(default_factory=Counter)
    open: int = 0
    varied: bool = False
    parked: dict[ScheduledTest, _Failure] = field(default_factory=dict)


def _repeats(attempts: Sequence[Attempt]) -> bool:
    """A sample speaks for the others only if each of its tests failed again, and in the same way.

    Where messages vary, a test needs its own second attempt to show what is chance in them.
    """
    first, *later = (attempt.failure for attempt in attempts)
    return bool(first and later and all(one and one.repeats(first) for one in later))


class RetryTracker:
    """Emits one ``Settled`` for each test, and another if its card later proves to be bad.

    It asks for reruns through ``request``, and names a doubtful card through ``suspect``.
    """

    def __init__(
        self,
        limits: Limits,
        policy: Policy,
        emit: Callable[[Output], None],
        request: Callable[[Rerun], None],
        suspect: Callable[[str, str], None],
    ) -> None:
        self._limits, self._policy = limits, policy
        self._emit, self._request, self._suspect = emit, request, suspect
        self._open: dict[ScheduledTest, _Failure] = {}
        self._samples: dict[tuple[Target, str], _Sample] = defaultdict(_Sample)
        self._failed_on: dict[str | None, dict[ScheduledTest, None]] = defaultdict(dict)
        self._strikes: Counter[str] = Counter()
        self.search = PolluterSearch(limits.hunt_seconds)

    def discount(self, case: ScheduledTest, attempt: Attempt, reason: Discount | None) -> bool:
        """Put an attempt down to its circumstances, unless that has been done too often."""
        used = sum(earlier.discounted == reason for earlier in case.attempts)
        if reason is None or used >= _MOST_DISCOUNTS.get(reason, used + 1):
            return False
        case.attempts += (dataclasses.replace(attempt, discounted=reason),)
        # The second kill may be for the node's memory, which is shared too.
        case.alone |= reason == Discount.SHARED_DEVICE or (reason == Discount.KILLED and used > 0)
        return True

    def first_attempt(
        self, case: ScheduledTest, attempt: Attempt, ran: Sequence[Planned], seconds: float
    ) -> None:
        case.attempts += (attempt,)
        signature = attempt.failure
        if signature is None:
            target, test = case.queue.target, case.planned
            self._emit(Settled(target, test, attempt.outcome, case.attempts, attempt.message))
            return
        self._failed_on[attempt.device][case] = None
        failure = self._open[case] = _Failure(case, ran, len(ran), seconds)
        retriable = self._limits.retries and attempt.phase is not Phase.SHARED_TEARDOWN
        if not (retriable and self._policy.wants_retry(case.planned, attempt)):
            self._settle(case, conclude(case))
            return
        cause, target = cause_of(attempt.outcome, signature), case.queue.target
        if (target, cause) not in self._samples and len(self._samples) >= _MOST_CAUSES:
            cause = f"{attempt.outcome}: {signature.type}"
        sample = self._samples[target, cause]
        failure.sample = sample
        if sample.tried.total() < _SAMPLE or sample.tried[attempt.device] < _SAMPLE_PER_DEVICE:
            sample.tried[attempt.device] += 1
            self._begin(failure)
        else:
            sample.parked[case] = failure
            self._review(sample)

    def answer(self, rerun: Rerun, attempt: Attempt | None) -> None:
        if not rerun.cancelled:
            if attempt is not None and is_bad(attempt):
                self._failed_on[attempt.device][rerun.case] = None
            self._step(self._open[rerun.case], attempt)

    def give_up(self, case: ScheduledTest, reason: str) -> None:
        self._emit(Settled(case.queue.target, case.planned, Outcome.NOT_RUN, case.attempts, reason))

    def stop(self) -> None:
        for case, failure in list(self._open.items()):
            if failure.rerun:
                failure.rerun.cancelled = True
            found = conclude(case)
            confirmed = found.outcome is Outcome.FLAKY
            self._settle(case, found._replace(note="" if confirmed else _NOT_RETRIED), confirmed)

    def discount_device(self, device: str) -> None:
        """Nothing that went wrong on a bad card counts against a test, settled or not."""
        cases = [
            case
            for case in self._failed_on.pop(device, {})
            if any(is_bad(attempt) and attempt.device == device for attempt in case.counted)
        ]
        samples = [self._withdraw(case) for case in cases]
        for case in cases:
            case.attempts = tuple(
                dataclasses.replace(attempt, discounted=Discount.BAD_CARD)
                if is_bad(attempt) and attempt.device == device and not attempt.discounted
                else attempt
                for attempt in case.attempts
            )
            if case.counted:
                self._open[case] = _Failure(case)
                self._begin(self._open[case])
            else:
                case.queue.put_back([case])
        for sample in filter(None, samples):
            sample.varied = True
            self._review(sample)

    def _withdraw(self, case: ScheduledTest) -> _Sample | None:
        failure = self._open.pop(case, None)
        if failure is None:
            return None
        if failure.rerun:
            failure.rerun.cancelled = True
        if failure.sample and failure.sample.parked.pop(case, None) is None:
            failure.sample.open -= 1
        return failure.sample

    def _begin(self, failure: _Failure) -> None:
        if failure.sample:
            failure.sample.open += 1
        failure.steps = diagnose(
            failure.case,
            self._limits.retries,
            self._policy.wants_retry,
            failure.ran[: failure.position],
            failure.seconds,
            self.search,
        )
        self._step(failure, None)

    def _step(self, failure: _Failure, attempt: Attempt | None) -> None:
        assert failure.steps is not None
        try:
            failure.rerun = failure.steps.send(attempt)
        except StopIteration as end:
            self._close(failure, end.value)
        else:
            self._request(failure.rerun)

    def _close(self, failure: _Failure, found: Conclusion) -> None:
        self._settle(failure.case, found)
        if sample := failure.sample:
            sample.open -= 1
            sample.varied |= found.outcome is Outcome.FLAKY or not _repeats(failure.case.counted)
        if found.suspect:
            self._strikes[found.suspect] += 1
            if self._strikes[found.suspect] == _STRIKES:
                self._suspect(found.suspect, "tests fail on it that pass on its siblings")
        if sample:
            self._review(sample)

    def _review(self, sample: _Sample) -> None:
        if sample.open:
            return
        parked, sample.parked = sample.parked, {}
        note = f"not retried: {sample.tried.total()} tests with this cause failed again"
        for case, failure in parked.items():
            if sample.varied:
                self._begin(failure)
            else:
                self._settle(case, conclude(case, note))

    def _settle(self, case: ScheduledTest, found: Conclusion, confirmed: bool = True) -> None:
        ran = self._open.pop(case).ran
        outcome, message, note, polluter, _ = found
        settled = Settled(case.queue.target, case.planned, outcome, case.attempts, message, note)
        self._emit(settled._replace(polluter=polluter, confirmed=confirmed, process=ran))
