"""Drops the single results of old runs. Their counts, findings and measurements stay."""

from __future__ import annotations

from collections import Counter

from sqlalchemy import delete, select, update

from gpumatrix.store import Store, tables

_ALIVE_SECONDS = 3600


def prunable(store: Store, now: float, older_than: float, keep: int) -> list[int]:
    """Runs that are older than so many seconds, and not among the latest ``keep`` of their sort."""
    c = tables.runs.c
    sort = (c.kind, c.profile, c.partial, c.interrupted, c.simulated)
    query = select(c.id, c.started, c.heartbeat, c.verdict, c.pruned, *sort).order_by(c.id.desc())
    seen: Counter[tuple[object, ...]] = Counter()
    chosen = []
    with store.reading() as connection:
        for run_id, started, heartbeat, verdict, pruned, *kind in connection.execute(query):
            age = now - max(started, heartbeat)
            key = (*kind, verdict is None)
            seen[key] += 1
            alive = verdict is None and age < _ALIVE_SECONDS
            if seen[key] > keep and age >= older_than and not (pruned or alive):
                chosen.append(run_id)
    return chosen[::-1]


def prune(store: Store, run_ids: list[int]) -> None:
    """One transaction a run, so that other writers get their turn."""
    for run_id in run_ids:
        with store.writing() as connection:
            connection.execute(
                update(tables.runs).where(tables.runs.c.id == run_id).values(pruned=True)
            )
            for table in (tables.results, tables.attempts):
                connection.execute(delete(table).where(table.c.run_id == run_id))
