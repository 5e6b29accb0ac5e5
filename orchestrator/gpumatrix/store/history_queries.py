"""The queries behind history. Only a benchmark's points reach back without limit."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, or_, select

from gpumatrix.analysis.history import Point, Series, SeriesKey
from gpumatrix.model import Facts, Outcome, Result, RunKind
from gpumatrix.store import rows
from gpumatrix.store.database import insert_rows
from gpumatrix.store.rows import chunks, safe
from gpumatrix.store.tables import (
    TEST_COLUMNS,
    acceptances,
    facts,
    measurements,
    results,
    runs,
    series,
    tallies,
    tests,
)


class Past(NamedTuple):
    """A run that counts as history."""

    id: int
    profile: str | None
    branch: str | None
    pruned: bool


class Slot(NamedTuple):
    """Where a series is stored."""

    test_id: int
    hardware: str
    name: str


def _counts(simulated: bool) -> ColumnElement[bool]:
    c = runs.c
    return and_(
        c.kind == str(RunKind.RUN),
        c.simulated == simulated,
        c.partial.is_(False),
        c.interrupted.is_(False),
        c.verdict.is_not(None),
    )


def past_runs(
    connection: Connection,
    simulated: bool,
    limit: int,
    *,
    until: int | None = None,
    profile: str | None = None,
) -> list[Past]:
    """Newest first."""
    c = runs.c
    query = select(c.id, c.profile, c.branch, c.pruned).where(_counts(simulated))
    if until is not None:
        query = query.where(c.id <= until)
    if profile is not None:
        query = query.where(c.profile == safe(profile))
    return [Past(*row) for row in connection.execute(query.order_by(c.id.desc()).limit(limit))]


def measured_in(connection: Connection, run_id: int) -> dict[Slot, SeriesKey]:
    m, t = measurements.c, tests.c
    query = select(m.test_id, m.hardware, m.name, t.suite, t.name, t.exact)
    query = query.join(tests, t.id == m.test_id).where(m.run_id == run_id, m.deciding)
    return {
        Slot(test_id, hardware, name): SeriesKey(suite, rows.test_name(test, exact), hardware, name)
        for test_id, hardware, name, suite, test, exact in connection.execute(query)
    }


class PointReader:
    """Reads series one test at a time, and shares their runs' commits and versions."""

    def __init__(self, connection: Connection, simulated: bool) -> None:
        self._connection = connection
        found = connection.execute(select(runs.c.id, runs.c.commit).where(_counts(simulated)))
        self._commits: dict[int, str | None] = {row.id: row.commit for row in found}
        self._facts: dict[int, Facts] = {}

    def points(self, slot: Slot) -> list[Point]:
        m = measurements.c
        query = select(m.run_id, m.seconds, m.facts_id).order_by(m.run_id)
        query = query.where(m.test_id == slot.test_id, m.hardware == slot.hardware)
        found = self._connection.execute(query.where(m.name == slot.name, m.deciding)).all()
        return [
            Point(run_id, seconds, self._commits[run_id], self._facts_of(run_id, facts_id))
            for run_id, seconds, facts_id in found
            if run_id in self._commits
        ]

    def _facts_of(self, run_id: int, facts_id: int | None) -> Facts | None:
        if facts_id is None:
            return None
        if facts_id not in self._facts:  # the id is a digest, and the same in every run
            query = select(facts).where(facts.c.run_id == run_id, facts.c.id == facts_id)
            self._facts[facts_id] = rows.to_facts(self._connection.execute(query).one())
        return self._facts[facts_id]


def stored_series(
    connection: Connection,
    simulated: bool,
    suite: str | None = None,
    test: str | None = None,
    hardware: str | None = None,
) -> dict[Slot, Series]:
    s, t = series.c, tests.c
    wanted = ((t.suite, suite), (t.name, test), (s.hardware, hardware))
    query = (
        select(s.test_id, s.hardware, s.name, s.state)
        .join(tests, t.id == s.test_id)
        .where(s.simulated == simulated, *(c == safe(v) for c, v in wanted if v is not None))
        .order_by(t.suite, t.name, s.name, s.hardware)
    )
    found = connection.execute(query)
    return {Slot(*row[:3]): Series.from_json(json.loads(row.state)) for row in found}


def save_series(
    connection: Connection, simulated: bool, states: Iterable[tuple[Slot, Series]]
) -> None:
    new = [(simulated, *slot, one.run_id, rows.to_json(one.as_json())) for slot, one in states]
    insert_rows(connection, series, sorted(new), "replace")


def accepted_runs(connection: Connection, simulated: bool) -> dict[Slot, int]:
    a = acceptances.c
    query = select(a.test_id, a.hardware, a.name, func.max(a.run_id))
    query = query.join(runs, runs.c.id == a.run_id).where(runs.c.simulated == simulated)
    found = connection.execute(query.group_by(a.test_id, a.hardware, a.name))
    return {Slot(*row[:3]): row[3] for row in found}


def add_acceptances(
    connection: Connection, accepted: Iterable[tuple[Slot, int]], now: float, reason: str
) -> None:
    new = [(*slot, run_id, now, safe(reason)) for slot, run_id in accepted]
    insert_rows(connection, acceptances, new)


def outcome_counts(
    connection: Connection, run_ids: Sequence[int]
) -> dict[int, dict[tuple[str, str], Counter[Outcome]]]:
    """For each run, its outcomes by suite and hardware."""
    t = tallies.c
    counts: dict[int, Any] = {run_id: defaultdict(Counter) for run_id in run_ids}
    for chunk in chunks(run_ids):
        query = select(t.run_id, t.suite, t.hardware, t.outcome, t.results)
        for run_id, suite, hardware, outcome, number in connection.execute(
            query.where(t.run_id.in_(chunk))
        ):
            counts[run_id][suite, hardware][Outcome(outcome)] += number
    return {run_id: dict(cells) for run_id, cells in counts.items()}


def _results(
    connection: Connection, run_id: int, *conditions: ColumnElement[bool]
) -> Iterator[tuple[int, Result]]:
    query = select(results, *TEST_COLUMNS)
    query = query.join(tests, tests.c.id == results.c.test_id)
    for row in connection.execute(query.where(results.c.run_id == run_id, *conditions)):
        yield row.test_id, rows.to_result(row)


def with_outcome(
    connection: Connection, run_id: int, outcomes: Collection[Outcome]
) -> dict[tuple[int, str], Result]:
    """By test id and hardware."""
    found = _results(connection, run_id, results.c.outcome.in_([str(one) for one in outcomes]))
    return {(test_id, result.hardware): result for test_id, result in found}


def outcomes_of(
    connection: Connection, run_id: int, test_ids: Iterable[int]
) -> dict[tuple[int, str], Outcome]:
    r = results.c
    query = select(r.test_id, r.hardware, r.outcome).where(r.run_id == run_id)
    return {
        (test_id, hardware): Outcome(outcome)
        for chunk in chunks(sorted(set(test_ids)))
        for test_id, hardware, outcome in connection.execute(query.where(r.test_id.in_(chunk)))
    }


def in_files(connection: Connection, run_id: int, files: Collection[str]) -> list[Result]:
    """The results of the tests in these files."""
    found = []
    for chunk in chunks(sorted({safe(file) for file in files}), 100):
        # LIKE would ignore case in SQLite, and take the _ of test_x.py for a wildcard.
        starts = (func.substr(tests.c.name, 1, len(file) + 2) == f"{file}::" for file in chunk)
        wanted = or_(tests.c.name.in_(chunk), *starts)
        found += [result for _, result in _results(connection, run_id, wanted)]
    return found
