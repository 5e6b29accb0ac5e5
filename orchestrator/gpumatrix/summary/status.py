"""How a run stands, and its grid of results by suite, variant and hardware."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from gpumatrix.model import BAD_OUTCOMES, Outcome, Run, RunKind, Target, Verdict
from gpumatrix.model.autotune import Autotune
from gpumatrix.store import Store
from gpumatrix.store.run_queries import Tally, tallies_of
from gpumatrix.summary import wording
from gpumatrix.text import printable

Tone = Literal["good", "bad", "warn", "plain"]

#: A driver renews its heartbeat every few seconds; this long without one, it is gone.
SILENCE_SECONDS = 120

#: Worst first.
ORDER = (
    *(Outcome.FAILED, Outcome.ERROR, Outcome.CRASHED, Outcome.TIMEOUT, Outcome.FAULTED),
    *(Outcome.XPASSED, Outcome.NOT_RUN, Outcome.FLAKY),
    *(Outcome.PASSED, Outcome.XFAILED, Outcome.SKIPPED),
)
VERDICT_TONES: dict[Verdict, Tone] = {
    Verdict.PASS: "good",
    Verdict.FAIL: "bad",
    Verdict.INCOMPLETE: "warn",
}


def verdict_of(run: Run) -> Verdict:
    return run.verdict or Verdict.INCOMPLETE


def is_running(run: Run, now: float | None = None) -> bool:
    silence = (now or time.time()) - max(run.heartbeat, run.started)
    return run.verdict is None and silence < SILENCE_SECONDS


def worst(tones: Iterable[Tone]) -> Tone:
    worst_first: tuple[Tone, ...] = ("bad", "warn", "good", "plain")
    return min(tones, key=worst_first.index, default="plain")


def tone_of(outcome: Outcome, fails_run: bool = False) -> Tone:
    if fails_run or outcome in BAD_OUTCOMES:
        return "bad"
    if outcome in (Outcome.FLAKY, Outcome.NOT_RUN, Outcome.XPASSED):
        return "warn"
    return "good" if outcome is Outcome.PASSED else "plain"


def name_of(run: Run) -> str:
    return f"{'Gate' if run.kind is RunKind.GATE else 'Run'} {run.id}"


def describe(run: Run) -> str:
    """Such as "Run 12, profile nightly, commit 1a2b3c4d5e on main, 2025-01-31 02:00 UTC"."""
    parts = [name_of(run)]
    if run.profile:
        parts.append(f"profile {run.profile}")
    if run.autotune is not Autotune.FULL:
        parts.append(f"autotune {run.autotune}")
    if run.partial:
        parts.append("partial")
    if run.commit:
        branch = f" on {run.branch}" if run.branch else ""
        parts.append(f"commit {run.commit[:10]}{branch}{' with changes' if run.dirty else ''}")
    return ", ".join([*parts, wording.moment(run.started)])


@dataclass
class Cell:
    """The counts of one target, or the sum of several, and how a report words and colours them."""

    counts: Counter[Outcome] = field(default_factory=Counter)
    failing: Counter[Outcome] = field(default_factory=Counter)
    unfinished: int = 0  # planned, and without any result
    absent: bool = False  # the run has no result at all on this hardware, or in this variant

    def add(self, tally: Tally) -> None:
        self.counts[tally.outcome] += tally.results
        self.failing[tally.outcome] += tally.results * tally.fails_run

    def lines(self) -> list[tuple[str, Tone]]:
        lines = [
            (f"{self.counts[o]:,} {o.replace('_', ' ')}", tone_of(o, bool(self.failing[o])))
            for o in ORDER
            if self.counts[o]
        ]
        if self.unfinished:
            lines.append((f"{self.unfinished:,} unfinished", "warn"))
        return lines or ([("nothing ran", "warn")] if self.absent else [])

    def text(self) -> str:
        return ", ".join(text for text, _ in self.lines())

    def tone(self) -> Tone:
        return worst(tone for _, tone in self.lines())


class GridRow(NamedTuple):
    """A suite in one variant: a row of the grid, whose columns are the hardware."""

    suite: str
    variant: str

    @property
    def label(self) -> str:
        """Such as "unit", or "unit (nightly)"."""
        return wording.in_variant(self.suite, self.variant)

    def on(self, hardware: str) -> Target:
        return Target(self.suite, self.variant, hardware)


@dataclass(frozen=True)
class Grid:
    """A run's counts for each target. It reads no single results, so it outlasts pruning.

    The three axes hold all that the run planned, in its order, whether or not it ran.
    ``cells`` holds only the targets that have results or planned tests.
    """

    suites: list[str]
    variants: list[str]
    hardware: list[str]
    cells: dict[Target, Cell]
    total: Cell
    tallies: list[Tally]

    @classmethod
    def load(cls, store: Store, run: Run) -> Grid:
        cells: dict[Target, Cell] = defaultdict(Cell)
        total = Cell()
        tallies = tallies_of(store, run.id)
        for tally in tallies:
            cells[tally.target].add(tally)
            total.add(tally)
        for target, planned in store.planned_by_target(run.id).items():
            cells[target].unfinished = max(0, planned - cells[target].counts.total())
            total.unfinished += cells[target].unfinished
        suites = dict.fromkeys([*map(printable, run.suites), *(t.suite for t in cells)])
        variants = dict.fromkeys([*map(printable, run.variants), *(t.variant for t in cells)])
        hardware = dict.fromkeys([*map(printable, run.hardware), *(t.hardware for t in cells)])
        return cls(list(suites), list(variants), list(hardware), dict(cells), total, tallies)

    @property
    def rows(self) -> list[GridRow]:
        return [GridRow(suite, variant) for suite in self.suites for variant in self.variants]

    def cell(self, target: Target) -> Cell:
        """An empty cell for a target that has none."""
        present = any(t.hardware == target.hardware for t in self.cells)
        present &= any(t.variant == target.variant for t in self.cells)
        return self.cells.get(target) or Cell(absent=not present)
