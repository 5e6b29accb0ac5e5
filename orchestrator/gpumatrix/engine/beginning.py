"""A run's own record, as it is first stored."""

from __future__ import annotations

import time

from gpumatrix.engine import branches, git, reproduce, resume
from gpumatrix.engine.autotuning import policy_of
from gpumatrix.engine.plan import Plan
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.targets import Targets
from gpumatrix.matrix import Matrix
from gpumatrix.model import Incident, IncidentKind, Run, RunKind


def new_run(request: Request, job: Job, plan: Plan, matrix: Matrix, targets: Targets) -> Run:
    """What the user should know about it is added to the incidents of ``targets``."""
    now = time.time()
    checkout = git.Checkout(job.commit) if job.root else git.describe(request.root)
    if checkout.problem:
        note = f"this run is stored without its commit: {checkout.problem}"
        targets.incidents.append(Incident(IncidentKind.NOTE, note))
    narrowed = job.only is not None or job.suites is not None or job.hardware is not None
    suites = [suite for name in targets.suites if (suite := plan.suites.get(name))]
    branch = None if job.root else request.branch or branches.current_branch(request.root)
    run = Run(
        kind=job.kind,
        profile=request.profile,
        partial=plan.partial or narrowed or job.kind is RunKind.PROBE,
        commit=checkout.commit,
        branch=branch,
        main_branch=matrix.main_branch,
        default_branch=None if job.root else branches.default_branch(request.root),
        dirty=bool(checkout.changes) or checkout.untracked_code,
        base_commit=job.base_commit,
        started=now,
        heartbeat=now,
        hardware=tuple(targets.hardware),
        suites=tuple(targets.suites),
        variants=tuple(targets.variants),
        autotune=policy_of(request),
        request={
            **resume.remember(request, checkout),
            **reproduce.remember(request, matrix, suites),
        },
        rules=tuple(rule.as_json() for rule in (job.matrix or matrix).rules),
    )
    if run.kind is RunKind.RUN and run.profile and run.dirty and not run.partial:
        # Nobody watches a nightly, so one whose build writes into the checkout must say so.
        cause = "uncommitted changes" if checkout.changes else "untracked Python files"
        note = f"this run stays out of history: the checkout has {cause} (see `git status`)"
        targets.incidents.append(Incident(IncidentKind.NOTE, note))
    return run
