"""Keeps what a bisection by hand has found, if a track is looking for just that."""

from __future__ import annotations

import dataclasses

from gpumatrix.model import RunKind, Track
from gpumatrix.model.bisections import Status
from gpumatrix.store import Store, bisections
from gpumatrix.workflows.bisect.bisection import Sought
from gpumatrix.workflows.bisect.cases import cases_of
from gpumatrix.workflows.bisect.ranges import NoRange, range_between
from gpumatrix.workflows.gate.repository import Repository

_RECENT_RUNS = 20


def keep(store: Store, repository: Repository, sought: Sought, commit: str) -> list[int]:
    """For the last run of each recent track that shows the symptom, if its range has the commit.

    Returns those runs.
    """
    recent = store.runs(kind=RunKind.RUN, simulated=sought.simulated, limit=_RECENT_RUNS)
    latest = {Track.of(run): run for run in reversed(recent) if run.counts_as_history}
    kept = []
    for track, run in latest.items():
        for search in (case.search for case in cases_of(store, run)):
            if search.commit or (search.key, search.kind, search.cause, search.name) != sought[:4]:
                continue
            commits = range_between(repository, search.good, search.bad)
            if not isinstance(commits, NoRange) and commit in commits:
                named = (repository.describe(commit),)
                state = dataclasses.replace(
                    search, status=Status.FOUND, note="", remaining=1, suspects=named
                )
                with store.writing() as connection:
                    bisections.save(connection, track, [state])
                kept.append(run.id)
    return kept
