"""How any two runs, A and B, differ in one result or one time, and how far they are comparable."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from gpumatrix.analysis.history import Series
from gpumatrix.analysis.student import student_limit
from gpumatrix.compat import StrEnum
from gpumatrix.model import BenchmarkKey, Outcome

#: A series with fewer points says too little about its noise.
FEWEST_POINTS = 5
_RISK = 0.00135  # to each side: three standard deviations, where the noise is well known
_AMPLE_POINTS = 60
_PASSES = (Outcome.PASSED, Outcome.FLAKY, Outcome.XPASSED)
_UNTRIED = (Outcome.SKIPPED, Outcome.NOT_RUN)


class Ending(NamedTuple):
    """How a result ended in one of the two runs."""

    outcome: Outcome
    fails_run: bool


class Shift(StrEnum):
    """What became of a result between A and B, the most pressing first."""

    NEWLY_FAILING = "newly_failing"
    FAILING_UNTRIED = "failing_untried"  # A has no result for it, or did not run it
    FAILING_DIFFERENTLY = "failing_differently"
    NO_LONGER_RUN = "no_longer_run"
    ONLY_IN_A = "only_in_a"
    FIXED = "fixed"
    OTHER = "other"
    ONLY_IN_B = "only_in_b"
    STILL_FAILING = "still_failing"


class Transition(NamedTuple):
    """None stands for a run that has no such result."""

    a: Ending | None
    b: Ending | None
    same_cause: bool = True

    @property
    def shift(self) -> Shift:
        """Only a pass fixes a failure. One that is skipped, expected or gone is not fixed."""
        a, b = self.a, self.b
        if b is None:
            return Shift.ONLY_IN_A
        if b.fails_run:
            if a is None or (a.outcome in _UNTRIED and not a.fails_run):
                return Shift.FAILING_UNTRIED
            if not a.fails_run:
                return Shift.NEWLY_FAILING
            return Shift.STILL_FAILING if a == b and self.same_cause else Shift.FAILING_DIFFERENTLY
        if a is None:
            return Shift.ONLY_IN_B
        if b.outcome in _UNTRIED and a.outcome not in _UNTRIED:
            return Shift.NO_LONGER_RUN
        fixed = a.fails_run and a.outcome not in _PASSES and b.outcome is Outcome.PASSED
        return Shift.FIXED if fixed else Shift.OTHER


class TimePair(NamedTuple):
    """One benchmark's seconds in both runs. ``key`` is B's."""

    key: BenchmarkKey
    a: float
    b: float
    #: Why the two may not be alike: "throttled", "other timer", "other work".
    doubts: tuple[str, ...] = ()

    @property
    def ratio(self) -> float:
        return self.b / self.a


class Pace(StrEnum):
    """What a pair of times shows."""

    SLOWER = "slower"
    FASTER = "faster"
    UNKNOWN = "noise_unknown"
    DOUBTFUL = "not_comparable"
    NOISE = "within_noise"
    SMALL = "under_the_threshold"


class Judged(NamedTuple):
    pair: TimePair
    pace: Pace
    noise: float | None  # the change that noise alone can make between two runs


def judge(pair: TimePair, series: Mapping[BenchmarkKey, Series], threshold: float) -> Judged:
    """Only a benchmark's history tells its noise: the samples of one process understate it.

    ``threshold`` is for a benchmark that has no series, and so none of its own.
    """
    state, size = series.get(pair.key), abs(math.log(pair.ratio))
    margin = None
    if state and state.points >= FEWEST_POINTS:
        sigmas = student_limit(min(state.points, _AMPLE_POINTS) - 1, _RISK)
        margin = sigmas * math.sqrt(2) * state.noise
    if pair.doubts:
        pace = Pace.DOUBTFUL
    elif margin is not None and size <= margin:
        pace = Pace.NOISE
    elif size < math.log1p(state.threshold if state else threshold):
        pace = Pace.SMALL
    elif margin is None:
        pace = Pace.UNKNOWN
    else:
        pace = Pace.SLOWER if pair.ratio > 1 else Pace.FASTER
    return Judged(pair, pace, margin and math.expm1(margin))
