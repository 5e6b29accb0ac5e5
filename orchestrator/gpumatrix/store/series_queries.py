"""Each track's speed series: their points, their stored states and their acceptances."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, and_, func, select

from gpumatrix.analysis.accepted_steps import AcceptedStep
from gpumatrix.analysis.history import Point, Series, analyse
from gpumatrix.model import BenchmarkKey, Facts, ResultKey, Target, Track
from gpumatrix.store import rows
from gpumatrix.store.database import insert_rows
from gpumatrix.store.rows import safe
from gpumatrix.store.tables import acceptances, facts, measurements, runs, series, tests
from gpumatrix.store.track_queries import in_history


class Slot(NamedTuple):
    """A ``BenchmarkKey`` as the store has it."""

    test_id: int
    hardware: str
    name: str


def _columns(track: Track) -> tuple[str, str, bool]:
    """Only plain runs have series, so the tables leave out a track's kind."""
    return safe(track.profile), safe(track.branch), track.simulated


def _of(table: Table, track: Track) -> ColumnElement[bool]:
    profile, branch, simulated = _columns(track)
    c = table.c
    return and_(c.profile == profile, c.branch == branch, c.simulated == simulated)


def measured_in(connection: Connection, run_id: int) -> dict[Slot, BenchmarkKey]:
    m, t = measurements.c, tests.c
    query = select(m.test_id, m.hardware, m.name, t.suite, t.variant, t.name, t.exact)
    query = query.join(tests, t.id == m.test_id).where(m.run_id == run_id, m.deciding)
    return {
        Slot(test_id, hardware, name): BenchmarkKey(
            ResultKey(Target(suite, variant, hardware), rows.test_name(test, exact)), name
        )
        for test_id, hardware, name, suite, variant, test, exact in connection.execute(query)
    }


class TrackSeries:
    """Judges a track's series one at a time. They share their runs' commits and versions."""

    def __init__(self, connection: Connection, track: Track) -> None:
        self._connection, self._track = connection, track
        found = connection.execute(select(runs.c.id, runs.c.commit).where(in_history(track)))
        self._commits: dict[int, str | None] = {row.id: row.commit for row in found}
        self._accepted = _accepted_runs(connection, track)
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

    def judge(
        self,
        slot: Slot,
        key: BenchmarkKey,
        points: list[Point],
        threshold: float,
        was_open: bool,
        steps: Sequence[AcceptedStep],
    ) -> Series:
        accepted = self._accepted.get(slot)
        state = analyse(
            key, points, threshold, accepted_run=accepted, was_open=was_open, steps=steps
        )
        return replace(state, profile=self._track.profile, branch=self._track.branch)

    def _facts_of(self, run_id: int, facts_id: int | None) -> Facts | None:
        if facts_id is None:
            return None
        if facts_id not in self._facts:  # the id is a digest, and the same in every run
            query = select(facts).where(facts.c.run_id == run_id, facts.c.id == facts_id)
            self._facts[facts_id] = rows.to_facts(self._connection.execute(query).one())
        return self._facts[facts_id]


def stored(
    connection: Connection,
    track: Track,
    suite: str | None = None,
    test: str | None = None,
    hardware: str | None = None,
) -> dict[Slot, Series]:
    s, t = series.c, tests.c
    wanted = ((t.suite, suite), (t.name, test), (s.hardware, hardware))
    query = (
        select(s.test_id, s.hardware, s.name, s.state)
        .join(tests, t.id == s.test_id)
        .where(_of(series, track), *(c == safe(v) for c, v in wanted if v is not None))
        .order_by(t.suite, t.name, s.name, s.hardware, t.variant)
    )
    found = connection.execute(query)
    return {Slot(*row[:3]): Series.from_json(json.loads(row.state)) for row in found}


def save(connection: Connection, track: Track, states: Iterable[tuple[Slot, Series]]) -> None:
    new = [
        (*_columns(track), *slot, one.run_id, rows.to_json(one.as_json())) for slot, one in states
    ]
    insert_rows(connection, series, sorted(new), "replace")


def judge_again(
    connection: Connection, track: Track, states: Iterable[tuple[Slot, Series]], keep_open: bool
) -> None:
    """Bring these stored states up to date with the track's points and acceptances."""
    reader = TrackSeries(connection, track)
    judged = []
    for slot, one in states:
        was_open = keep_open and one.regression is not None
        state = reader.judge(
            slot, one.key, reader.points(slot), one.threshold, was_open, one.accepted
        )
        judged.append((slot, replace(state, bounds=one.bounds)))
    save(connection, track, judged)


def judge_all_again(connection: Connection) -> None:
    """After a migration, which may have changed what belongs to a series."""
    s = series.c
    for row in connection.execute(select(s.profile, s.branch, s.simulated).distinct()).all():
        track = Track(*row)
        judge_again(connection, track, stored(connection, track).items(), keep_open=True)


def _accepted_runs(connection: Connection, track: Track) -> dict[Slot, int]:
    a = acceptances.c
    query = select(a.test_id, a.hardware, a.name, func.max(a.run_id)).where(_of(acceptances, track))
    found = connection.execute(query.group_by(a.test_id, a.hardware, a.name))
    return {Slot(*row[:3]): row[3] for row in found}


class Acceptance(NamedTuple):
    """Somebody has declared a benchmark's speed as of a run to be its baseline."""

    run_id: int
    accepted: float  # when
    reason: str


def acceptances_of(connection: Connection, track: Track) -> dict[BenchmarkKey, list[Acceptance]]:
    """Oldest first."""
    a, t = acceptances.c, tests.c
    benchmark = t.suite, t.variant, a.hardware, t.name, t.exact, a.name
    query = select(*benchmark, a.run_id, a.accepted, a.reason).select_from(acceptances)
    query = query.join(tests, t.id == a.test_id).where(_of(acceptances, track)).order_by(a.id)
    found = defaultdict(list)
    for suite, variant, hardware, test, exact, name, run_id, when, why in connection.execute(query):
        key = ResultKey(Target(suite, variant, hardware), rows.test_name(test, exact))
        found[BenchmarkKey(key, name)].append(Acceptance(run_id, when, why))
    return found


def last_measured(connection: Connection, track: Track) -> int | None:
    """The last run of the track's history that measured anything."""
    query = select(func.max(series.c.run_id)).where(_of(series, track))
    run_id: int | None = connection.scalar(query)
    return run_id


def add_acceptances(
    connection: Connection,
    track: Track,
    accepted: Iterable[tuple[Slot, int]],
    now: float,
    reason: str,
) -> None:
    new = [(*slot, run_id, now, safe(reason), *_columns(track)) for slot, run_id in accepted]
    insert_rows(connection, acceptances, new)
