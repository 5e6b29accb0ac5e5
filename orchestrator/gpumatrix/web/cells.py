"""What a cell of a grid or a strip says. It is green only if all that was planned went well."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gpumatrix.model import DEFAULT_VARIANT, Finding, Run, Target, Verdict
from gpumatrix.store import Store, overview_queries
from gpumatrix.summary.gate import finding_tone
from gpumatrix.summary.status import VERDICT_TONES, Cell, Tone

K = TypeVar("K")
Line = tuple[str, Tone]


@dataclass
class PageCell(Cell):
    """The counts, and what else bears on them: incidents, and a gate's findings."""

    remarks: list[Line] = field(default_factory=list)

    def lines(self) -> list[Line]:
        return [*super().lines(), *dict.fromkeys(self.remarks)]


def cells_by_run(
    store: Store, runs: Sequence[Run], cell_of: Callable[[Target], K]
) -> dict[int, dict[K, PageCell]]:
    """Targets for which ``cell_of`` gives the same are summed."""
    ids = [run.id for run in runs]
    tallies = overview_queries.tallies_by_run(store, ids)
    plans = overview_queries.plans_by_run(store, ids)
    troubles = overview_queries.troubles_by_run(store, ids)
    found = {}
    for run in runs:
        cells: dict[K, PageCell] = defaultdict(PageCell)
        done = dict.fromkeys(plans[run.id], 0)
        for tally in tallies[run.id]:
            target = tally.target
            cells[cell_of(target)].add(tally)
            done[target] = done.get(target, 0) + tally.results
        for target, planned in plans[run.id].items():
            if planned is not None:
                cells[cell_of(target)].unfinished += max(0, planned - done[target])
            elif run.verdict is not Verdict.PASS and not done[target]:
                cells[cell_of(target)].remarks.append(("not collected", "warn"))
        for *place, kind, effect in troubles[run.id]:
            for target in (target for target in done if _concerns(place, target)):
                remark = kind.replace("_", " "), VERDICT_TONES[Verdict(effect)]
                cells[cell_of(target)].remarks.append(remark)
        found[run.id] = dict(cells)
    return found


def totals(store: Store, runs: Sequence[Run]) -> dict[int, PageCell]:
    """Each whole run as one cell."""
    found = cells_by_run(store, runs, lambda _: None)
    return {run_id: cells.get(None) or PageCell() for run_id, cells in found.items()}


def _concerns(place: Sequence[str | None], target: Target) -> bool:
    """An incident of the whole run is no cell's; the verdict shows it."""
    suite, variant, hardware = place
    if suite and hardware:
        return target == (suite, variant or DEFAULT_VARIANT, hardware)
    return any(place) and all(part in (None, own) for part, own in zip(place, target, strict=True))


def cells_of(store: Store, run: Run, findings: Iterable[Finding]) -> dict[Target, PageCell]:
    cells = cells_by_run(store, [run], lambda target: target)[run.id]
    found = Counter((one.key.target, one.kind, finding_tone(one)) for one in findings)
    for (target, kind, tone), number in found.items():
        remark = f"{kind.replace('_', ' ')}: {number:,}", tone
        cells.setdefault(target, PageCell()).remarks.append(remark)
    return cells
