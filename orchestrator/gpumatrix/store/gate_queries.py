"""What a gate asks of the history."""

from __future__ import annotations

from collections.abc import Collection

from sqlalchemy import select

from gpumatrix.records import BAD_OUTCOMES, Result
from gpumatrix.store import rows
from gpumatrix.store.store import Store
from gpumatrix.store.tables import measurements, results, tests

_RECENT_RUNS = 10
_ROWS_FOR_A_QUERY = 50  # that can be streamed in the time that one look-up takes


def failed_lately(store: Store, *, simulated: bool) -> set[str]:
    """The tests that went wrong on any hardware in the last few runs."""
    recent = [run.id for run in store.runs(simulated=simulated, limit=_RECENT_RUNS)]
    query = (
        select(tests.c.name, tests.c.exact)
        .join_from(results, tests, tests.c.id == results.c.test_id)
        .where(results.c.run_id.in_(recent))
        .where(results.c.outcome.in_([str(outcome) for outcome in BAD_OUTCOMES]))
        .distinct()
    )
    with store.reading() as connection:
        return {rows.test_name(name, exact) for name, exact in connection.execute(query)}


def timed_tests(store: Store, run_id: int) -> list[tuple[str, str, str]]:
    """The suite, hardware and id of each of a run's tests that measured something."""
    query = (
        select(tests.c.suite, measurements.c.hardware, tests.c.name, tests.c.exact)
        .join_from(measurements, tests, tests.c.id == measurements.c.test_id)
        .where(measurements.c.run_id == run_id)
        .distinct()
    )
    with store.reading() as connection:
        found = connection.execute(query)
        return sorted((s, hardware, rows.test_name(*name)) for s, hardware, *name in found)


def results_for(store: Store, run_id: int, keys: Collection[tuple[str, str, str]]) -> list[Result]:
    """A run's results for these suites, hardware and ids, by whichever way reads less."""
    if not keys:
        return []
    stored = sum(outcomes.total() for outcomes in store.counts(run_id).values())
    if len(keys) * _ROWS_FOR_A_QUERY > stored:
        wanted = set(keys)
        return [r for r in store.results(run_id) if (r.suite, r.hardware, r.test) in wanted]
    return [
        result
        for suite, hardware, test in keys
        for result in store.results(run_id, suite=suite, hardware=hardware, test=test)
    ]
