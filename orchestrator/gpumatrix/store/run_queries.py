"""Questions about one run whose answers stay small however large the run is."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select

from gpumatrix.model import (
    BAD_OUTCOMES,
    DEFAULT_VARIANT,
    BenchmarkKey,
    Measurement,
    Outcome,
    Result,
    ResultKey,
    Target,
)
from gpumatrix.store import Store, rows
from gpumatrix.store import results as reader
from gpumatrix.store.tables import attempts, measurements, results, tallies, tests

_NAMED_TESTS = 5


class Tally(NamedTuple):
    suite: str
    hardware: str
    outcome: Outcome
    rule: str  # empty for none
    fails_run: bool
    results: int
    seconds: float
    variant: str = DEFAULT_VARIANT

    @classmethod
    def of(cls, row: Any) -> Tally:
        """From a whole row of ``tallies``."""
        _, suite, variant, hardware, outcome, rule, fails_run, number, seconds = row
        return cls(suite, hardware, Outcome(outcome), rule, fails_run, number, seconds, variant)

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)


class Measured(NamedTuple):
    suite: str
    test: str
    hardware: str
    measurement: Measurement
    variant: str = DEFAULT_VARIANT

    @property
    def key(self) -> BenchmarkKey:
        target = Target(self.suite, self.variant, self.hardware)
        return BenchmarkKey(ResultKey(target, self.test), self.measurement.name)


@dataclass(frozen=True)
class Group:
    """Results that have something in common."""

    key: str
    tests: int
    hardware: Counter[str]  # results on each
    outcomes: Counter[Outcome]
    suites: set[str]
    named: list[tuple[str, str]]  # suite and node id of the first few tests
    example: Result  # with its attempts


@dataclass(frozen=True)
class Groups:
    largest: list[Group]
    total: int


def tallies_of(store: Store, run_id: int) -> list[Tally]:
    query = select(tallies).where(tallies.c.run_id == run_id).order_by(*tallies.primary_key)
    with store.reading() as connection:
        found = connection.execute(query).all()
    return [Tally.of(row) for row in found]


#: What failures are grouped by.
CAUSE = func.coalesce(func.nullif(results.c.cause, ""), results.c.message)


def failures(store: Store, run_id: int, limit: int) -> Groups:
    return _groups(store, run_id, BAD_OUTCOMES, CAUSE, limit)


def stale_rules(store: Store, run_id: int, limit: int) -> Groups:
    """Passes under a rule that expects otherwise, by rule."""
    return _groups(store, run_id, [Outcome.XPASSED], results.c.rule, limit)


def by_message(store: Store, run_id: int, outcome: Outcome, limit: int) -> Groups:
    return _groups(store, run_id, [outcome], results.c.message, limit)


def _groups(
    store: Store, run_id: int, outcomes: Collection[Outcome], key: ColumnElement[Any], limit: int
) -> Groups:
    r = results.c
    chosen = [r.run_id == run_id, r.outcome.in_([str(o) for o in outcomes]), key.is_not(None)]
    keyed = select(key.label("key"), r.test_id).where(*chosen).subquery()
    query = (
        select(keyed.c.key, func.count(keyed.c.test_id.distinct()), func.count().over())
        .group_by(keyed.c.key)
        .order_by(func.count().desc(), func.min(keyed.c.test_id), keyed.c.key)
        .limit(limit)
    )
    with store.reading() as connection:
        top = connection.execute(query).all()
        if not top:
            return Groups([], 0)
        groups = {value: _Members() for value, _, _ in top}
        members = (
            select(key, r.test_id, r.hardware, r.outcome, tests.c.suite)
            .join_from(results, tests, tests.c.id == r.test_id)
            .where(*chosen, key.in_(list(groups)))
            .execution_options(yield_per=2000)
        )
        for value, *member in connection.execute(members):
            groups[value].add(*member)
        largest = [groups[value].close(connection, run_id, value, n) for value, n, _ in top]
    return Groups(largest, top[0][2])


class _Members:
    def __init__(self) -> None:
        self._kinds: Counter[tuple[str, str, str]] = Counter()
        self._first: dict[int, str] = {}  # the lowest test ids, each with one of its hardware

    def add(self, test_id: int, hardware: str, outcome: str, suite: str) -> None:
        self._kinds[hardware, outcome, suite] += 1
        first = self._first
        if len(first) < _NAMED_TESTS or test_id <= max(first):
            first[test_id] = min(hardware, first.get(test_id, hardware))
            if len(first) > _NAMED_TESTS:
                del first[max(first)]

    def close(self, connection: Connection, run_id: int, key: str, count: int) -> Group:
        hardware: Counter[str] = Counter()
        outcomes: Counter[Outcome] = Counter()
        for (name, outcome, _), number in self._kinds.items():
            hardware[name] += number
            outcomes[Outcome(outcome)] += number
        query = select(tests).where(tests.c.id.in_(list(self._first))).order_by(tests.c.id)
        named = [(t.suite, rows.test_name(t.name, t.exact)) for t in connection.execute(query)]
        test_id = min(self._first)
        one = [results.c.test_id == test_id, results.c.hardware == self._first[test_id]]
        (example,) = reader.stream(connection, run_id, one, with_attempts=True)
        suites = {suite for _, _, suite in self._kinds}
        return Group(key, count, hardware, outcomes, suites, named, example)


def labels(store: Store, run_id: int) -> Counter[tuple[str, str, str]]:
    """How many tests of a suite on a hardware recorded each "label" property."""
    a = attempts.c
    query = (
        select(tests.c.suite, a.hardware, a.properties, a.test_id)
        .join_from(attempts, tests, tests.c.id == a.test_id)
        .where(a.run_id == run_id, a.properties.like('%"label"%'), a.discounted.is_(None))
        .order_by(a.test_id, a.hardware)
        .execution_options(yield_per=2000)
    )
    found: Counter[tuple[str, str, str]] = Counter()
    previous = None
    with store.reading() as connection:
        for suite, hardware, properties, test_id in connection.execute(query):
            label = json.loads(properties).get("label")
            if label and (test_id, hardware) != previous:
                found[suite, hardware, str(label)] += 1
                previous = test_id, hardware
    return found


def measured(store: Store, run_id: int, limit: int | None = None) -> list[Measured]:
    """The measurements that count, in order of suite, test, name and hardware."""
    m, t = measurements.c, tests.c
    query = (
        select(measurements, t.suite, t.variant, t.name.label("test"), t.exact)
        .join_from(measurements, tests, t.id == m.test_id)
        .where(m.run_id == run_id, m.deciding)
        .order_by(t.suite, t.name, m.position, m.hardware)
        .limit(limit)
    )
    with store.reading() as connection:
        return [
            Measured(
                r.suite,
                rows.test_name(r.test, r.exact),
                r.hardware,
                rows.to_measurement(r),
                r.variant,
            )
            for r in connection.execute(query)
        ]


def count_measured(store: Store, run_id: int) -> int:
    m = measurements.c
    with store.reading() as connection:
        return connection.scalar(select(func.count()).where(m.run_id == run_id, m.deciding)) or 0
