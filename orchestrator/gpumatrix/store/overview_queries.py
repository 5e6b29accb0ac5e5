"""Questions across runs, for metrics and pages. None reads the results of more than a few."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, func, or_, select

from gpumatrix.model import Outcome, Run, RunKind, Target, Track, Verdict
from gpumatrix.store import Store, rows, track_queries
from gpumatrix.store.run_queries import Tally
from gpumatrix.store.tables import findings, incidents, measurements, planned, runs, series, tallies


def tracks(store: Store) -> track_queries.Tracks:
    """The store's main branch, its tracks and their labels."""
    with store.reading() as connection:
        return track_queries.tracks(connection)


def latest(
    store: Store,
    among: ColumnElement[bool],
    limit: int = 1,
    *,
    finished: bool = False,
    verdict: Verdict | None = None,
    until: int | None = None,
) -> list[Run]:
    """Newest first. ``among`` is one of the conditions of ``track_queries``."""
    c = runs.c
    if finished:
        among &= c.verdict.is_not(None)
    if verdict:
        among &= c.verdict == str(verdict)
    wanted = latest_ids(store, among, limit, until)
    with store.reading() as connection:
        found = connection.execute(select(runs).where(c.id.in_(wanted)).order_by(c.id.desc()))
        return [rows.to_run(row) for row in found]


def latest_ids(
    store: Store, among: ColumnElement[bool], limit: int, until: int | None = None
) -> list[int]:
    """As ``latest``. Sorting ids alone keeps the wide columns of all other runs unread."""
    c = runs.c
    ids = select(c.id).where(among).order_by(c.id.desc()).limit(limit)
    with store.reading() as connection:
        return list(connection.scalars(ids if until is None else ids.where(c.id <= until)))


def following(store: Store, among: ColumnElement[bool], run_id: int, limit: int) -> int | None:
    """The id of the last of the next ``limit`` runs after this one, if there is any."""
    query = select(runs.c.id).where(among, runs.c.id > run_id).order_by(runs.c.id).limit(limit)
    with store.reading() as connection:
        return max(connection.scalars(query), default=None)


def oldest_first(store: Store, since: float = 0.0) -> Iterator[Run]:
    """Every run and gate that has a verdict."""
    c = runs.c
    query = select(runs).where(c.kind != str(RunKind.PROBE), c.verdict.is_not(None))
    query = query.where(c.started >= since).order_by(c.id).execution_options(yield_per=50)
    with store.reading() as connection:
        yield from map(rows.to_run, connection.execute(query))


def last_gates(store: Store, limit: int) -> list[Run]:
    """The last ones on real hardware that have a verdict, with only that and their times."""
    c = runs.c
    query = select(c.id, c.verdict, c.started, c.heartbeat, c.finished).order_by(c.id.desc())
    query = query.where(c.kind == str(RunKind.GATE), ~c.simulated, c.verdict.is_not(None))
    with store.reading() as connection:
        found = connection.execute(query.limit(limit)).mappings()
        return [Run(**{**row, "verdict": Verdict(row["verdict"])}) for row in found]


def running(store: Store, alive_since: float) -> list[Run]:
    c = runs.c
    alive = or_(c.heartbeat >= alive_since, c.started >= alive_since)
    query = select(runs).where(c.finished.is_(None), c.verdict.is_(None), alive)
    with store.reading() as connection:
        return [rows.to_run(row) for row in connection.execute(query)]


def changes(store: Store, run_id: int) -> tuple[int, bool]:
    """A value that differs once a run's results do."""
    query = select(runs.c.changes, runs.c.pruned).where(runs.c.id == run_id)
    with store.reading() as connection:
        number, pruned = connection.execute(query).one()
    return number, pruned


def speed_changes(store: Store, run: Run) -> set[str]:
    """A value that differs once the speed series of a run's profile and branch do."""
    s, track = series.c, Track.of(run)
    ours = s.profile == rows.safe(track.profile), s.branch == rows.safe(track.branch)
    with store.reading() as connection:
        return set(connection.scalars(select(s.state).where(*ours)))


def tallies_by_run(store: Store, run_ids: Sequence[int]) -> dict[int, list[Tally]]:
    found = defaultdict(list)
    with store.reading() as connection:
        for row in connection.execute(select(tallies).where(tallies.c.run_id.in_(run_ids))).all():
            found[row[0]].append(Tally.of(row))
    return found


def passing_against_rules(store: Store, run_ids: Sequence[int]) -> list[int]:
    """Those of the runs in which a test passed against a rule."""
    t = tallies.c
    query = select(t.run_id).where(t.run_id.in_(run_ids), t.outcome == str(Outcome.XPASSED))
    with store.reading() as connection:
        return list(connection.scalars(query.distinct()))


def plans_by_run(store: Store, run_ids: Sequence[int]) -> dict[int, dict[Target, int | None]]:
    """As ``Store.plan``."""
    found: dict[int, dict[Target, int | None]] = defaultdict(dict)
    with store.reading() as connection:
        query = select(planned).where(planned.c.run_id.in_(run_ids))
        for run_id, *target, number, collected in connection.execute(query):
            found[run_id][Target(*target)] = number if collected else None
    return found


class Trouble(NamedTuple):
    """A kind of incident that keeps a run from passing. None stands for any."""

    suite: str | None
    variant: str | None
    hardware: str | None
    kind: str
    effect: str


def troubles_by_run(store: Store, run_ids: Sequence[int]) -> dict[int, list[Trouble]]:
    i = incidents.c
    query = select(i.run_id, *(i[name] for name in Trouble._fields)).distinct()
    query = query.where(i.run_id.in_(run_ids), i.effect != str(Verdict.PASS)).order_by(i.kind)
    found = defaultdict(list)
    with store.reading() as connection:
        for run_id, *values in connection.execute(query):
            found[run_id].append(Trouble(*values))
    return found


def measuring(store: Store, run_ids: Sequence[int]) -> list[int]:
    """Those of the runs that measured anything, newest first."""
    m, c = measurements.c, runs.c
    measured = select(m.run_id).where(m.run_id == c.id, m.deciding).exists()
    query = select(c.id).where(c.id.in_(run_ids), measured).order_by(c.id.desc())
    with store.reading() as connection:
        return list(connection.scalars(query))


def findings_by_run(store: Store, run_ids: Sequence[int]) -> dict[int, Counter[str]]:
    f = findings.c
    query = select(f.run_id, f.kind, func.count()).where(f.run_id.in_(run_ids))
    found: dict[int, Counter[str]] = defaultdict(Counter)
    with store.reading() as connection:
        for run_id, kind, number in connection.execute(query.group_by(f.run_id, f.kind)):
            found[run_id][kind] = number
    return found


def last_fired(store: Store, rules: Sequence[str], run: Run) -> dict[str, tuple[int, float]]:
    """The id and start of the last run, up to this one, in which each rule was needed."""
    t, r = tallies.c, runs.c
    query = (
        select(r.id, r.started)
        .join_from(tallies, runs, r.id == t.run_id)
        .where(t.run_id <= run.id, t.outcome != str(Outcome.XPASSED), r.simulated == run.simulated)
        .order_by(t.run_id.desc())
        .limit(1)
    )
    with store.reading() as connection:
        found = {r: connection.execute(query.where(t.rule == rows.safe(r))).first() for r in rules}
    return {rule: (row.id, row.started) for rule, row in found.items() if row}
