"""The owners of a run's test files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from sqlalchemy import select

from gpumatrix.model import BAD_OUTCOMES, Outcome
from gpumatrix.model.owners import Owners, Ownership
from gpumatrix.store import Store, tables
from gpumatrix.store.database import insert_rows
from gpumatrix.store.rows import safe
from gpumatrix.text import file_of


def test_files(store: Store, run_id: int) -> set[tuple[str, str]]:
    """Each suite and file that has a result in the run."""
    r, t = tables.results.c, tables.tests.c
    query = select(t.suite, t.name).where(t.id.in_(select(r.test_id).where(r.run_id == run_id)))
    with store.reading() as connection:
        return {(suite, file_of(name)) for suite, name in connection.execute(query)}


def add_owners(store: Store, run_id: int, ownerships: Iterable[Ownership]) -> None:
    rows = [(run_id, safe(one.suite), safe(one.file), safe(one.owner)) for one in ownerships]
    with store.writing() as connection:
        insert_rows(connection, tables.owners, rows, "keep")


def ownerships(store: Store, run_id: int) -> list[Ownership]:
    c = tables.owners.c
    query = select(c.suite, c.file, c.owner).where(c.run_id == run_id)
    with store.reading() as connection:
        return [
            Ownership(*row) for row in connection.execute(query.order_by(*query.selected_columns))
        ]


def owners(store: Store, run_id: int) -> Owners:
    return Owners(ownerships(store, run_id))


def failing_by_owner(store: Store, run_id: int, known: Owners) -> Counter[str]:
    """How many of the results that fail the run each owner has."""
    outcomes = [*BAD_OUTCOMES, Outcome.XPASSED]
    results = store.results(run_id, outcomes=outcomes, with_attempts=False) if known else ()
    return Counter(owner for r in results if r.fails_run for owner in known.of(r.suite, r.test))
