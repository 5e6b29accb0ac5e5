"""What the web pages ask: a page of a run's tests, one test's past, and a run's timeline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, case, cast, func, not_, or_, select

from gpumatrix.model import (
    BAD_OUTCOMES,
    Measurement,
    Outcome,
    Result,
    ResultKey,
    Run,
    Target,
    Track,
)
from gpumatrix.store import Store, rows, track_queries
from gpumatrix.store.rows import chunks, safe
from gpumatrix.store.run_queries import CAUSE
from gpumatrix.store.tables import TEST_COLUMNS, attempts, measurements, results, runs, tests
from gpumatrix.text import by_number

_BAD = [str(outcome) for outcome in BAD_OUTCOMES]
_DOUBTFUL = [str(outcome) for outcome in (Outcome.XPASSED, Outcome.NOT_RUN, Outcome.FLAKY)]
_NEW, _NOTED = -2, -1  # ranks before those of outcomes


@dataclass(frozen=True)
class Filter:
    """Which results a page lists: those that match every field. An empty field matches all."""

    q: str = ""  # words, each in the test's id or its message
    suite: str = ""
    hardware: str = ""
    outcome: str = ""  # or "failing"
    rule: str = ""
    cause: str = ""
    variant: str = ""
    new: str = ""  # anything asks for the new failures, which only the caller knows

    def on_tests(self) -> list[ColumnElement[bool]]:
        equal = [(tests.c.suite, self.suite), (tests.c.variant, self.variant)]
        return [column == safe(value) for column, value in equal if value]

    def on_results(self) -> list[ColumnElement[bool]]:
        """With ``q``, they read the result's row of ``tests`` too."""
        r, t = results.c, tests.c
        equal = [(r.hardware, self.hardware), (r.rule, self.rule)]
        found = [column == safe(value) for column, value in equal if value]
        if self.cause:
            found += [r.outcome.in_(_BAD), safe(self.cause) == CAUSE]
        if self.outcome:
            found.append(
                r.fails_run if self.outcome == "failing" else r.outcome == safe(self.outcome)
            )
        for word in self.q.split()[:8]:
            places = (c.icontains(safe(word), autoescape=True) for c in (t.name, r.message))
            found.append(or_(*places))
        return found


class Row(NamedTuple):
    """A test in one variant, with its result on each hardware."""

    suite: str
    variant: str
    test: str
    results: dict[str, Result]  # by hardware, without attempts


def tests_of(
    store: Store,
    run_id: int,
    wanted: Filter,
    offset: int,
    limit: int,
    new: Iterable[ResultKey] = (),
    noted: Iterable[ResultKey] = (),
) -> tuple[list[Row], int]:
    """A page of the tests that have a matching result, and how many there are.

    The ``new`` failures come first, then the ``noted`` tests, and then the others, worst first.
    """
    r, t = results.c, tests.c
    rank = case((r.fails_run, 0), (r.outcome.in_(_DOUBTFUL), 1), (r.rule.is_not(None), 2), else_=3)
    ranked = (
        select(r.test_id, (rank if wanted.hardware else func.min(rank)).label("rank"))
        .select_from(results.join(tests, t.id == r.test_id) if wanted.q.split() else results)
        .where(r.run_id == run_id, *wanted.on_results())
        .group_by(*([] if wanted.hardware else [r.test_id]))  # one hardware has one result a test
        .subquery()
    )
    query = select(ranked, t.suite, t.name, t.variant).join(tests, t.id == ranked.c.test_id)
    ahead = {
        (target.suite, safe(test), target.variant): place
        for place, keys in ((_NOTED, noted), (_NEW, new))
        for target, test in keys
        if wanted.hardware in ("", target.hardware)
    }
    found: dict[int, dict[str, Result]] = defaultdict(dict)
    with store.reading() as connection:
        listed = connection.execute(query.where(*wanted.on_tests())).all()
        total = len(listed)
        if total > offset + limit:
            # Most tests have passed, and their names need no sorting for a page of failures.
            last = sorted(row[1] for row in listed)[offset + limit - 1]
            names = {name for _, name, _ in ahead}
            listed = [row for row in listed if row[1] <= last or row[3] in names]
        # No order that both databases have puts 64 before 128.
        matching = sorted(
            (ahead.get((suite, name, variant), place), suite, by_number(name), variant, test_id)
            for test_id, place, suite, name, variant in listed
        )
        ids = [one[-1] for one in matching if one[0] == _NEW or not wanted.new]
        page = ids[offset : offset + limit]
        whole = select(results, *TEST_COLUMNS).join(tests, t.id == r.test_id)
        for chunk in chunks(page):
            of_page = whole.where(r.run_id == run_id, r.test_id.in_(chunk))
            for row in connection.execute(of_page).all():
                found[row[1]][row[2]] = rows.to_result(row)
    firsts = [(next(iter(found[test_id].values())), found[test_id]) for test_id in page]
    shown = [Row(one.suite, one.variant, one.test, each) for one, each in firsts]
    return shown, len(ids) if wanted.new else total


def test_ids(store: Store, suite: str, test: str, variants: Iterable[str]) -> dict[str, int]:
    """A test's id in each of these variants in which any run has had it."""
    digests = [rows.test_digest(suite, test, variant) for variant in variants]
    query = select(tests.c.variant, tests.c.id).where(tests.c.digest.in_(digests))
    with store.reading() as connection:
        return {row.variant: row.id for row in connection.execute(query)}


def past_results(
    store: Store, ids: Collection[int], run_ids: Sequence[int]
) -> dict[int, dict[Target, Result]]:
    """One test's results by run and target. ``ids`` are from ``test_ids``."""
    r, t = results.c, tests.c
    query = select(results, *TEST_COLUMNS).join(tests, t.id == r.test_id)
    found: dict[int, dict[Target, Result]] = defaultdict(dict)
    with store.reading() as connection:
        query = query.where(r.run_id.in_(run_ids), r.test_id.in_(ids))
        for row in connection.execute(query).all():
            result = rows.to_result(row)
            found[row[0]][result.target] = result
    return found


class Timing(NamedTuple):
    """One run's point in a benchmark's trend. Its measurement lacks the samples."""

    run_id: int
    started: float
    commit: str | None
    partial: bool
    measurement: Measurement


def timings(
    store: Store, test: int, name: str, track: Track, shown: Run, limit: int
) -> dict[str, list[Timing]]:
    """A benchmark's latest points in one variant, by hardware, oldest first.

    They are those of the track's runs, and that of the run ``shown``. A point that is not
    in the track's history is marked as partial.
    """
    m, r = measurements.c, runs.c
    narrow = not_(track_queries.in_history(track)).label("narrow")
    query = (
        select(measurements, r.started, r.commit, narrow)
        .join(runs, r.id == m.run_id)
        .where(m.test_id == test, m.name == safe(name), m.deciding)
        .where(or_(track_queries.on_track(track), r.id == shown.id))
        .order_by(m.run_id.desc())
        .limit(limit)
    )
    found = {}
    with store.reading() as connection:
        kinds = select(m.hardware).where(m.test_id == test).distinct().order_by(m.hardware)
        for hardware in connection.scalars(kinds).all():
            latest = connection.execute(query.where(m.hardware == hardware)).all()
            found[hardware] = [
                Timing(p[0], p[-3], p[-2], p[-1], rows.to_measurement(p, with_samples=False))
                for p in reversed(latest)
            ]
    return {hardware: points for hardware, points in found.items() if points}


def measurement_names(store: Store, run_id: int, ids: Collection[int]) -> list[str]:
    """What a test measured in a run, in any variant. ``ids`` are from ``test_ids``."""
    m = measurements.c
    query = select(m.name).where(m.run_id == run_id, m.test_id.in_(ids), m.deciding)
    with store.reading() as connection:
        return list(dict.fromkeys(connection.scalars(query.order_by(m.position))))


class Span(NamedTuple):
    """Attempts on one device that began at about the same time."""

    device: str
    start: float
    end: float
    seconds: float
    attempts: int  # 0 for one that has not ended
    bad: int
    retries: int
    suite: str
    variant: str
    test: str  # one of them, and a bad one if there is one


def spans(store: Store, run_id: int, origin: float, grain: float | None) -> list[Span]:
    """Each attempt, or the sums for every ``grain`` seconds."""
    a, t = attempts.c, tests.c
    end: Any = a.started + a.duration
    r = results.c
    same = (r.run_id == a.run_id, r.test_id == a.test_id, r.hardware == a.hardware)
    expected = select(r.outcome).where(*same).scalar_subquery() == str(Outcome.XFAILED)
    bad = case((a.outcome.not_in(_BAD), 0), (expected, 0), else_=1)
    figures = [func.min(a.started), func.max(end), func.sum(a.duration), func.count()]
    figures += [func.sum(bad), func.sum(case((a.number > 0, 1), else_=0))]
    example = func.coalesce(func.min(case((bad == 1, a.test_id))), func.min(a.test_id))
    keys = [cast((a.started - origin) / grain, Integer)] if grain else [a.test_id, a.number]
    grouped = (
        select(a.device, *(f.label(f"f{i}") for i, f in enumerate(figures)), example.label("one"))
        .where(a.run_id == run_id, a.device.is_not(None), a.started > 0)
        .group_by(a.device, *keys)
        .subquery()
    )
    query = select(grouped, t.suite, t.variant, t.name, t.exact).join(tests, t.id == grouped.c.one)
    with store.reading() as connection:
        found = connection.execute(query.order_by(grouped.c.f0)).all()
    return [Span._make((*row[:7], *row[8:10], rows.test_name(*row[10:]))) for row in found]
