"""Keeps each benchmark's state in the store, so that readers never go through its points."""

from __future__ import annotations

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import replace

from gpumatrix.analysis.accepted_steps import AcceptedStep
from gpumatrix.analysis.history import Series
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Gate
from gpumatrix.matrix.hardware import words
from gpumatrix.matrix.patterns import matches
from gpumatrix.matrix.slowdowns import AcceptedSlowdown, added_bound, bounds_for
from gpumatrix.model import BenchmarkKey, Facts, Track
from gpumatrix.store import Store, series_queries, track_queries

_log = logging.getLogger(__name__)


def update(
    store: Store,
    run_id: int,
    gate: Gate | None = None,
    slowdowns: Sequence[AcceptedSlowdown] | None = None,
) -> None:
    """Judge anew the series that a finished run measured, by the thresholds of ``gate``.

    ``slowdowns`` are those of the run's own matrix, or None if that is not at hand. What they add
    to those of a series' previous point is accepted at this one.
    """
    run = store.run(run_id)
    if not run.counts_as_history:
        _log.debug("run %d stays out of history", run_id)
        return
    gate, track = gate or Gate(), Track.of(run)
    with store.reading() as connection:
        measured = series_queries.measured_in(connection, run_id)
        if not measured:
            return
        reader = series_queries.TrackSeries(connection, track)
        earlier = series_queries.stored(connection, track)
        states = {}
        for slot, key in measured.items():
            points = reader.points(slot)
            facts = points[-1].facts or Facts(slot.hardware)
            facts = facts.on(key.result.target)
            old = earlier.get(slot)
            was_open = old is not None and old.regression is not None
            bounds, steps = (old.bounds, old.accepted) if old else ((), ())
            if slowdowns is not None and run_id == points[-1].run_id:
                before, bounds = bounds, bounds_for(slowdowns, key, facts)
                if old and (added := added_bound(before, bounds)):
                    steps = (*steps, AcceptedStep(run_id, *added))
            threshold = gate.threshold_for(key.result.test, facts)
            state = reader.judge(slot, key, points, threshold, was_open, steps)
            states[slot] = replace(state, bounds=bounds)
    with store.writing() as connection:
        series_queries.save(connection, track, states.items())
    _log.info("run %d adds a point to %d series of %s", run_id, len(states), track)


def series(
    store: Store,
    *,
    simulated: bool = False,
    profile: str | None = None,
    branch: str | None = None,
    suite: str | None = None,
    test: str | None = None,
    hardware: str | None = None,
) -> list[Series]:
    """The state of each benchmark, as of the last ``update``.

    They are those of every profile on the main branch, unless a profile or a branch is named.
    """
    with store.reading() as connection:
        return [
            one
            for track in track_queries.tracks(connection).choose(simulated, profile, branch)
            for one in series_queries.stored(connection, track, suite, test, hardware).values()
        ]


def benchmark_states(store: Store, track: Track) -> dict[BenchmarkKey, Series]:
    """What a track's history makes of each benchmark now."""
    with store.reading() as connection:
        return {one.key: one for one in series_queries.stored(connection, track).values()}


def accept(
    store: Store,
    patterns: Sequence[str],
    *,
    hardware: Collection[str] = (),
    reason: str = "",
    simulated: bool = False,
    profile: str | None = None,
    branch: str | None = None,
) -> list[Series]:
    """Make the confirmed speed the baseline of open regressions, and return them as they were.

    The tracks are chosen as in ``series``. If a pattern matches none, nothing is accepted.
    """
    places = {words(name) for name in hardware}
    with store.writing() as connection:
        opened = {
            track: {
                slot: one
                for slot, one in series_queries.stored(connection, track).items()
                if one.regression and (not places or words(one.hardware) in places)
            }
            for track in track_queries.tracks(connection).choose(simulated, profile, branch)
        }
        everywhere = [one for states in opened.values() for one in states.values()]
        for pattern in patterns:
            if not any(_is_named(one, [pattern]) for one in everywhere):
                where = f" on {', '.join(hardware)}" if hardware else ""
                raise UsageError(
                    f"no open regression{where} matches {pattern!r}; nothing was accepted",
                    "`gpumatrix history` lists them; '*' is the only wildcard",
                )
        for track, states in opened.items():
            chosen = [(slot, one) for slot, one in states.items() if _is_named(one, patterns)]
            as_of = [(slot, one.run_id) for slot, one in chosen]
            series_queries.add_acceptances(connection, track, as_of, time.time(), reason)
            series_queries.judge_again(connection, track, chosen, keep_open=False)
    return [one for one in everywhere if _is_named(one, patterns)]


def _is_named(one: Series, patterns: Sequence[str]) -> bool:
    return any(matches(pattern, one.test) or pattern == one.label for pattern in patterns)
