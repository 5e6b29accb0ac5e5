"""Whether one side is slower than the other, from the times of neighbouring processes.

Samples from one process understate the noise, so the unit is a pair of processes, one for each
side, and the quantity is the logarithm of their ratio. The evidence is weighed only after set
numbers of pairs, and the risk of a false alarm is shared among those looks and all benchmarks.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpumatrix.analysis.student import student_limit
from gpumatrix.model.findings import Speed

#: The numbers of pairs after which the evidence is weighed.
LOOKS = (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128)
#: A change counts from this share of the threshold. At the threshold itself, noise would hide
#: half of the slowdowns that the gate must see.
SIZE_SHARE = 2 / 3

_MISS_RISK = 0.003  # at each look, of calling a slowdown as large as the threshold "same"
_LEAST_NOISE = 0.001  # timers tick, so equal readings do not mean that there is no noise
_MANY_PAIRS = 12


@dataclass(frozen=True, slots=True)
class Pair:
    """Seconds in two neighbouring processes, and the reasons to doubt either."""

    base: float
    head: float
    flags: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Estimate:
    """The logarithm of head's time over base's, and its standard error."""

    centre: float
    error: float
    freedom: int
    pairs: int

    def margin(self, risk: float) -> float:
        """How far the truth may lie to one side, but for a chance of ``risk``."""
        return self.error * student_limit(self.freedom, risk)


@dataclass(frozen=True, slots=True)
class Reading:
    """A verdict, the ratio, and the interval on which the verdict rests."""

    speed: Speed
    ratio: float
    low: float
    high: float
    pairs: int


def head_goes_first(pair: int) -> bool:
    """The Thue-Morse order, AB BA BA AB: it cancels drift, and no periodic load can follow it."""
    return pair.bit_count() % 2 == 1


def trusted(pairs: Sequence[Pair]) -> Sequence[Pair]:
    """Without the flagged pairs, unless they are most: a lasting nuisance hits both sides."""
    clean = [pair for pair in pairs if not pair.flags]
    return clean if 2 * len(clean) > len(pairs) else pairs


def estimate(pairs: Sequence[Pair]) -> Estimate:
    """A trimmed mean with Tukey and McLaughlin's error, so that one stalled process is harmless."""
    ratios = sorted(math.log(pair.head / pair.base) for pair in trusted(pairs))
    count = len(ratios)
    if count < 2:
        return Estimate(ratios[0], math.inf, 1, count)
    cut = count // 6 if count >= _MANY_PAIRS else 0
    kept = ratios[cut : count - cut]
    winsorised = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = sum(winsorised) / count
    squares = sum((ratio - mean) ** 2 for ratio in winsorised)
    error = math.sqrt(squares / (len(kept) * (len(kept) - 1)))
    error = max(error, _LEAST_NOISE / math.sqrt(count))
    return Estimate(sum(kept) / len(kept), error, len(kept) - 1, count)


@dataclass(slots=True)
class SequentialTest:
    """The sequential test of one benchmark.

    ``threshold`` is the smallest slowdown that must be seen, and ``risk`` the chance that this
    benchmark is called slower when nothing has changed. A slowdown is accepted if it is at most
    ``up_to``, and one that exceeds that by the threshold is ruled out.
    """

    threshold: float
    risk: float
    pairs: list[Pair] = field(default_factory=list)
    open: bool = True
    on_host: bool = False  # timed by the clock, on cores that other work shares
    up_to: float = 0.0

    def add(self, pair: Pair) -> None:
        self.pairs.append(pair)
        if len(self.pairs) in LOOKS:
            found = estimate(self.pairs)
            reading = self._weigh(found)
            may_be_accepted = reading.speed is Speed.SLOWER and reading.low < 1 + self.up_to
            settled = reading.speed is not Speed.INCONCLUSIVE and not may_be_accepted
            self.open = not (settled or self._hopeless(found) or len(self.pairs) == LOOKS[-1])

    def reading(self) -> Reading:
        """The answer so far. Ask once, when the trial has closed or the budget is spent."""
        return self._weigh(estimate(self.pairs))

    @property
    def fewest_pairs(self) -> int:
        """The pairs that it takes to call any change, however large.

        A process often lands in a fast or a slow mode. One pair in four then shows the same
        slowdown by chance, and a short streak of those looks like a change without noise.
        A host's modes lie further apart and can cling to one side for some seconds, so there the
        streak must be one that a tossed coin would not give.
        """
        return math.ceil(math.log(2 / self.risk, 2 if self.on_host else 4))

    @property
    def _risk_at_a_look(self) -> float:
        # The first look cannot raise an alarm; its share goes to the one when the budget ends.
        return self.risk / len(LOOKS)

    def _weigh(self, found: Estimate) -> Reading:
        limit, size = math.log1p(self.threshold), abs(found.centre)
        margin = found.margin(self._risk_at_a_look)
        speed = Speed.INCONCLUSIVE
        if size >= limit * SIZE_SHARE:
            if size > margin and found.pairs >= self.fewest_pairs:
                speed = Speed.SLOWER if found.centre > 0 else Speed.FASTER
                over = found.centre - math.log1p(self.up_to)
                if found.centre > 0 >= over and over + found.margin(_MISS_RISK) < limit:
                    speed = Speed.ACCEPTED
        elif found.pairs >= LOOKS[0] and size + found.margin(_MISS_RISK) < limit:
            speed, margin = Speed.SAME, found.margin(_MISS_RISK)
        low, high = _ratio(found.centre - margin), _ratio(found.centre + margin)
        return Reading(speed, math.exp(found.centre), low, high, found.pairs)

    def _hopeless(self, found: Estimate) -> bool:
        """Whether the noise is such that even the last look would settle nothing."""
        if found.pairs <= _MANY_PAIRS:
            return False
        last = LOOKS[-1]
        at_last = Estimate(found.centre, found.error * math.sqrt(found.pairs / last), last, last)
        could_clear = at_last.margin(_MISS_RISK) < math.log1p(self.threshold)
        could_show = abs(found.centre) + found.error > at_last.margin(self._risk_at_a_look)
        return not (could_clear or could_show)


def _ratio(logarithm: float) -> float:
    """Kept between a thousandth and a thousand, since JSON and SQL have no infinity."""
    bound = math.log(1000)
    return math.exp(max(-bound, min(bound, logarithm)))
