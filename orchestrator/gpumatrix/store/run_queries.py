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
    Facts,
    Measurement,
    Outcome,
    Result,
    ResultKey,
    Target,
)
from gpumatrix.store import Store, rows
from gpumatrix.store import results as reader
from gpumatrix.store.tables import TEST_COLUMNS, attempts, measurements, results, tallies, tests
from gpumatrix.text import by_number

_NAMED_TESTS = 5


class SuiteTest(NamedTuple):
    """A test as a reader counts it: once, in however many variants and on whatever hardware."""

    suite: str
    test: str


class Tally(NamedTuple):
    """The sums over a target's results with one outcome under one rule. They outlast pruning."""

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
        outcome = rows.OUTCOMES[outcome]
        return cls(suite, hardware, outcome, rule, fails_run, number, seconds, variant)

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)


class Measured(NamedTuple):
    """A measurement, and the result that it belongs to."""

    suite: str
    test: str
    hardware: str
    measurement: Measurement
    variant: str = DEFAULT_VARIANT

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)

    @property
    def key(self) -> BenchmarkKey:
        return BenchmarkKey(ResultKey(self.target, self.test), self.measurement.name)


@dataclass(frozen=True)
class Group:
    """Results that have ``key`` in common: a cause, a rule or a message."""

    key: str
    tests: int  # each ``SuiteTest`` once
    targets: Counter[Target]  # results on each
    outcomes: Counter[Outcome]
    named: list[SuiteTest]  # the first few
    example: Result  # with its attempts


@dataclass(frozen=True)
class Groups:
    """The groups with the most results, largest first, and how many groups there are in all."""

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
    joined = results.join(tests, tests.c.id == r.test_id)
    test = (tests.c.suite + "\n" + func.coalesce(tests.c.exact, tests.c.name)).label("test")
    keyed = select(key.label("key"), r.test_id, test).select_from(joined).where(*chosen).subquery()
    query = (
        select(keyed.c.key, func.count(keyed.c.test.distinct()), func.count().over())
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
            select(key, r.test_id, r.hardware, r.outcome, *TEST_COLUMNS)
            .select_from(joined)
            .where(*chosen, key.in_(list(groups)))
            .execution_options(yield_per=2000)
        )
        for value, test_id, hardware, outcome, suite, variant, *name in connection.execute(members):
            member = ResultKey(Target(suite, variant, hardware), rows.test_name(*name))
            groups[value].add(test_id, member, Outcome(outcome))
        largest = [groups[value].close(connection, run_id, value, n) for value, n, _ in top]
    return Groups(largest, top[0][2])


class _Members:
    def __init__(self) -> None:
        self._targets: Counter[Target] = Counter()
        self._outcomes: Counter[Outcome] = Counter()
        # The tests with the lowest ids, each with the id and hardware of one of its results.
        self._first: dict[SuiteTest, tuple[int, str]] = {}

    def add(self, test_id: int, key: ResultKey, outcome: Outcome) -> None:
        self._targets[key.target] += 1
        self._outcomes[outcome] += 1
        first, test = self._first, SuiteTest(key.target.suite, key.test)
        row = test_id, key.target.hardware
        first[test] = min(row, first.get(test, row))
        if len(first) > _NAMED_TESTS:
            del first[max(first, key=first.__getitem__)]

    def close(self, connection: Connection, run_id: int, key: str, count: int) -> Group:
        named = sorted(self._first, key=lambda one: (one.suite, by_number(one.test)))
        test_id, hardware = self._first[named[0]]
        one = [results.c.test_id == test_id, results.c.hardware == hardware]
        (example,) = reader.stream(connection, run_id, one, with_attempts=True)
        return Group(key, count, self._targets, self._outcomes, named, example)


def labels(store: Store, run_id: int) -> Counter[tuple[Target, str]]:
    """How many tests of each target recorded each "label" property."""
    a = attempts.c
    query = (
        select(tests.c.suite, tests.c.variant, a.hardware, a.properties, a.test_id)
        .join_from(attempts, tests, tests.c.id == a.test_id)
        .where(a.run_id == run_id, a.properties.like('%"label"%'), a.discounted.is_(None))
        .order_by(a.test_id, a.hardware)
        .execution_options(yield_per=2000)
    )
    found: Counter[tuple[Target, str]] = Counter()
    previous = None
    with store.reading() as connection:
        for suite, variant, hardware, properties, test_id in connection.execute(query):
            label = json.loads(properties).get("label")
            if label and (test_id, hardware) != previous:
                found[Target(suite, variant, hardware), str(label)] += 1
                previous = test_id, hardware
    return found


def in_several_suites(store: Store, run_id: int) -> set[str]:
    """The tests that have results in more than one of the run's suites."""
    t = tests.c
    query = (
        select(t.name, t.exact)
        .where(t.id.in_(select(results.c.test_id).where(results.c.run_id == run_id)))
        .group_by(t.name, t.exact)
        .having(func.min(t.suite) != func.max(t.suite))
    )
    with store.reading() as connection:
        return {rows.test_name(*row) for row in connection.execute(query)}


def measured(store: Store, run_id: int, limit: int | None = None) -> list[Measured]:
    """The measurements that count, in order of suite, test, name, hardware and variant."""
    m, t = measurements.c, tests.c
    query = (
        select(measurements, t.suite, t.variant, t.name.label("test"), t.exact)
        .join_from(measurements, tests, t.id == m.test_id)
        .where(m.run_id == run_id, m.deciding)
        .order_by(t.suite, t.name, m.position, m.hardware, t.variant)
        .limit(limit)
    )
    with store.reading() as connection:
        found = [
            Measured(
                r.suite,
                rows.test_name(r.test, r.exact),
                r.hardware,
                rows.to_measurement(r),
                r.variant,
            )
            for r in connection.execute(query)
        ]
    return sorted(found, key=lambda one: (one.suite, by_number(one.test)))


def count_measured(store: Store, run_id: int) -> int:
    m = measurements.c
    with store.reading() as connection:
        return connection.scalar(select(func.count()).where(m.run_id == run_id, m.deciding)) or 0


def facts_by_variant(store: Store, run_id: int) -> list[tuple[str, Facts]]:
    """Each variant, with each set of versions that its tests saw."""
    query = (
        select(tests.c.variant, attempts.c.facts_id)
        .distinct()
        .join(tests, tests.c.id == attempts.c.test_id)
        .where(attempts.c.run_id == run_id)
    )
    with store.reading() as connection:
        known, pairs = reader.facts_by_id(connection, run_id), connection.execute(query)
        return [(variant, known[facts]) for variant, facts in pairs if facts in known]
