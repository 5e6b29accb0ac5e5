"""Keeps each benchmark's state in the store, so that readers never go through its points."""

from __future__ import annotations

import time
from collections.abc import Collection, Sequence

from gpumatrix.analysis.history import Series, SeriesKey, analyse
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Gate
from gpumatrix.matrix.hardware import words
from gpumatrix.matrix.patterns import matches
from gpumatrix.model import Facts, Run, RunKind
from gpumatrix.store import Store
from gpumatrix.store import history_queries as queries


def counts_as_history(run: Run) -> bool:
    whole = run.verdict is not None and not run.partial and not run.interrupted
    return run.kind is RunKind.RUN and whole


def update(store: Store, run_id: int, gate: Gate | None = None) -> None:
    """Judge anew the series that a finished run measured, by the thresholds of ``gate``."""
    run = store.run(run_id)
    if not counts_as_history(run):
        return
    gate = gate or Gate()
    with store.reading() as connection:
        measured = queries.measured_in(connection, run_id)
        if not measured:
            return
        reader = queries.PointReader(connection, run.simulated)
        accepted = queries.accepted_runs(connection, run.simulated)
        earlier = queries.stored_series(connection, run.simulated)
        states = {}
        for slot, key in measured.items():
            points = reader.points(slot)
            threshold = gate.threshold_for(key.test, points[-1].facts or Facts(key.hardware))
            was_open = slot in earlier and earlier[slot].regression is not None
            states[slot] = analyse(
                key, points, threshold, accepted_run=accepted.get(slot), was_open=was_open
            )
    with store.writing() as connection:
        queries.save_series(connection, run.simulated, states.items())


def series(
    store: Store,
    *,
    simulated: bool = False,
    suite: str | None = None,
    test: str | None = None,
    hardware: str | None = None,
) -> list[Series]:
    """The state of each benchmark on each hardware, as of the last ``update``."""
    with store.reading() as connection:
        return list(queries.stored_series(connection, simulated, suite, test, hardware).values())


def accept(
    store: Store,
    patterns: Sequence[str],
    *,
    hardware: Collection[str] = (),
    reason: str = "",
    simulated: bool = False,
) -> list[Series]:
    """Make the present speed the baseline of open regressions, and return them as they were."""
    places = {words(name) for name in hardware}
    with store.writing() as connection:
        known = queries.stored_series(connection, simulated)
        opened = {
            slot: one
            for slot, one in known.items()
            if one.regression and (not places or words(one.hardware) in places)
        }
        for pattern in patterns:
            if not any(_is_named(one, pattern) for one in opened.values()):
                where = f" on {', '.join(hardware)}" if hardware else ""
                raise UsageError(
                    f"no open regression{where} matches {pattern!r}; nothing was accepted",
                    "`gpumatrix history` lists them; '*' is the only wildcard",
                )
        chosen = {s: one for s, one in opened.items() if any(_is_named(one, p) for p in patterns)}
        as_of = [(slot, one.run_id) for slot, one in chosen.items()]
        queries.add_acceptances(connection, as_of, time.time(), reason)
        reader = queries.PointReader(connection, simulated)
        states = [
            (slot, analyse(_key(one), reader.points(slot), one.threshold, accepted_run=one.run_id))
            for slot, one in chosen.items()
        ]
        queries.save_series(connection, simulated, states)
    return list(chosen.values())


def _is_named(one: Series, pattern: str) -> bool:
    return matches(pattern, one.test) or pattern == one.label


def _key(one: Series) -> SeriesKey:
    return SeriesKey(one.suite, one.test, one.hardware, one.name)


def benchmark_states(store: Store, simulated: bool) -> dict[tuple[str, str, str, str], Series]:
    """What history makes of each benchmark now, by suite, test, hardware and name."""
    return {(s.suite, s.test, s.hardware, s.name): s for s in series(store, simulated=simulated)}
