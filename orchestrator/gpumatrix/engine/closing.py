"""Ends a stored run: why hardware stayed idle, the verdict, and the benchmarks' history."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from gpumatrix.analysis.verdict import Counts, decide, idle_hardware, unfinished
from gpumatrix.engine.sinks import StoreSink
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.model import DEFAULT_VARIANT, Incident, IncidentKind, Outcome, Run, Target, Verdict
from gpumatrix.text import count, first_line

if TYPE_CHECKING:
    from gpumatrix.store import Store

_REASONS_READ = 2000


def close_run(
    store: Store,
    sink: StoreSink,
    matrix: Matrix,
    must_have_tests: Collection[str],
    time_spent: Mapping[str, float],
    interrupted: bool,
    shared: Collection[Target] = (),
) -> Run:
    """Other shards run tests of the ``shared`` targets, so this run may have got none of them."""
    from gpumatrix.engine import series

    sink.note_edits(look=True)
    run = sink.run
    store.add_incidents(run.id, gaps_of(store, run, must_have_tests, interrupted, shared))
    verdict = verdict_of(store, run.id, store.failing(run.id), interrupted)
    spent = {use: seconds + run.time_spent.get(use, 0) for use, seconds in time_spent.items()}
    now = time.time()
    sink.update(
        verdict=verdict, finished=now, heartbeat=now, interrupted=interrupted, time_spent=spent
    )
    series.update(store, run.id, matrix.gate, matrix.accepted_slowdowns)
    return sink.run


def gaps_of(
    store: Store,
    run: Run,
    must_have_tests: Collection[str],
    interrupted: bool,
    shared: Collection[Target] = (),
) -> list[Incident]:
    """The hardware, suites and targets that checked too little, where nothing yet says why."""
    counts, incidents = store.counts_by_target(run.id), store.incidents(run.id)
    incomplete = [incident for incident in incidents if incident.effect is Verdict.INCOMPLETE]
    explained = {incident.hardware for incident in incomplete}
    explained |= {t.hardware for t, outcomes in counts.items() if outcomes.get(Outcome.NOT_RUN)}
    explained |= {target.hardware for target in shared} - {target.hardware for target in counts}
    idle = idle_hardware(run.hardware, counts)
    more = [_nothing_executed(store, run, name) for name in idle if name not in explained]
    if len(run.variants) > 1:
        more += _idle_variants(store, run, counts, {*idle, *explained}, shared)
    if len(idle) < len(run.hardware):
        heard = {t.suite for t in (*counts, *shared)} | {i.suite for i in incomplete}
        more += [_empty_suite(suite) for suite in must_have_tests if suite not in heard]
    if not (incomplete or more or interrupted or store.failing(run.id)):
        left = unfinished(store.plan(run.id), counts)
        more += [_unfinished(t) for t in left if not counts.get(t, Counter())[Outcome.NOT_RUN]]
    return more


def verdict_of(store: Store, run_id: int, failing: int, stopped: bool) -> Verdict:
    """What the stored plan, results and incidents amount to."""
    plan, counts = store.plan(run_id), store.counts_by_target(run_id)
    return decide(plan, counts, failing, store.incidents(run_id), stopped)


def abandon_run(sink: StoreSink, error: GpumatrixError) -> None:
    with contextlib.suppress(GpumatrixError):  # the store itself may be what failed
        sink.record([], [Incident(IncidentKind.STOPPED, error.message, Verdict.INCOMPLETE)])
        partial = sink.run.partial or isinstance(error, UsageError)
        sink.update(verdict=Verdict.INCOMPLETE, finished=time.time(), partial=partial)


def _idle_variants(
    store: Store, run: Run, counts: Counts, told: Collection[str | None], shared: Collection[Target]
) -> Iterator[Incident]:
    """A variant must not pass unseen beside one that ran. Only rules may skip all of it."""
    planned = {(t.variant, t.hardware) for t in store.plan(run.id) if t.hardware not in told}
    planned -= {(t.variant, t.hardware) for t in shared if t not in counts}
    for variant, hardware in sorted(planned):
        if idle_hardware([hardware], {t: n for t, n in counts.items() if t.variant == variant}):
            skipped = store.results(run.id, hardware=hardware, variant=variant, with_attempts=False)
            if not (skipped and all(result.rule for result in skipped)):
                yield _nothing_executed(store, run, hardware, variant)


def _nothing_executed(
    store: Store, run: Run, hardware: str, variant: str | None = None
) -> Incident:
    skipped = store.results(
        run.id, hardware=hardware, variant=variant, with_attempts=False, limit=_REASONS_READ
    )
    reasons = Counter(first_line(result.message) for result in skipped)
    cause = "no test was collected"
    if reasons:
        reason, number = reasons.most_common(1)[0]
        cause = f"every test was skipped ({count(number, 'test')}: {reason})"
    place = Target("", variant or DEFAULT_VARIANT, hardware).place
    kind, message = IncidentKind.NOTHING_EXECUTED, f"nothing was executed on {place}: {cause}"
    return Incident(kind, message, Verdict.INCOMPLETE, hardware, variant=variant)


def _empty_suite(suite: str) -> Incident:
    message = f"suite {suite} has no test on any hardware"
    return Incident(IncidentKind.NOTHING_EXECUTED, message, Verdict.INCOMPLETE, suite=suite)


def _unfinished(target: Target) -> Incident:
    message = f"{target} was planned, and did not finish"
    return Incident.on(target, IncidentKind.STOPPED, message, Verdict.INCOMPLETE)
