"""Keeps a job from counting twice in one store's history."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import replace

from gpumatrix.model import Incident, IncidentKind, Run, Track
from gpumatrix.model.fingerprint import listed
from gpumatrix.store import Store

_log = logging.getLogger(__name__)

_RUNS_SEARCHED = 2000
_FAILURES_READ = 1000


def jobs_of(run: Run) -> set[str]:
    """The UUIDs of the jobs that a run was merged from. Any other run is its own job."""
    return set(run.request.get("jobs") or [run.uuid])


def sharing_jobs(store: Store, run: Run) -> list[Run]:
    """The stored runs that hold any of the jobs of a merged run."""
    alike = store.runs(kind=run.kind, commit=run.commit, limit=_RUNS_SEARCHED)
    return [other for other in alike if jobs_of(other) & jobs_of(run)]


def merged_before(store: Store, run: Run) -> Run | None:
    """The latest whole run of its track that was merged from other, earlier jobs."""
    track = Track.of(run)
    alike = store.runs(
        kind=run.kind, profile=run.profile or "", partial=False, limit=_RUNS_SEARCHED
    )
    merged = (other for other in alike if "jobs" in other.request and Track.of(other) == track)
    others = (other for other in merged if not jobs_of(other) & jobs_of(run))
    return next((other for other in others if other.started < run.started), None)


def supersede(store: Store, run: Run, earlier: list[Run], vouched: bool) -> Run:
    """Of a new merged run and those that share its jobs, leave one in history, and return the new.

    That is the new one, unless it is partial, or has only some of an earlier one's jobs.
    """
    notes = []
    fuller = [other for other in earlier if jobs_of(other) > jobs_of(run) and not other.partial]
    if fuller:
        notes.append(f"this run stays out of history: run {fuller[0].id} has its jobs and more")
        run = replace(run, partial=True)
    for other in earlier:
        if vouched and not (run.partial or other.partial) and Track.of(other) == Track.of(run):
            _log.info("run %d takes the place of run %d in history", run.id, other.id)
            store.update_run(replace(other, partial=True))
            message = f"run {run.id} was merged from jobs of this run, and takes its place"
            store.add_incidents(other.id, [Incident(IncidentKind.NOTE, message)])
        if jobs_of(other) - jobs_of(run) and (tests := sorted({*_lost(store, other, run)})):
            notes.append(
                f"run {other.id} was merged from some of these jobs and from others, "
                f"and had failures that this run lacks: {listed(tests)}"
            )
    store.add_incidents(run.id, [Incident(IncidentKind.NOTE, note) for note in notes])
    return run


def _lost(store: Store, earlier: Run, run: Run) -> Iterator[str]:
    now = {result.key for result in store.results(run.id, fails_run=True, with_attempts=False)}
    then = store.results(earlier.id, fails_run=True, with_attempts=False, limit=_FAILURES_READ)
    return (result.test for result in then if result.key not in now)
