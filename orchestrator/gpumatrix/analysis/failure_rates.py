"""Whether one side fails more often than the other, from runs that may be looked at any time.

A block needs independent observations, and the runs within one process need not be: a seed or a
cache may decide them all. So the evidence for a block counts each process once.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

#: The odds at which a rise of the failure rate is ruled out.
ODDS = 30.0
#: A rate that counts as a rise from nothing.
LEAST_RISE = 0.05
#: Likewise, for a failure that has one chance in each process.
LEAST_RISE_BY_PROCESS = 0.2
_FACTOR = 3.0
_ALWAYS = 0.99
#: Pairs of rates, the base's and the head's, that must not pass for equal.
_RISES = [
    (rate, min(_ALWAYS, _FACTOR * rate + LEAST_RISE))
    for rate in (0.001, 0.003, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.32, 0.4, 0.5)
]
#: How often a process of the head and of the base may go badly, and the weight of that guess.
_GUESSES = [(0.995, 0.005, 0.6), (0.8, 0.2, 0.1), (0.55, 0.01, 0.15), (0.2, 0.002, 0.15)]


class Tally(NamedTuple):
    """How often a test failed in some runs."""

    failures: int = 0
    runs: int = 0

    @classmethod
    def total(cls, tallies: Iterable[Tally]) -> Tally:
        return cls(*map(sum, zip(*tallies, strict=True)))

    @property
    def rate(self) -> float:
        return self.failures / self.runs if self.runs else 0.0

    @property
    def always(self) -> bool:
        return self.failures == self.runs > 0

    def log_likelihood(self, rate: float) -> float:
        passes = self.runs - self.failures
        failing = self.failures * math.log(rate) if self.failures else 0.0
        return failing + (passes * math.log1p(-rate) if passes else 0.0)

    def __str__(self) -> str:
        return f"{self.failures:,} of {self.runs:,}"


def evidence_of_rise(pairs: Iterable[tuple[Tally, Tally]]) -> float:
    """An e-value, from pairs of processes: the head's, and the base's.

    If both sides behave alike, it ever reaches ``1 / risk`` with a probability of at most ``risk``
    (Ville's inequality). A process goes badly if its rate is above a cut that the earlier pairs
    have set. Each guess is then tried against its own mean, which gains nothing at a common rate.
    """
    seen: Counter[tuple[bool, bool]] = Counter()
    ours = theirs = 0.0
    for number, (head, base) in enumerate(pairs):
        cut = (ours + theirs) / (2 * number) if theirs else 0.0
        seen[head.rate > cut, base.rate > cut] += 1
        ours, theirs = ours + head.rate, theirs + base.rate
    head = Tally(seen[True, False] + seen[True, True], seen.total())
    base = Tally(seen[False, True] + seen[True, True], seen.total())
    both = Tally.total([head, base])
    return sum(
        weight
        * math.exp(
            head.log_likelihood(high)
            + base.log_likelihood(low)
            - both.log_likelihood((high + low) / 2)
        )
        for high, low, weight in _GUESSES
    )


def rules_out_rise(head: Tally, base: Tally) -> bool:
    """Whether "no worse than the base" explains the runs far better than any clear rise does.

    A clear rise is to three times the base's rate and 5 points more, or from half to always.
    """
    common = Tally.total([head, base]).rate
    ours, theirs = (common, common) if head.rate > base.rate else (head.rate, base.rate)
    bar = head.log_likelihood(ours) + base.log_likelihood(theirs) - math.log(ODDS)
    return all(
        head.log_likelihood(max(high, head.rate)) + base.log_likelihood(low) <= bar
        for low, high in _RISES
    )


def rules_out_race(passes: int, processes: int) -> bool:
    """Whether so many runs without a failure, in so many processes, show that it is gone."""
    by_run, by_process = (1 - LEAST_RISE) ** passes, (1 - LEAST_RISE_BY_PROCESS) ** processes
    return max(by_run, by_process) <= 1 / ODDS
