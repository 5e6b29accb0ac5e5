"""When a built-in variant last checked each test."""

from __future__ import annotations

from typing import NamedTuple

from sqlalchemy import and_, func, select

from gpumatrix.model import Target, Track
from gpumatrix.store import rows
from gpumatrix.store.store import Store
from gpumatrix.store.tables import durations, results, runs, tallies, tests
from gpumatrix.store.track_queries import in_history


class LastCheck(NamedTuple):
    run_id: int
    failed: bool


def previous_run(store: Store, target: Target, track: Track) -> int | None:
    """The latest run in the track's history that had the target."""
    suite, variant, hardware = map(rows.safe, target)
    t = tallies.c
    query = select(func.max(runs.c.id)).join_from(runs, tallies, t.run_id == runs.c.id)
    has_target = (t.suite == suite, t.variant == variant, t.hardware == hardware)
    with store.reading() as connection:
        found = connection.scalar(query.where(in_history(track), *has_target))
    return None if found is None else int(found)


def last_checks(store: Store, target: Target, simulated: bool) -> dict[str, LastCheck]:
    """For each test that has ever run on the target."""
    suite, variant, hardware = map(rows.safe, target)
    d, t, r = durations.c, tests.c, results.c
    same = and_(r.run_id == d.run_id, r.test_id == d.test_id, r.hardware == d.hardware)
    query = (
        select(t.name, t.exact, d.run_id, r.fails_run)
        .select_from(durations.join(tests, t.id == d.test_id).outerjoin(results, same))
        .where(d.simulated == simulated, d.hardware == hardware)
        .where(t.suite == suite, t.variant == variant)
    )
    with store.reading() as connection:
        return {
            rows.test_name(name, exact): LastCheck(run_id, bool(failed))
            for name, exact, run_id, failed in connection.execute(query)
        }
