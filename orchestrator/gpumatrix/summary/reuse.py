"""What a summary says of results that were taken from earlier runs."""

from __future__ import annotations

from gpumatrix.model import Run, RunKind
from gpumatrix.store import Store
from gpumatrix.store.inputs import reused_counts
from gpumatrix.text import count


def reuse_notes(store: Store, run: Run) -> list[str]:
    if run.kind is not RunKind.GATE or not (counts := reused_counts(store, run.id)):
        return []
    total = sum(outcomes.total() for outcomes in store.counts_by_target(run.id).values())
    sources = " and ".join(f"run {source}" for source in sorted(counts))
    share = f"{sum(counts.values()):,} of {count(total, 'result')}"
    return [f"{share} reused from {sources}; `gpumatrix why TEST` gives the reasons"]
