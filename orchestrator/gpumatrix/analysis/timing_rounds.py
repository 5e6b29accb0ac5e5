"""Samples many benchmarks on two sides, in rounds, until each has its answer."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from gpumatrix.analysis.timing import Pair, SequentialTest, trusted
from gpumatrix.model import (
    DEFAULT_VARIANT,
    Comparison,
    Finding,
    FindingKind,
    Measurement,
    ResultKey,
    Target,
)
from gpumatrix.model.findings import Speed
from gpumatrix.text import count, duration

_ABSENCES = 2  # in a row, after which a side is taken not to have a benchmark


class Benchmark(NamedTuple):
    suite: str
    test: str
    name: str = ""
    variant: str = DEFAULT_VARIANT

    def on(self, hardware: str) -> ResultKey:
        return ResultKey(Target(self.suite, self.variant, hardware), self.test)


Sample = Mapping[Benchmark, Measurement]


class Rounds:
    """A state machine with no I/O and no clock: ask what is open, measure it twice, and add."""

    def __init__(self, thresholds: Mapping[Benchmark, float], risk: float) -> None:
        """``risk`` is for each benchmark: the gate's, over the benchmarks on all hardware."""
        self._trials = {
            key: SequentialTest(threshold, risk) for key, threshold in thresholds.items()
        }
        self._absences: Counter[Benchmark] = Counter()
        self.done = 0

    @property
    def open(self) -> list[Benchmark]:
        return [key for key, trial in self._trials.items() if trial.open]

    @property
    def unpaired(self) -> list[Benchmark]:
        """The benchmarks that no round has timed on both sides."""
        return [key for key, trial in self._trials.items() if not trial.pairs]

    def add(self, base: Sample, head: Sample) -> None:
        self.done += 1
        for key in self.open:
            if pair := pair_of(base.get(key), head.get(key)):
                self._trials[key].on_host = head[key].timer == "clock"
                self._trials[key].add(pair)
                self._absences[key] = 0
            else:
                self._absences[key] += 1
                self._trials[key].open = self._absences[key] < _ABSENCES

    def accept(self, key: Benchmark, up_to: float) -> None:
        """Before the first round: this benchmark may be so much slower."""
        self._trials[key].up_to = up_to

    def pairs(self, key: Benchmark) -> list[Pair]:
        return self._trials[key].pairs

    def comparisons(self, hardware: str) -> list[Comparison]:
        return [
            comparison(key, hardware, trial) for key, trial in self._trials.items() if trial.pairs
        ]


def comparison(key: Benchmark, hardware: str, trial: SequentialTest) -> Comparison:
    reading, pairs = trial.reading(), trusted(trial.pairs)
    return Comparison(
        test=key.test,
        hardware=hardware,
        suite=key.suite,
        name=key.name,
        verdict=reading.speed,
        ratio=reading.ratio,
        low=reading.low,
        high=reading.high,
        base_seconds=statistics.median(pair.base for pair in pairs),
        head_seconds=statistics.median(pair.head for pair in pairs),
        pairs=reading.pairs,
        flags=tuple(sorted({flag for pair in trial.pairs for flag in pair.flags})),
        variant=key.variant,
    )


def speed_findings(
    comparisons: Iterable[Comparison], remark: Callable[[Comparison], str] = lambda each: ""
) -> list[Finding]:
    """``remark`` gives the lines of a message that follow its figures."""
    return [
        Finding.about(
            each.key, FindingKind(each.verdict), f"{describe(each)}\n{remark(each)}".rstrip()
        )
        for each in comparisons
        if each.verdict != Speed.SAME
    ]


def describe(each: Comparison) -> str:
    """For example "+5.1% (+4.2% to +6.0%), 98.3 us to 103 us, 6 pairs"."""
    parts = [
        f"{each.ratio - 1:+.1%} ({interval(each)})",
        f"{duration(each.base_seconds)} to {duration(each.head_seconds)}",
        count(each.pairs, "pair"),
        *(flag.replace("_", " ") for flag in each.flags),
    ]
    return (f"{each.name}: " if each.name else "") + ", ".join(parts)


def interval(each: Comparison) -> str:
    return f"{each.low - 1:+.1%} to {each.high - 1:+.1%}" if each.high < 1000 else "any"


def pair_of(base: Measurement | None, head: Measurement | None) -> Pair | None:
    if base is None or head is None:
        return None
    if not all(0 < side.seconds < math.inf for side in (base, head)):
        return None
    flags = {*base.flags, *head.flags, *(["different_timers"] if base.timer != head.timer else [])}
    return Pair(base.seconds, head.seconds, tuple(sorted(flags)))
