"""A run's own record, as it is first stored."""

from __future__ import annotations

import time

from gpumatrix import git
from gpumatrix.engine import resume
from gpumatrix.engine.lanes import Lanes
from gpumatrix.engine.plan import Plan
from gpumatrix.engine.request import Job, Request
from gpumatrix.matrix import Matrix
from gpumatrix.records import Run, RunKind


def new_run(request: Request, job: Job, plan: Plan, matrix: Matrix, lanes: Lanes) -> Run:
    now = time.time()
    checkout = git.Checkout(job.commit) if job.root else git.describe(request.root)
    narrowed = job.only is not None or job.suites is not None or job.hardware is not None
    reproduce = {name: _reproduce(request, matrix, name) for name in lanes.suites}
    return Run(
        kind=job.kind,
        profile=request.profile,
        partial=plan.partial or narrowed or job.kind is RunKind.PROBE,
        commit=checkout.commit,
        branch=checkout.branch,
        dirty=bool(checkout.changes),
        base_commit=job.base_commit,
        started=now,
        heartbeat=now,
        hardware=tuple(lanes.hardware),
        suites=tuple(lanes.suites),
        request={**resume.remember(request, checkout), "reproduce": reproduce},
        rules=tuple(rule.as_json() for rule in (job.matrix or matrix).rules),
    )


def _reproduce(request: Request, matrix: Matrix, suite: str) -> list[str]:
    given = {
        "--matrix": request.matrix,
        "--address": request.address,
        "--simulate": request.simulate,
        "--timeout": request.timeout and f"{request.timeout:g}",
        "--suite": suite if suite in matrix.suites else None,
    }
    return [part for flag, value in given.items() if value for part in (flag, str(value))]
