"""Whether bundles belong together, and how far the merging checkout vouches for them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from gpumatrix.engine import branches, reproduce
from gpumatrix.engine.git import describe, git
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.model import Run, RunKind
from gpumatrix.model.fingerprint import listed
from gpumatrix.model.tracks import USUAL_MAIN_BRANCHES, is_branch_name
from gpumatrix.text import clean
from gpumatrix.workflows.merge.archive import Bundle
from gpumatrix.workflows.merge.manifest import Manifest

_is_commit = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}").fullmatch
# What the jobs of one run have in common.
_COMMON: dict[str, Callable[[Manifest], object]] = {
    "commands": lambda job: str(job.run.kind),
    "trees, by their commits": lambda job: job.run.commit,
    "trees, by their uncommitted changes": lambda job: job.asked.changes,
    "bases": lambda job: job.run.base_commit,
    "profiles": lambda job: job.run.profile,
    "matrices": lambda job: job.matrix[:12],
    "paths": lambda job: job.asked.paths,
    "pytest arguments": lambda job: job.asked.pytest_args,
    "autotuning policies": lambda job: str(job.run.autotune),
    "kinds of pool": lambda job: "simulated" if job.run.simulated else "real",
}


def check_alike(bundles: Sequence[Bundle]) -> None:
    """Raise ``UsageError`` unless these can be the jobs of one run."""
    first = bundles[0]
    for bundle in bundles:
        _check_sense(bundle)
        for what, value in _COMMON.items():
            if (ours := value(first.job)) != (theirs := value(bundle.job)):
                raise _unlike(first, bundle, f"{what}: {ours or 'none'} and {theirs or 'none'}")
        if differing := first.job.tree.items() ^ bundle.job.tree.items():
            raise _unlike(first, bundle, f"trees: {listed(sorted(dict(differing)))}")


def _unlike(one: Bundle, other: Bundle, how: str) -> UsageError:
    message = clean(f"bundles {one.path} and {other.path} are of different {how}", 1000)
    return UsageError(message, "merge only the jobs of one run; is a bundle left from another?")


def _check_sense(bundle: Bundle) -> None:
    run, parts = bundle.job.run, bundle.job.parts
    counts = [part.planned or 0 for part in parts]
    counts += [each.tests for part in parts for each in part.division or ()]
    checks = {
        "it is of neither a run nor a gate": run.kind in (RunKind.RUN, RunKind.GATE),
        "its job has no verdict": run.verdict is not None,
        "a commit is no commit": all(_is_commit(c) for c in (run.commit, run.base_commit) if c),
        "its branch is no branch": not run.branch or is_branch_name(run.branch),
        "its profile is no profile": ":" not in (run.profile or ""),
        "it sets an unknown variable": bundle.job.asked.switches.keys() <= reproduce.SWITCHES,
        "a shard is not I/N": all(part.shard.is_valid for part in parts),
        "a target is repeated": len({part.target for part in parts}) == len(parts),
        "a number of tests is out of range": all(0 <= n < 1 << 30 for n in counts),
    }
    for cause, holds in checks.items():
        if not holds:
            raise bundle.damaged(cause)


class Standing(NamedTuple):
    """Where a merged run belongs. A bundle's own word on that is never enough."""

    branch: str | None
    default_branch: str | None
    doubt: str | None  # why nothing vouches for the branch; such a run stays out of history
    believed: bool  # of the main branch, so that later runs may rely on what it has recorded


def standing_of(runs: Sequence[Run], root: Path, matrix: Matrix, asked: str | None) -> Standing:
    """``asked`` is ``--branch``. Without it, the checkout must be where the jobs say they were."""
    default = branches.default_branch(root)
    named = {run.branch for run in runs}
    branch = asked or min(named, key=str)
    doubt = None if asked else _doubt(named, runs[0].commit, root)
    main = matrix.main_branch or default
    on_main = branch in ([main] if main else [None, *USUAL_MAIN_BRANCHES])
    return Standing(branch, default, doubt, on_main and not doubt and runs[0].kind is RunKind.RUN)


def _doubt(named: set[str | None], commit: str | None, root: Path) -> str | None:
    if os.environ.get("GITHUB_EVENT_NAME") == "workflow_run":
        return "a workflow_run has the main branch checked out, whoever made the bundles"
    if named != {here := branches.current_branch(root)}:
        theirs = listed(sorted(name or "no branch" for name in named))
        return f"the jobs were on {theirs}, and this checkout is on {here or 'no branch'}"
    if commit is None:
        return "the jobs name no commit" if describe(root).commit else None
    try:
        git(root, "merge-base", "--is-ancestor", commit, "HEAD")
    except GpumatrixError:
        return f"this checkout does not hold the jobs' commit {commit[:12]}"
    return None


def top_of(root: Path) -> Path:
    """The top of the merging checkout. A merge needs none."""
    try:
        return Path(git(root, "rev-parse", "--show-toplevel"))
    except GpumatrixError:
        return root
