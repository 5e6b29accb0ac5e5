"""A run's own record, as it is first stored."""

from __future__ import annotations

import time
from collections.abc import Iterator

from gpumatrix.engine import branches, git, reproduce, resume
from gpumatrix.engine.autotuning import policy_of
from gpumatrix.engine.plan import Plan
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.targets import Targets
from gpumatrix.matrix import Matrix
from gpumatrix.model import Incident, IncidentKind, Run, RunKind

# Options that ask for a file which no single process could write.
_WITHOUT_EFFECT = {
    "--junitxml": "use gpumatrix's --junit",
    "--junit-xml": "use gpumatrix's --junit",
    "--cov": "coverage is off",
}


def new_run(request: Request, job: Job, plan: Plan, matrix: Matrix, targets: Targets) -> Run:
    """What the user should know about it is added to the incidents of ``targets``."""
    now = time.time()
    checkout = git.Checkout(job.commit) if job.root else git.describe(request.root)
    targets.incidents += [Incident(IncidentKind.NOTE, note) for note in _notes(request, checkout)]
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


def _notes(request: Request, checkout: git.Checkout) -> Iterator[str]:
    if checkout.problem:
        yield f"this run is stored without its commit: {checkout.problem}"
    for option in dict.fromkeys(word.partition("=")[0] for word in request.pytest_args):
        if option in _WITHOUT_EFFECT:
            yield f"pytest's {option} has no effect here: {_WITHOUT_EFFECT[option]}"
