"""What a cell of a grid or a strip says. It is green only if all that was planned went well."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpumatrix.model import DEFAULT_VARIANT, Finding, Run, Target, Verdict
from gpumatrix.store import Store, overview_queries
from gpumatrix.summary.gate import finding_tone
from gpumatrix.summary.status import VERDICT_TONES, Cell, Tone

Line = tuple[str, Tone]


@dataclass
class PageCell(Cell):
    """The counts, and what else bears on them: incidents, and a gate's findings."""

    remarks: list[Line] = field(default_factory=list)

    def lines(self) -> list[Line]:
        return [*super().lines(), *dict.fromkeys(self.remarks)]

    def __iadd__(self, other: PageCell) -> PageCell:
        for outcome, number in other.counts.items():
            self.counts[outcome] += number
            self.failing[outcome] += other.failing[outcome]
        self.unfinished += other.unfinished
        self.remarks += other.remarks
        return self


def cells_by_run(store: Store, runs: Sequence[Run]) -> dict[int, dict[Target, PageCell]]:
    ids = [run.id for run in runs]
    tallies = overview_queries.tallies_by_run(store, ids)
    plans = overview_queries.plans_by_run(store, ids)
    troubles = overview_queries.troubles_by_run(store, ids)
    found = {}
    for run in runs:
        cells: dict[Target, PageCell] = defaultdict(PageCell)
        for tally in tallies[run.id]:
            cells[tally.target].add(tally)
        for target, planned in plans[run.id].items():
            if planned is not None:
                cells[target].unfinished = max(0, planned - cells[target].counts.total())
            elif run.verdict is not Verdict.PASS and not cells[target].counts:
                cells[target].remarks.append(("not collected", "warn"))
        for *place, kind, effect in troubles[run.id]:
            for target in (target for target in cells if _concerns(place, target)):
                remark = kind.replace("_", " "), VERDICT_TONES[Verdict(effect)]
                cells[target].remarks.append(remark)
        found[run.id] = dict(cells)
    return found


def _concerns(place: Sequence[str | None], target: Target) -> bool:
    """An incident of the whole run is no cell's; the verdict shows it."""
    suite, variant, hardware = place
    if suite and hardware:
        return target == (suite, variant or DEFAULT_VARIANT, hardware)
    return any(place) and all(part in (None, own) for part, own in zip(place, target, strict=True))


def cells_of(store: Store, run: Run, findings: Iterable[Finding]) -> dict[Target, PageCell]:
    cells = cells_by_run(store, [run])[run.id]
    found = Counter((one.key.target, one.kind, finding_tone(one)) for one in findings)
    for (target, kind, tone), number in found.items():
        remark = f"{kind.replace('_', ' ')}: {number:,}", tone
        cells.setdefault(target, PageCell()).remarks.append(remark)
    return cells


def by_place(cells: Mapping[Target, PageCell]) -> dict[str, PageCell]:
    """The sums for each ``Target.place``."""
    sums: dict[str, PageCell] = defaultdict(PageCell)
    for target, cell in cells.items():
        sums[target.place] += cell
    return sums


def total(cells: Mapping[Target, PageCell]) -> PageCell:
    whole = PageCell()
    for cell in cells.values():
        whole += cell
    return whole
