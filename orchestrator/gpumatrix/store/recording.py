"""Writes a batch of results, with their attempts and the sums that depend on them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, delete, select

from gpumatrix.model import BAD_OUTCOMES, Facts, Outcome, Result
from gpumatrix.store import rows, tables
from gpumatrix.store.database import insert_rows
from gpumatrix.store.rows import Values, chunks, safe

_TestName = tuple[str, str, str]  # a row of ``tests``: suite, node id and variant
_Batch = Mapping[tuple[int, str], Result]  # by test id and hardware
# Changes to the number and the seconds of each target, outcome, rule and fails_run.
_Changes = defaultdict[Values, list[float]]


def record(connection: Connection, run_id: int, simulated: bool, results: Iterable[Result]) -> None:
    """The caller holds the run's row locked, so nobody else changes its tallies meanwhile."""
    results = list(results)
    ids = _test_ids(connection, {(r.suite, r.test, r.variant) for r in results})
    # In key order: near rows share pages, and two writers never wait for each other in a ring.
    keyed = {(ids[r.suite, r.test, r.variant], safe(r.hardware)): r for r in results}
    batch = {key: keyed[key] for key in sorted(keyed)}
    changes: _Changes = defaultdict(lambda: [0, 0.0])
    _remove_earlier(connection, run_id, batch, changes)
    _add_results(connection, run_id, batch, changes)
    _add_attempts(connection, run_id, batch)
    _add_durations(connection, run_id, simulated, batch)
    _update_tallies(connection, run_id, changes)


def _test_ids(connection: Connection, names: set[_TestName]) -> dict[_TestName, int]:
    wanted = {rows.test_digest(*name): name for name in names}
    ids: dict[_TestName, int] = {}

    def look_up() -> None:
        for chunk in chunks(list(wanted)):
            query = f"SELECT digest, id FROM tests WHERE digest IN ({_listed(chunk)})"
            for key, test_id in connection.exec_driver_sql(query).all():
                ids[wanted.pop(key)] = test_id

    look_up()
    new = [rows.test_values(*name) for name in sorted(wanted.values())]
    insert_rows(connection, tables.tests, new, "keep")
    look_up()
    return ids


def _listed(numbers: Iterable[int]) -> str:
    """For an IN clause. Binding each number by itself would take longer than the query."""
    return ",".join(map(int.__repr__, numbers))


def _remove_earlier(connection: Connection, run_id: int, batch: _Batch, changes: _Changes) -> None:
    r = tables.results.c
    by_hardware: dict[str, list[int]] = defaultdict(list)
    for test_id, hardware in batch:
        by_hardware[hardware].append(test_id)
    for hardware, test_ids in by_hardware.items():
        for chunk in chunks(test_ids):
            among = f"run_id = {run_id:d} AND test_id IN ({_listed(chunk)})"
            found = connection.exec_driver_sql(
                f"SELECT DISTINCT hardware FROM results WHERE {among}"
            )
            if hardware not in found.scalars().all():  # as with nearly every batch
                continue
            earlier = connection.execute(
                select(r.test_id, r.outcome, r.rule, r.fails_run, r.duration).where(
                    r.run_id == run_id, r.test_id.in_(chunk), r.hardware == hardware
                )
            ).all()
            for test_id, outcome, rule, fails_run, duration in earlier:
                target = map(safe, batch[test_id, hardware].target)
                change = changes[*target, outcome, rule or "", fails_run]
                change[0] -= 1
                change[1] -= duration
            if earlier:
                _delete(connection, run_id, hardware, [row.test_id for row in earlier])


def _delete(connection: Connection, run_id: int, hardware: str, test_ids: list[int]) -> None:
    for table in (tables.results, tables.attempts, tables.measurements):
        c = table.c
        connection.execute(
            delete(table).where(c.run_id == run_id, c.test_id.in_(test_ids), c.hardware == hardware)
        )


def _add_results(connection: Connection, run_id: int, batch: _Batch, changes: _Changes) -> None:
    new = []
    for (test_id, hardware), result in batch.items():
        values = rows.result_values(result)
        outcome, fails_run, duration, rule = values[:4]
        change = changes[
            safe(result.suite), safe(result.variant), hardware, outcome, rule or "", fails_run
        ]
        change[0] += 1
        change[1] += duration
        new.append((run_id, test_id, hardware, *values))
    insert_rows(connection, tables.results, new)


def _add_attempts(connection: Connection, run_id: int, batch: _Batch) -> None:
    attempts, measurements = [], []
    facts: dict[int, Values] = {}
    last: tuple[Facts | None, int | None] = (None, None)  # a worker's attempts share one object
    for key, result in batch.items():
        for number, attempt in enumerate(result.attempts):
            if attempt.facts is not last[0]:
                last = (attempt.facts, None)
                if attempt.facts:
                    values = rows.facts_values(attempt.facts)
                    last, facts[values[0]] = (attempt.facts, values[0]), values
            facts_id = last[1]
            attempts.append((run_id, *key, number, *rows.attempt_values(attempt, facts_id)))
            for position, measurement in enumerate(attempt.measurements):
                deciding = attempt is result.deciding and attempt.outcome not in BAD_OUTCOMES
                values = rows.measurement_values(measurement, deciding, attempt.device, facts_id)
                measurements.append((run_id, *key, number, position, *values))
    insert_rows(connection, tables.facts, [(run_id, *values) for values in facts.values()], "keep")
    insert_rows(connection, tables.attempts, attempts)
    insert_rows(connection, tables.measurements, measurements)


def _add_durations(connection: Connection, run_id: int, simulated: bool, batch: _Batch) -> None:
    new = [
        (simulated, hardware, test_id, rows.seconds(result.duration), run_id)
        for (test_id, hardware), result in batch.items()
        if result.outcome is not Outcome.NOT_RUN and result.reused is None
        if not result.is_left_out
    ]
    insert_rows(connection, tables.durations, new, "replace")


def _update_tallies(connection: Connection, run_id: int, changes: _Changes) -> None:
    t = tables.tallies
    for _, *key, results, seconds in connection.execute(select(t).where(t.c.run_id == run_id)):
        if change := changes.get(tuple(key)):
            change[0] += results
            change[1] += seconds
    new = [(run_id, *key, n, max(seconds, 0.0)) for key, (n, seconds) in changes.items()]
    insert_rows(connection, t, new, "replace")
    if not all(n for n, _ in changes.values()):
        connection.execute(delete(t).where(t.c.run_id == run_id, t.c.results == 0))
