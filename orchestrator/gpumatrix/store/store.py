"""The store's interface: runs, and all that belongs to a run."""

from __future__ import annotations

import json
import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Self

from sqlalchemy import Connection, Table, delete, func, select, update

from gpumatrix.errors import StoreError, UsageError
from gpumatrix.model import (
    DEFAULT_VARIANT,
    Comparison,
    Device,
    Facts,
    Finding,
    FindingKind,
    Incident,
    IncidentKind,
    Outcome,
    Result,
    Run,
    RunKind,
    Target,
    Verdict,
)
from gpumatrix.model.findings import Speed
from gpumatrix.store import recording, rows, tables, versions
from gpumatrix.store import results as reader
from gpumatrix.store.database import Database, OnConflict, insert_rows
from gpumatrix.store.location import Location
from gpumatrix.store.rows import safe

_LARGEST_ID = 2**31 - 1


class Store:
    """Any thread may call any method, and any number of processes may share a store.

    Each call is one transaction. A failure of the database is raised as ``StoreError``.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._driven: dict[int, int] = {}  # runs begun or taken over here, and their takeovers

    @classmethod
    def open(cls, location: str, *, create: bool = True, lock_timeout: float = 60) -> Self:
        """Open a folder or a database URL, and migrate it if an older gpumatrix wrote it."""
        place = Location.parse(location)
        try:
            if create:
                place.make_folder()
            elif place.file and not place.file.exists():
                raise versions.NoStoreError.at(place.shown)
        except OSError as error:
            cause = "not a folder" if isinstance(error, FileExistsError) else error.strerror
            hint = "choose another place with --store"
            raise StoreError(f"store {place.shown}: {cause}", hint) from None
        database = Database(place, lock_timeout)
        try:
            versions.prepare(database, create=create)
        except BaseException:
            database.close()
            raise
        return cls(database)

    @property
    def location(self) -> str:
        """Where the store is, without any password."""
        return self._database.location.shown

    def close(self) -> None:
        self._database.close()

    def hurry(self) -> None:
        """Give a silent server only a few more seconds. Safe to call from a signal handler."""
        self._database.hurried = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def reading(self) -> AbstractContextManager[Connection]:
        """A connection for queries on ``gpumatrix.store.tables``."""
        return self._database.reading()

    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction on ``gpumatrix.store.tables``."""
        return self._database.writing()

    @contextmanager
    def writing_to(self, run_id: int) -> Iterator[Connection]:
        """A transaction on one run. It is refused if another driver has taken the run from us."""
        c = tables.runs.c
        with self.writing() as connection:
            if run_id in self._driven:
                query = select(c.takeovers).where(c.id == run_id).with_for_update()
                if connection.scalar(query) != self._driven[run_id]:
                    raise StoreError(f"run {run_id} was resumed elsewhere, so this driver stops")
            yield connection

    @contextmanager
    def transaction(self, *, only_reading: bool = False) -> Iterator[Store]:
        """A store, for one thread, whose calls see one state, and all take effect or none."""
        with self.reading() if only_reading else self.writing() as connection:
            yield Store(self._database.within(connection))

    def compact(self) -> None:
        self._database.compact()

    def begin_run(self, run: Run) -> Run:
        """Store a new run, and return it with its id and its UUID."""
        run = replace(run, uuid=run.uuid or str(uuid.uuid4()))
        statement = tables.runs.insert().values(**rows.run_values(run), pruned=False, changes=0)
        with self.writing() as connection:
            run_id = connection.execute(statement.returning(tables.runs.c.id)).scalar_one()
        self._driven[run_id] = 0
        return replace(run, id=run_id)

    def take_over(self, seen: Run, run: Run) -> bool:
        """Replace ``seen`` by ``run`` and shut out its driver, unless it has had a heartbeat since.

        Of several callers that saw the same, one succeeds.
        """
        c = tables.runs.c
        statement = update(tables.runs).where(c.id == seen.id, c.heartbeat == seen.heartbeat)
        statement = statement.values(**rows.run_values(run), takeovers=c.takeovers + 1)
        with self.writing() as connection:
            takeovers = connection.scalar(statement.returning(c.takeovers))
        if takeovers is not None:
            self._driven[seen.id] = takeovers
        return takeovers is not None

    def update_run(self, run: Run) -> None:
        statement = update(tables.runs).where(tables.runs.c.id == run.id)
        values = {name: value for name, value in rows.run_values(run).items() if name != "uuid"}
        with self.writing_to(run.id) as connection:
            if not connection.execute(statement.values(values)).rowcount:
                raise self._no_run(run.id)

    def renew_heartbeat(self, run_id: int, now: float) -> None:
        statement = update(tables.runs).where(tables.runs.c.id == run_id).values(heartbeat=now)
        with self.writing_to(run_id) as connection:
            connection.execute(statement)

    def run(self, run_id: int) -> Run:
        """Raises ``UsageError`` if there is no such run."""
        found = self._runs([tables.runs.c.id == run_id], 1) if 0 < run_id <= _LARGEST_ID else []
        if not found:
            raise self._no_run(run_id)
        return found[0]

    def runs(
        self,
        *,
        kind: RunKind | Collection[RunKind] | None = None,
        profile: str | None = None,
        simulated: bool | None = None,
        partial: bool | None = None,
        commit: str | None = None,
        branch: str | None = None,
        dirty: bool | None = None,
        finished: bool | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        """Newest first. ``None`` is any, ``profile=""`` is none; finished runs have a verdict."""
        c = tables.runs.c
        equal = {"simulated": simulated, "partial": partial, "dirty": dirty}
        equal |= {"commit": safe(commit), "branch": safe(branch)}
        conditions = [c[name] == value for name, value in equal.items() if value is not None]
        if kind is not None:
            kinds = [kind] if isinstance(kind, str) else kind
            conditions.append(c.kind.in_([str(k) for k in kinds]))
        if profile is not None:
            conditions.append(c.profile == (safe(profile) or None))
        if finished is not None:
            conditions.append(c.verdict.is_not(None) if finished else c.verdict.is_(None))
        if before is not None:
            conditions.append(c.id < min(before, _LARGEST_ID))
        return self._runs(conditions, limit)

    def is_pruned(self, run_id: int) -> bool:
        """Whether the run has lost its single results; its counts and measurements stay."""
        c = tables.runs.c
        with self.reading() as connection:
            return bool(connection.scalar(select(c.pruned).where(c.id == run_id)))

    def record(self, run_id: int, results: Sequence[Result]) -> None:
        """A result replaces an earlier one with its key, attempts included."""
        if not results:
            return
        c = tables.runs.c
        lock = update(tables.runs).where(c.id == run_id).values(changes=c.changes + 1)
        with self.writing_to(run_id) as connection:
            run = connection.execute(lock.returning(c.simulated, c.pruned)).first()
            if run is None:
                raise self._no_run(run_id)
            if run.pruned:
                raise StoreError(f"store {self.location}: run {run_id} was pruned, and is closed")
            recording.record(connection, run_id, run.simulated, results)

    def results(
        self,
        run_id: int,
        *,
        suite: str | None = None,
        hardware: str | None = None,
        outcomes: Collection[Outcome] | None = None,
        test: str | None = None,
        fails_run: bool | None = None,
        with_attempts: bool = True,
        by_hardware: bool = False,
        limit: int | None = None,
        variant: str | None = None,
    ) -> Iterator[Result]:
        """Stream results in order of suite, then test and hardware, or hardware and test."""
        r, t = tables.results.c, tables.tests.c
        wanted = [
            (t.suite, suite),
            (t.variant, variant),
            (r.hardware, hardware),
            (t.name, test),
            (r.fails_run, fails_run),
        ]
        conditions = [column == safe(value) for column, value in wanted if value is not None]
        if suite is not None and test is not None:
            variants = self._variants(run_id) if variant is None else [variant]
            conditions.append(t.digest.in_([rows.test_digest(suite, test, v) for v in variants]))
        if outcomes is not None:
            conditions.append(r.outcome.in_([str(outcome) for outcome in outcomes]))
        with self.reading() as connection:
            yield from reader.stream(
                connection,
                run_id,
                conditions,
                with_attempts=with_attempts,
                by_hardware=by_hardware,
                limit=limit,
            )

    def counts(self, run_id: int) -> dict[tuple[str, str], Counter[Outcome]]:
        """Outcomes by suite and hardware, summed over variants."""
        counts: dict[tuple[str, str], Counter[Outcome]] = defaultdict(Counter)
        for target, outcomes in self.counts_by_target(run_id).items():
            counts[target.suite, target.hardware] += outcomes
        return dict(counts)

    def counts_by_target(self, run_id: int) -> dict[Target, Counter[Outcome]]:
        counts: dict[Target, Counter[Outcome]] = defaultdict(Counter)
        for row in self._rows(tables.tallies, run_id):
            counts[_target(row)][Outcome(row["outcome"])] += row["results"]
        return dict(counts)

    def failing(self, run_id: int) -> int:
        """How many results fail the run."""
        c = tables.tallies.c
        query = select(func.sum(c.results)).where(c.run_id == run_id, c.fails_run)
        with self.reading() as connection:
            return int(connection.scalar(query) or 0)

    def durations(
        self, suite: str, hardware: str, simulated: bool = False, variant: str = DEFAULT_VARIANT
    ) -> dict[str, float]:
        """How long each test took when it last ran on this hardware."""
        d, t = tables.durations.c, tables.tests.c
        query = (
            select(t.name, t.exact, d.seconds)
            .join_from(tables.durations, tables.tests, t.id == d.test_id)
            .where(d.simulated == simulated, d.hardware == safe(hardware), t.suite == safe(suite))
            .where(t.variant == safe(variant))
        )
        with self.reading() as connection:
            found = connection.execute(query)
            return {rows.test_name(name, exact): seconds for name, exact, seconds in found}

    def facts(self, run_id: int) -> list[Facts]:
        """The distinct versions of drivers and libraries that the run's tests saw."""
        with self.reading() as connection:
            return list(reader.facts_by_id(connection, run_id).values())

    def plan_targets(self, run_id: int, targets: Iterable[Target]) -> None:
        """Add targets to the plan, as yet to be collected."""
        new = [(run_id, *map(safe, target), 0, False) for target in targets]
        with self.writing_to(run_id) as connection:
            insert_rows(connection, tables.planned, new, "keep")

    def set_planned(
        self, run_id: int, suite: str, hardware: str, count: int, variant: str = DEFAULT_VARIANT
    ) -> None:
        """A target has been collected, and is to have so many results."""
        row = (run_id, safe(suite), safe(variant), safe(hardware), count, True)
        with self.writing_to(run_id) as connection:
            insert_rows(connection, tables.planned, [row], "replace")

    def plan(self, run_id: int) -> dict[Target, int | None]:
        """How many results each planned target is to have; None if it was never collected."""
        found = self._rows(tables.planned, run_id)
        return {_target(row): row["tests"] if row["collected"] else None for row in found}

    def planned(self, run_id: int) -> dict[tuple[str, str], int]:
        """The number of planned results by suite and hardware, summed over variants."""
        planned: Counter[tuple[str, str]] = Counter()
        for target, number in self.planned_by_target(run_id).items():
            planned[target.suite, target.hardware] += number
        return dict(planned)

    def planned_by_target(self, run_id: int) -> dict[Target, int]:
        return {target: n for target, n in self.plan(run_id).items() if n is not None}

    def add_devices(self, run_id: int, devices: Iterable[Device]) -> None:
        self._add(tables.devices, run_id, devices, "replace")

    def devices(self, run_id: int) -> list[Device]:
        found = [Device(**row) for row in self._rows(tables.devices, run_id)]
        return sorted(found, key=lambda device: (device.hardware, device.node, device.index))

    def add_incidents(self, run_id: int, incidents: Iterable[Incident]) -> None:
        self._add(tables.incidents, run_id, incidents)

    def clear_incidents(self, run_id: int, kinds: Iterable[IncidentKind]) -> None:
        c = tables.incidents.c
        statement = delete(tables.incidents).where(c.run_id == run_id)
        with self.writing_to(run_id) as connection:
            connection.execute(statement.where(c.kind.in_([str(kind) for kind in kinds])))

    def incidents(self, run_id: int) -> list[Incident]:
        return [
            Incident(IncidentKind(row.pop("kind")), effect=Verdict(row.pop("effect")), **row)
            for row in self._rows(tables.incidents, run_id)
        ]

    def add_findings(self, run_id: int, findings: Iterable[Finding]) -> None:
        self._add(tables.findings, run_id, findings)

    def findings(self, run_id: int) -> list[Finding]:
        found = self._rows(tables.findings, run_id)
        return [Finding(**row | {"kind": FindingKind(row["kind"])}) for row in found]

    def add_comparisons(self, run_id: int, comparisons: Iterable[Comparison]) -> None:
        self._add(tables.comparisons, run_id, comparisons)

    def comparisons(self, run_id: int) -> list[Comparison]:
        found = []
        for row in self._rows(tables.comparisons, run_id):
            flags = tuple(json.loads(row.pop("flags")))
            row.update({name: math.nan for name, value in row.items() if value is None})
            found.append(Comparison(verdict=Speed(row.pop("verdict")), flags=flags, **row))
        return found

    def _runs(self, conditions: Sequence[Any], limit: int | None) -> list[Run]:
        query = select(tables.runs).where(*conditions).order_by(tables.runs.c.id.desc())
        with self.reading() as connection:
            return [rows.to_run(row) for row in connection.execute(query.limit(limit))]

    def _variants(self, run_id: int) -> set[str]:
        return {target.variant for target in self.counts_by_target(run_id)}

    def _no_run(self, run_id: int) -> UsageError:
        hint = "`gpumatrix report --list` shows the runs"
        return UsageError(f"store {self.location}: there is no run {run_id}", hint)

    def _add(
        self, table: Table, run_id: int, records: Iterable[Any], on_conflict: OnConflict = "fail"
    ) -> None:
        def value(record: Any, name: str) -> Any:
            found = getattr(record, name)
            return rows.to_json(found) if isinstance(found, tuple | list) else safe(found)

        names = [column.name for column in rows.own_columns(table)]
        new = [(run_id, *(value(record, name) for name in names)) for record in records]
        if new:
            with self.writing_to(run_id) as connection:
                insert_rows(connection, table, new, on_conflict)

    def _rows(self, table: Table, run_id: int) -> list[dict[str, Any]]:
        with self.reading() as connection:
            found = connection.execute(rows.of_run(table), {"run": run_id})
            return [dict(row) for row in found.mappings().all()]


def _target(row: dict[str, Any]) -> Target:
    return Target(row["suite"], row["variant"], row["hardware"])
