"""Drops the single results of old runs. Their counts, findings and measurements stay."""

from __future__ import annotations

from collections import Counter

from sqlalchemy import delete, select, update

from gpumatrix.model import ProfileLabel, Run, RunKind, Track
from gpumatrix.store import Store, tables

_ALIVE_SECONDS = 3600


def prunable(store: Store, now: float, older_than: float, keep: int) -> list[int]:
    """Runs that are older than so many seconds, and not among the latest ``keep`` of their group.

    Each track's history is a group. Other runs are grouped whatever their branch, or else every
    pull request would keep its last gate for ever.
    """
    c = tables.runs.c
    columns = [c.id, c.started, c.heartbeat, c.profile, c.branch, c.simulated, c.verdict]
    columns += [c.partial, c.interrupted, c.dirty]
    query = select(c.pruned, c.kind, *columns).order_by(c.id.desc())
    seen: Counter[object] = Counter()
    chosen = []
    with store.reading() as connection:
        for pruned, kind, *values in connection.execute(query):
            fields = {column.name: value for column, value in zip(columns, values, strict=True)}
            run = Run(kind=RunKind(kind), **fields)
            others = ProfileLabel.of(run), run.kind, run.interrupted, run.verdict is None
            group = Track.of(run) if run.counts_as_history else others
            seen[group] += 1
            age = now - max(run.started, run.heartbeat)
            alive = run.verdict is None and age < _ALIVE_SECONDS
            if seen[group] > keep and age >= older_than and not (pruned or alive):
                chosen.append(run.id)
    return chosen[::-1]


def prune(store: Store, run_ids: list[int]) -> None:
    """One transaction a run, so that other writers get their turn."""
    for run_id in run_ids:
        with store.writing() as connection:
            connection.execute(
                update(tables.runs).where(tables.runs.c.id == run_id).values(pruned=True)
            )
            for table in (tables.results, tables.attempts, tables.fingerprints, tables.inputs):
                connection.execute(delete(table).where(table.c.run_id == run_id))
            for table in (tables.artifact_contents, tables.suite_artifacts):
                connection.execute(delete(table).where(table.c.run_id == run_id))
