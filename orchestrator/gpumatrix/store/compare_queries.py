"""Two runs against each other. The database does the matching, so the answers stay small."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Select, and_, case, func, null, or_, select, true

from gpumatrix.analysis.run_differences import Ending, TimePair, Transition
from gpumatrix.model import BenchmarkKey, Outcome, ResultKey, Target
from gpumatrix.store import Store, rows
from gpumatrix.store.tables import TEST_COLUMNS, measurements, results, tests
from gpumatrix.text import by_number

_A, _B = results.alias("a"), results.alias("b")
_SAME_CAUSE = case((and_(_A.c.fails_run, _B.c.fails_run, _A.c.cause != _B.c.cause), 0), else_=1)


@dataclass(frozen=True)
class Sides:
    """The ids of two runs, and which of their results to look at."""

    a: int
    b: int
    #: A's one hardware and B's, where the two are to be matched although their names differ.
    across: tuple[str, str] | None = None
    q: str = ""  # words, each in the test's id

    def match(self, own: Any, other: Any, run_id: int) -> ColumnElement[bool]:
        """The condition for the row of ``other`` in that run which answers one of ``own``."""
        hardware = self.across[run_id == self.b] if self.across else own.c.hardware
        return and_(
            other.c.run_id == run_id, other.c.test_id == own.c.test_id, other.c.hardware == hardware
        )

    def searched(self, table: Any) -> ColumnElement[bool]:
        words = [tests.c.name.icontains(rows.safe(w), autoescape=True) for w in self.q.split()[:8]]
        return (
            select(tests).where(tests.c.id == table.c.test_id, *words).exists() if words else true()
        )


class Extent(NamedTuple):
    """How many results made a transition, and between which test ids they lie."""

    transition: Transition
    results: int
    first: int
    last: int


class Shifted(NamedTuple):
    """One result that made a transition. ``key`` and ``message`` are B's, or else A's."""

    key: ResultKey
    transition: Transition
    message: str


def _of_b(sides: Sides, *columns: Any) -> Select[Any]:
    """B's results that A lacks, that differ, or that fail. ``_transition`` reads the first five."""
    a, b = _A.c, _B.c
    query = select(a.outcome, a.fails_run, b.outcome, b.fails_run, _SAME_CAUSE.label("c"), *columns)
    query = query.select_from(_B.outerjoin(_A, sides.match(_B, _A, sides.a)))
    notable = or_(a.outcome.is_(None), a.outcome != b.outcome, a.fails_run, b.fails_run)
    return query.where(b.run_id == sides.b, notable, sides.searched(_B))


def _only_in_a(sides: Sides, *columns: Any) -> Select[Any]:
    query = select(_A.c.outcome, _A.c.fails_run, null(), null(), true(), *columns).select_from(_A)
    kept = select(_B.c.run_id).where(sides.match(_A, _B, sides.b)).exists()
    return query.where(_A.c.run_id == sides.a, ~kept, sides.searched(_A))


def _transition(row: Any) -> Transition:
    a, b = (Ending(Outcome(row[n]), row[n + 1]) if row[n] else None for n in (0, 2))
    return Transition(a, b, bool(row[4]))


def transitions(store: Store, sides: Sides) -> list[Extent]:
    """All but those of results that neither fail nor differ. It reads each run once."""
    a, b = _A.c, _B.c
    of_b = _of_b(sides, func.count(), func.min(b.test_id), func.max(b.test_id))
    of_a = _only_in_a(sides, func.count(), func.min(a.test_id), func.max(a.test_id))
    queries = (
        of_b.group_by(a.outcome, a.fails_run, b.outcome, b.fails_run, "c"),
        of_a.group_by(a.outcome, a.fails_run),
    )
    with store.reading() as connection:
        found = [row for query in queries for row in connection.execute(query)]
    return [Extent._make([_transition(row), *row[5:]]) for row in found]


def shifted(store: Store, sides: Sides, extents: Collection[Extent], limit: int) -> list[Shifted]:
    """Up to ``limit`` of the results that made these transitions, the failing ones first."""
    found: list[Shifted] = []
    with store.reading() as connection:
        for transition, number, first, last in sorted(extents, key=_pressing):
            if len(found) == limit:
                break
            own, make = (_B, _of_b) if transition.b else (_A, _only_in_a)
            told = func.coalesce(func.nullif(own.c.message, ""), _A.c.message, "")
            short = func.substr(told, 1, 1000).label("told")
            query = make(sides, own.c.hardware, short, *TEST_COLUMNS)
            query = query.join(tests, tests.c.id == own.c.test_id)
            query = query.where(own.c.test_id.between(first, last), _is(_A, transition.a))
            if transition.b:
                query = query.where(
                    _is(_B, transition.b), _SAME_CAUSE.in_([int(transition.same_cause)])
                )
            query = query.order_by(own.c.test_id, own.c.hardware)
            for row in connection.execute(query.limit(min(number, limit - len(found)))):
                target = Target(row.suite, row.variant, row.hardware)
                key = ResultKey(target, rows.test_name(row.name, row.exact))
                found.append(Shifted(key, transition, row.told))
    return sorted(found, key=lambda one: (_pressing(one)[0], by_number(one.key.test)))


def _pressing(one: Extent | Shifted) -> tuple[bool, str]:
    return not any(side and side.fails_run for side in one.transition[:2]), str(one.transition)


def _is(table: Any, ending: Ending | None) -> ColumnElement[bool]:
    if ending is None:
        return and_(table.c.outcome.is_(None))
    return and_(table.c.outcome == str(ending.outcome), table.c.fails_run == ending.fails_run)


def time_pairs(store: Store, sides: Sides, limit: int) -> tuple[list[TimePair], int]:
    """Up to ``limit`` benchmarks that both runs timed, the most changed first; and how many."""
    a, b = measurements.alias("a"), measurements.alias("b")
    both = b.join(a, and_(sides.match(b, a, sides.a), a.c.name == b.c.name, a.c.deciding))
    chosen = b.c.run_id == sides.b, b.c.deciding, sides.searched(b)
    ratio = b.c.seconds / a.c.seconds
    sizes = (
        select(b.c.test_id, b.c.hardware, b.c.name, a.c.seconds.label("a"), b.c.seconds.label("b"))
        .add_columns(a.c.flags.label("a_flags"), b.c.flags, a.c.timer != b.c.timer)
        .add_columns(or_(a.c.flops != b.c.flops, a.c.bytes != b.c.bytes))
        .select_from(both)
        .where(*chosen)
        .order_by(case((ratio > 1, ratio), else_=1 / ratio).desc(), b.c.test_id, b.c.hardware)
        .limit(limit)
        .subquery()
    )
    query = select(sizes, *TEST_COLUMNS).join(tests, tests.c.id == sizes.c.test_id)
    pairs = []
    with store.reading() as connection:
        for row in connection.execute(query):
            _, hardware, name, before, after, *flags, timer, work, suite, variant, test, exact = row
            doubts = sorted({flag for text in flags if text != "[]" for flag in json.loads(text)})
            doubts += ["other timer"] * bool(timer) + ["other work"] * bool(work)
            key = ResultKey(Target(suite, variant, hardware), rows.test_name(test, exact))
            pairs.append(TimePair(BenchmarkKey(key, name), before, after, tuple(doubts)))
        counted = select(func.count()).select_from(both).where(*chosen)
        return pairs, len(pairs) if len(pairs) < limit else connection.scalar(counted) or 0
