"""The bisection of a stored run: at the end of ``run``, and by ``bisect --run``."""

from __future__ import annotations

import dataclasses
import logging
import math
import sys
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpumatrix.cli.bisect import budget_of
from gpumatrix.cli.publish import Outputs, publish
from gpumatrix.engine import Request, Session
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.model import Run, RunKind, Track
from gpumatrix.model.gpu_seconds import Step
from gpumatrix.report import files
from gpumatrix.report import history as history_report
from gpumatrix.store import Store, spending_queries
from gpumatrix.summary.wording import one_line
from gpumatrix.text import count, duration
from gpumatrix.workflows import history
from gpumatrix.workflows.bisect.bisector import Trial
from gpumatrix.workflows.bisect.nightly import Nightly
from gpumatrix.workflows.bisect.trials import Answer
from gpumatrix.workflows.gate.repository import Repository

_log = logging.getLogger(__name__)


def after_run(session: Session, run: Run, budget: float, outputs: Outputs) -> None:
    """The run is published already. Its files are written anew, and nothing is raised."""
    store, deadline = session.store, time.monotonic() + budget
    try:
        if why := _why_not(store, run):
            return print(f"nothing is bisected: {why}", file=sys.stderr)
        before = _searches(store, run)
        try:
            nightly = Nightly(store, Repository.around(session.request.root), run)
            _search(nightly, run, session, deadline)
        finally:
            if (after := _searches(store, run)) != before:
                session.restore_reports()
                # What went to a stream cannot be taken back, and must not be there twice.
                streams = (n for n, path in outputs.paths().items() if files.is_stream(path))
                left_out: dict[str, Any] = dict.fromkeys([*streams, "pushgateway"])
                publish(store, run.id, dataclasses.replace(outputs, **left_out), console=False)
                if history_report.text(after) != history_report.text(before):
                    print(f"\n{history_report.text(after)}")
    except KeyboardInterrupt:
        print(f"bisecting was interrupted; {_how_to_go_on(run)}", file=sys.stderr)
    except Exception as error:
        _log.info("bisecting has stopped", exc_info=True)
        cause = error if isinstance(error, GpumatrixError) else repr(error)
        print(f"warning: bisecting has stopped: {cause}\n{_how_to_go_on(run)}", file=sys.stderr)


def stored_run(request: Request, which: str, budget: float | None) -> history.Summary:
    """Bisect for the run that ``--run`` names, and print all that is known. It may need no pool."""
    with Store.open(request.store_location, create=False) as store:
        run = _find(store, which, request.profile)
        if why := _why_not(store, run):
            raise UsageError(f"--run: {why}")
        nightly = Nightly(store, Repository.around(request.root), run)
        if nightly.waiting:
            session = Session(_as_it_ran(request, run, nightly))
            budget = budget_of(session, budget)
            with session:
                _ = session.devices  # the budget begins once the pool is up
                deadline = time.monotonic() + (math.inf if budget is None else budget)
                _search(nightly, run, session, deadline)
        found = _searches(store, run)
    print(history_report.text(found, None) or f"Run {run.id} has nothing to bisect.")
    return found


def _find(store: Store, which: str, profile: str | None) -> Run:
    if which.isascii() and which.isdigit() and len(which) < 20:
        return store.run(int(which))
    if which != "last":
        raise UsageError(f"--run: {which[:80]!r} is neither a run's number nor `last`")
    for run in store.runs(kind=RunKind.RUN, profile=profile, partial=False, limit=1):
        return run
    of = f" of profile {profile!r}" if profile else ""
    raise UsageError(f"--run: store {store.location} has no whole run{of}")


def _why_not(store: Store, run: Run) -> str | None:
    if run.kind is not RunKind.RUN:
        return f"run {run.id} is a {run.kind}"
    if run.commit is None:
        return f"run {run.id} has no commit"
    if run.dirty:
        return f"run {run.id} had uncommitted changes or untracked Python files"
    if not run.counts_as_history:
        return f"run {run.id} is narrowed or unfinished, and so has no history"
    return f"run {run.id} was pruned" if store.is_pruned(run.id) else None


def _as_it_ran(request: Request, run: Run, nightly: Nightly) -> Request:
    """The pool is the caller's choice. What can change an outcome is the run's, unless given."""
    asked = run.request
    return dataclasses.replace(
        request,
        profile=run.profile,
        paths=tuple(asked.get("paths") or ()),
        suites=tuple(asked.get("suites") or ()) if asked.get("paths") else run.suites,
        variants=tuple(dict.fromkeys(one.variant for one in nightly.waiting)),
        matrix=request.matrix or (Path(asked["matrix"]) if asked.get("matrix") else None),
        autotune=asked.get("autotune", str(run.autotune)),
        timeout=request.timeout or asked.get("timeout"),
        collect_timeout=request.collect_timeout or asked.get("collect_timeout"),
    )


def _search(nightly: Nightly, run: Run, session: Session, deadline: float) -> None:
    def show(commit: str, answers: Sequence[Answer]) -> None:
        marks = Counter(one.mark if isinstance(one, Trial) else "not tried" for one in answers)
        tally = ", ".join(f"{number:,} {mark}" for mark, number in marks.items())
        subject = one_line(nightly.repository.describe(commit).subject, 60)
        print(f"  {commit[:10]} {subject}: {tally}", file=sys.stderr, flush=True)

    if not nightly.waiting:
        return
    print(f"\nBisecting {count(len(nightly.waiting), 'result')}", file=sys.stderr, flush=True)
    began = time.monotonic()
    session.gpu_seconds(restart=True)
    try:
        nightly.run_in(session, deadline, show)
    finally:
        spent = session.gpu_seconds()
        spent = dataclasses.replace(spent, steps={str(Step.BISECT): spent.held})
        spending_queries.add_to_run(session.store, run.id, spent)
    took = duration(time.monotonic() - began)
    print(f"  That took {took}, and {spent.held:,.0f} device seconds.", file=sys.stderr)


def _searches(store: Store, run: Run) -> history.Summary:
    """With nothing but the searches."""
    states = history.benchmark_states(store, Track.of(run)).values()
    opened = [one for one in states if one.since_run is not None and one.since_run <= run.id]
    blank = history.Summary(run.id, run.simulated)
    found = history.with_searches(store, run, dataclasses.replace(blank, regressions=opened))
    return dataclasses.replace(found, regressions=())


def _how_to_go_on(run: Run) -> str:
    return f"the next run goes on with it, and so does `gpumatrix bisect --run {run.id}`"
