"""Reads a run's results back, a few hundred at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from gpumatrix.model import Attempt, Facts, Measurement, Result
from gpumatrix.store import rows
from gpumatrix.store.tables import TEST_COLUMNS, attempts, facts, measurements, results, tests


def stream(
    connection: Connection,
    run_id: int,
    conditions: Sequence[ColumnElement[bool]],
    *,
    with_attempts: bool,
    by_hardware: bool = False,
    limit: int | None = None,
) -> Iterator[Result]:
    middle = [results.c.hardware, tests.c.variant, tests.c.name]
    query = (
        select(results, *TEST_COLUMNS)
        .join(tests, tests.c.id == results.c.test_id)
        .where(results.c.run_id == run_id, *conditions)
        .order_by(tests.c.suite, *(middle if by_hardware else reversed(middle)))
        .limit(limit)
        .execution_options(yield_per=500)
    )
    known = facts_by_id(connection, run_id) if with_attempts else {}
    with connection.execute(query) as cursor:
        for chunk in cursor.partitions():
            found = _attempts(connection, run_id, chunk, known) if with_attempts else {}
            for row in chunk:
                yield rows.to_result(row, tuple(found.get((row[1], row[2]), ())))


def facts_by_id(connection: Connection, run_id: int) -> dict[int, Facts]:
    query = select(facts).where(facts.c.run_id == run_id).order_by(facts.c.hardware, facts.c.id)
    return {row.id: rows.to_facts(row) for row in connection.execute(query)}


def _attempts(
    connection: Connection, run_id: int, chunk: Sequence[Any], known: dict[int, Facts]
) -> dict[tuple[int, str], list[Attempt]]:
    test_ids = sorted({row[1] for row in chunk})
    hardware = sorted({row[2] for row in chunk})

    def fetch(table: Any, *order: Any) -> Sequence[Any]:
        c = table.c
        query = select(table).where(c.run_id == run_id, c.test_id.in_(test_ids))
        query = query.where(c.hardware.in_(hardware)).order_by(c.test_id, c.hardware, *order)
        return connection.execute(query).all()

    measured: dict[tuple[int, str, int], list[Measurement]] = defaultdict(list)
    for row in fetch(measurements, measurements.c.attempt, measurements.c.position):
        measured[row.test_id, row.hardware, row.attempt].append(rows.to_measurement(row))
    found = defaultdict(list)
    for row in fetch(attempts, attempts.c.number):
        found[row[1], row[2]].append(rows.to_attempt(row, known, measured.get(row[1:4], ())))
    return found
