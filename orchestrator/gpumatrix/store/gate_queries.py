"""What a gate asks of the history."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import or_, select

from gpumatrix.model import BAD_OUTCOMES, Result, ResultKey, Target, Track
from gpumatrix.store import rows, track_queries
from gpumatrix.store.store import Store
from gpumatrix.store.tables import measurements, results, runs, tests

_RECENT_RUNS = 10
_ROWS_FOR_A_QUERY = 50  # that can be streamed in the time that one look-up takes


def recent_runs(store: Store, gate: Track) -> list[int]:
    """The last few runs that bear on a gate.

    Those are the earlier gates of its track, and the history of its branch and of the main one.
    """
    with store.reading() as connection:
        known = track_queries.tracks(connection)
        tracks = [
            track
            for branch in (gate.branch, known.main_branch)
            for track in known.choose(gate.simulated, None, branch)
        ]
        among = or_(track_queries.on_track(gate), *map(track_queries.in_history, tracks))
        latest = select(runs.c.id).where(among).order_by(runs.c.id.desc()).limit(_RECENT_RUNS)
        return list(connection.scalars(latest))


def failed_in(store: Store, recent: Collection[int]) -> set[str]:
    """The tests that went wrong in these runs, on any hardware."""
    query = (
        select(tests.c.name, tests.c.exact)
        .join_from(results, tests, tests.c.id == results.c.test_id)
        .where(results.c.run_id.in_(recent))
        .where(results.c.outcome.in_([str(outcome) for outcome in BAD_OUTCOMES]))
        .distinct()
    )
    with store.reading() as connection:
        return {rows.test_name(name, exact) for name, exact in connection.execute(query)}


def timed_tests(store: Store, run_id: int) -> list[ResultKey]:
    """A run's tests that measured something."""
    query = (
        select(tests.c.suite, tests.c.variant, measurements.c.hardware, tests.c.name, tests.c.exact)
        .join_from(measurements, tests, tests.c.id == measurements.c.test_id)
        .where(measurements.c.run_id == run_id)
        .distinct()
    )
    with store.reading() as connection:
        found = connection.execute(query)
        return sorted(ResultKey(Target(*row[:3]), rows.test_name(*row[3:])) for row in found)


def results_for(store: Store, run_id: int, keys: Collection[ResultKey]) -> list[Result]:
    """A run's results for these keys, by whichever way reads less."""
    if not keys:
        return []
    stored = sum(outcomes.total() for outcomes in store.counts(run_id).values())
    if len(keys) * _ROWS_FOR_A_QUERY > stored:
        wanted = set(keys)
        return [r for r in store.results(run_id) if r.key in wanted]
    return [
        result
        for target, test in keys
        for result in store.results(run_id, **target._asdict(), test=test)
    ]
