"""How a run stands, and its suite by hardware grid."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

from gpumatrix.model import BAD_OUTCOMES, Outcome, Run, RunKind, Verdict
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


def tone_of(outcome: Outcome, fails_run: bool = False) -> Tone:
    if fails_run or outcome in BAD_OUTCOMES:
        return "bad"
    if outcome in (Outcome.FLAKY, Outcome.NOT_RUN, Outcome.XPASSED):
        return "warn"
    return "good" if outcome is Outcome.PASSED else "plain"


def describe(run: Run) -> str:
    """Such as "Run 12, profile nightly, commit 1a2b3c4d5e on main, 2025-01-31 02:00 UTC"."""
    parts = [f"{'Gate' if run.kind is RunKind.GATE else 'Run'} {run.id}"]
    if run.profile:
        parts.append(f"profile {run.profile}")
    if run.partial:
        parts.append("partial")
    if run.commit:
        branch = f" on {run.branch}" if run.branch else ""
        parts.append(f"commit {run.commit[:10]}{branch}{' with changes' if run.dirty else ''}")
    return ", ".join([*parts, wording.moment(run.started)])


@dataclass
class Cell:
    counts: Counter[Outcome] = field(default_factory=Counter)
    failing: Counter[Outcome] = field(default_factory=Counter)
    unfinished: int = 0  # planned, and without any result
    absent: bool = False  # the run has no result at all on this hardware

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
        tones = {tone for _, tone in self.lines()}
        worst_first: tuple[Tone, ...] = ("bad", "warn", "good")
        return next((tone for tone in worst_first if tone in tones), "plain")


@dataclass(frozen=True)
class Grid:
    suites: list[str]
    hardware: list[str]
    cells: dict[tuple[str, str], Cell]
    total: Cell
    tallies: list[Tally]

    @classmethod
    def load(cls, store: Store, run: Run) -> Grid:
        cells: dict[tuple[str, str], Cell] = defaultdict(Cell)
        total = Cell()
        tallies = tallies_of(store, run.id)
        for tally in tallies:
            cells[tally.suite, tally.hardware].add(tally)
            total.add(tally)
        for key, planned in store.planned(run.id).items():
            cells[key].unfinished = max(0, planned - cells[key].counts.total())
            total.unfinished += cells[key].unfinished
        suites = dict.fromkeys([*map(printable, run.suites), *(suite for suite, _ in cells)])
        hardware = dict.fromkeys([*map(printable, run.hardware), *(name for _, name in cells)])
        return cls(list(suites), list(hardware), dict(cells), total, tallies)

    def cell(self, suite: str, hardware: str) -> Cell:
        absent = all(name != hardware for _, name in self.cells)
        return self.cells.get((suite, hardware)) or Cell(absent=absent)
