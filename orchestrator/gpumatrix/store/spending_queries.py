"""What runs held their devices for, over many runs. Only ``reuse_saved`` reads single results."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, func, or_, select, update

from gpumatrix.model import RunKind
from gpumatrix.model.gpu_seconds import GpuSeconds
from gpumatrix.model.tracks import DEFAULT_PROFILE
from gpumatrix.store import Store
from gpumatrix.store.rows import safe, to_json
from gpumatrix.store.tables import devices, results, runs, tallies

_c = runs.c
_ENDED = func.coalesce(_c.finished, _c.heartbeat)
_PROFILE = func.coalesce(_c.profile, DEFAULT_PROFILE)
# A gate's own figures include those of its probes.
_COUNTED = _c.kind != str(RunKind.PROBE)


class Period(NamedTuple):
    """The runs and gates that ended at ``since`` or later, or were last heard of then."""

    since: float
    simulated: bool = False
    profile: str = ""  # any, if empty
    #: One that has not ended counts only if it has been silent from this time on.
    silent_from: float | None = None

    def by_time(self) -> ColumnElement[bool]:
        """An index answers this part."""
        unended = [_c.finished.is_(None), _c.heartbeat >= self.since]
        if self.silent_from is not None:
            unended.append(_c.heartbeat < self.silent_from)
        return or_(_c.finished >= self.since, and_(*unended))

    def condition(self) -> ColumnElement[bool]:
        named = [safe(self.profile) == _PROFILE] if self.profile else []
        return and_(self.by_time(), _COUNTED, _c.simulated == self.simulated, *named)


class Cost(NamedTuple):
    """The part of a ``Run`` that says what it held."""

    run_id: int
    kind: RunKind
    profile: str
    ended: float
    hardware: list[str]
    time_spent: Mapping[str, float]
    #: A ``GpuSeconds`` as JSON values. Making thousands of the real ones would take too long.
    gpu_seconds: Mapping[str, Any] | None


def costs(store: Store, period: Period) -> Iterator[Cost]:
    """In no order."""
    texts = _c.hardware, _c.time_spent, _c.gpu_seconds
    query = select(_c.id, _c.kind, _PROFILE, _ENDED, *texts).where(period.condition())
    with store.reading() as connection:
        found = connection.execute(query).all()
    for run_id, kind, profile, ended, *values in found:
        yield Cost(run_id, RunKind(kind), profile, ended, *(v and json.loads(v) for v in values))


def add_to_run(store: Store, run_id: int, spent: GpuSeconds) -> None:
    """For what was done on a run's behalf after it had ended."""
    this = _c.id == run_id
    with store.writing() as connection:
        text = connection.scalar(select(_c.gpu_seconds).where(this).with_for_update())
        if text:  # or the run would seem to have held nothing else
            total = asdict(GpuSeconds.from_json(json.loads(text)) + spent)
            connection.execute(update(runs).where(this).values(gpu_seconds=to_json(total)))


def version(store: Store, period: Period) -> set[tuple[int, float, str | None]]:
    """A value that differs once the period's runs do."""
    with store.reading() as connection:
        query = select(_c.id, _ENDED, _c.gpu_seconds).where(period.by_time())
        return {(run_id, ended, seconds) for run_id, ended, seconds in connection.execute(query)}


def last_ended(store: Store, simulated: bool) -> float | None:
    """When the last run or gate to begin ended, or was last heard of."""
    query = select(_ENDED).where(_COUNTED, _c.simulated == simulated)
    with store.reading() as connection:
        ended: float | None = connection.scalar(query.order_by(_c.id.desc()).limit(1))
    return ended


def profiles(store: Store, period: Period) -> list[str]:
    """Of the period's runs and gates, whatever profile it names."""
    query = select(_PROFILE).where(period._replace(profile="").condition())
    with store.reading() as connection:
        return sorted(set(connection.scalars(query)))


def test_seconds(store: Store, period: Period, kind: RunKind) -> Counter[tuple[str, str]]:
    """The sum of the tests' durations, by suite and variant. A gate has those of its head only."""
    t = tallies.c
    chosen = select(_c.id).where(period.condition(), _c.kind == str(kind))
    query = select(t.suite, t.variant, func.sum(t.seconds)).where(t.run_id.in_(chosen))
    with store.reading() as connection:
        found = connection.execute(query.group_by(t.suite, t.variant))
        return Counter({(suite, variant): seconds for suite, variant, seconds in found})


def reuse_saved(store: Store, run_id: int) -> float:
    """The GPU seconds that a run's reused results took in the runs that they come from.

    As everywhere, a worker that shared a device counts for its share.
    """
    r, source, d = results.c, results.alias("source"), devices.c
    same = source.c.run_id == r.reused, source.c.test_id == r.test_id
    query = (
        select(r.reused, r.hardware, func.sum(source.c.duration))
        .join_from(results, source, and_(*same, source.c.hardware == r.hardware))
        .where(r.run_id == run_id)
        .group_by(r.reused, r.hardware)
    )
    saved = 0.0
    with store.reading() as connection:
        for reused, hardware, seconds in connection.execute(query).all():
            workers = select(func.max(d.workers)).where(d.run_id == reused, d.hardware == hardware)
            saved += seconds / (connection.scalar(workers) or 1)
    return round(saved, 3)
