"""Takes each test from its attempts to its outcome: reruns, retries, samples and bad cards."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from gpumatrix.messages import Planned
from gpumatrix.records import Attempt, Outcome
from gpumatrix.schedule.inquiry import Conclusion, Hunts, Steps, conclude, inquire, is_bad
from gpumatrix.schedule.state import Case, LaneKey, Limits, Output, Policy, Settled, Trial
from gpumatrix.verdict.causes import cause_of

BAD_CARD = "bad card"
SHARED_DEVICE = "out of memory on a shared device"
KILLED = "killed from outside"
NODE_LOST = "node lost"
#: The note on a failure that a stopped run had no time to retry.
UNCONFIRMED = "not retried: the run was stopped"

# How often each excuse is accepted for one test. Beyond that, the test is the likely cause.
_EXCUSES = {SHARED_DEVICE: 1, KILLED: 2, NODE_LOST: 5}
_SAMPLE = 20
_SAMPLE_PER_DEVICE = 3
# Beyond so many causes, messages must hold something that varies: only their type counts.
_MOST_CAUSES = 200
_STRIKES = 2


@dataclass(slots=True)
class _Failure:
    """A test's first failure, and what its process had run by then."""

    case: Case
    ran: Sequence[Planned] = ()
    position: int = 0
    seconds: float = 0.0
    sample: _Sample | None = None
    steps: Steps[Conclusion] | None = None
    trial: Trial | None = None


@dataclass(slots=True)
class _Sample:
    """The failures of one lane that have one cause."""

    tried: Counter[str | None] = field(default_factory=Counter)
    open: int = 0
    varied: bool = False
    parked: dict[Case, _Failure] = field(default_factory=dict)


class Docket:
    def __init__(
        self,
        limits: Limits,
        policy: Policy,
        emit: Callable[[Output], None],
        request: Callable[[Trial], None],
        accuse: Callable[[str, str], None],
    ) -> None:
        self._limits, self._policy = limits, policy
        self._emit, self._request, self._accuse = emit, request, accuse
        self._open: dict[Case, _Failure] = {}
        self._samples: dict[tuple[LaneKey, str], _Sample] = defaultdict(_Sample)
        self._failed_on: dict[str | None, dict[Case, None]] = defaultdict(dict)
        self._strikes: Counter[str] = Counter()
        self.hunts = Hunts(limits.hunt_seconds)

    def excuse(self, case: Case, attempt: Attempt, reason: str | None) -> bool:
        """Put an attempt down to its circumstances, unless that has been done too often."""
        used = sum(earlier.discounted == reason for earlier in case.attempts)
        if reason is None or used >= _EXCUSES.get(reason, used + 1):
            return False
        case.attempts += (dataclasses.replace(attempt, discounted=reason),)
        # The second kill may be for the node's memory, which is shared too.
        case.alone |= reason == SHARED_DEVICE or (reason == KILLED and used > 0)
        return True

    def first_attempt(
        self, case: Case, attempt: Attempt, ran: Sequence[Planned], seconds: float
    ) -> None:
        case.attempts += (attempt,)
        if not is_bad(attempt):
            key, test = case.lane.key, case.planned
            self._emit(Settled(key, test, attempt.outcome, case.attempts, attempt.message))
            return
        self._failed_on[attempt.device][case] = None
        failure = self._open[case] = _Failure(case, ran, len(ran), seconds)
        if not (self._limits.retries and self._policy.wants_retry(case.planned, attempt)):
            self._settle(case, conclude(case))
            return
        cause, key = cause_of(attempt.outcome, attempt.message), case.lane.key
        if (key, cause) not in self._samples and len(self._samples) >= _MOST_CAUSES:
            cause = cause_of(attempt.outcome, attempt.message.partition(":")[0])
        sample = self._samples[key, cause]
        failure.sample = sample
        if sample.tried.total() < _SAMPLE or sample.tried[attempt.device] < _SAMPLE_PER_DEVICE:
            sample.tried[attempt.device] += 1
            self._begin(failure)
        else:
            sample.parked[case] = failure
            self._review(sample)

    def answer(self, trial: Trial, attempt: Attempt | None) -> None:
        if not trial.cancelled:
            if attempt is not None and is_bad(attempt):
                self._failed_on[attempt.device][trial.case] = None
            self._step(self._open[trial.case], attempt)

    def give_up(self, case: Case, reason: str) -> None:
        self._emit(Settled(case.lane.key, case.planned, Outcome.NOT_RUN, case.attempts, reason))

    def stop(self) -> None:
        for case, failure in list(self._open.items()):
            if failure.trial:
                failure.trial.cancelled = True
            found = conclude(case)
            unconfirmed = found.outcome is not Outcome.FLAKY
            self._settle(case, found._replace(note=UNCONFIRMED * unconfirmed))

    def pardon(self, device: str) -> None:
        """Nothing that went wrong on a bad card counts against a test, settled or not."""
        cases = [
            case
            for case in self._failed_on.pop(device, {})
            if any(is_bad(attempt) and attempt.device == device for attempt in case.counted)
        ]
        samples = [self._withdraw(case) for case in cases]
        for case in cases:
            case.attempts = tuple(
                dataclasses.replace(attempt, discounted=BAD_CARD)
                if is_bad(attempt) and attempt.device == device and not attempt.discounted
                else attempt
                for attempt in case.attempts
            )
            if case.counted:
                self._open[case] = _Failure(case)
                self._begin(self._open[case])
            else:
                case.lane.put_back([case])
        for sample in filter(None, samples):
            sample.varied = True
            self._review(sample)

    def _withdraw(self, case: Case) -> _Sample | None:
        failure = self._open.pop(case, None)
        if failure is None:
            return None
        if failure.trial:
            failure.trial.cancelled = True
        if failure.sample and failure.sample.parked.pop(case, None) is None:
            failure.sample.open -= 1
        return failure.sample

    def _begin(self, failure: _Failure) -> None:
        if failure.sample:
            failure.sample.open += 1
        failure.steps = inquire(
            failure.case,
            self._limits.retries,
            self._policy.wants_retry,
            failure.ran[: failure.position],
            failure.seconds,
            self.hunts,
        )
        self._step(failure, None)

    def _step(self, failure: _Failure, attempt: Attempt | None) -> None:
        assert failure.steps is not None
        try:
            failure.trial = failure.steps.send(attempt)
        except StopIteration as end:
            self._close(failure, end.value)
        else:
            self._request(failure.trial)

    def _close(self, failure: _Failure, found: Conclusion) -> None:
        self._settle(failure.case, found)
        if sample := failure.sample:
            sample.open -= 1
            # A sample speaks for the others only if each of its tests failed again.
            sample.varied |= found.outcome is Outcome.FLAKY or len(failure.case.counted) < 2
        if found.suspect:
            self._strikes[found.suspect] += 1
            if self._strikes[found.suspect] == _STRIKES:
                self._accuse(found.suspect, "tests fail on it that pass on its siblings")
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

    def _settle(self, case: Case, found: Conclusion) -> None:
        del self._open[case]
        outcome, message, note, polluter, _ = found
        key = case.lane.key
        self._emit(Settled(key, case.planned, outcome, case.attempts, message, note, polluter))
