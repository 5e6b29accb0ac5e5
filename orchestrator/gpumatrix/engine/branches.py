"""Which branch a checkout is on, and which branch git takes for the main one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from gpumatrix.engine.git import describe, git
from gpumatrix.errors import GpumatrixError
from gpumatrix.model.tracks import USUAL_MAIN_BRANCHES

# CI systems check out a bare commit, and name its branch themselves.
_BRANCH_VARIABLES = (
    "GITHUB_HEAD_REF",
    "GITHUB_REF_NAME",
    "CI_COMMIT_REF_NAME",  # GitLab
    "BUILDKITE_BRANCH",
    "CIRCLE_BRANCH",
    "BUILD_SOURCEBRANCH",  # Azure Pipelines
    "BRANCH_NAME",  # Jenkins, in a multibranch pipeline
    "GIT_BRANCH",  # Jenkins otherwise, as "origin/main"
)
# The commit that such a branch was at. A job that a comment starts is of the main branch, and then
# checks out a pull request.
_COMMIT_VARIABLES = {"GITHUB_REF_NAME": "GITHUB_SHA", "CI_COMMIT_REF_NAME": "CI_COMMIT_SHA"}
# They are set for a pull request, and name the branch that it is to be merged into.
_TARGET_VARIABLES = (
    "GITHUB_BASE_REF",
    "CI_MERGE_REQUEST_TARGET_BRANCH_NAME",
    "BUILDKITE_PULL_REQUEST_BASE_BRANCH",
)


def current_branch(root: Path, environ: Mapping[str, str] = os.environ) -> str | None:
    """Git's branch, or else the one that the CI system names; None if neither has one."""
    try:
        name = git(root, "symbolic-ref", "--quiet", "HEAD").removeprefix("refs/heads/")
    except GpumatrixError:  # detached, or outside git
        variable = next(filter(environ.get, _BRANCH_VARIABLES), "")
        name = environ.get(variable, "").removeprefix("refs/heads/").removeprefix("origin/")
        commit = environ.get(_COMMIT_VARIABLES.get(variable, ""))
        if commit and describe(root).commit not in (None, commit):
            return f"detached/{name}"
    if name and name in map(environ.get, _TARGET_VARIABLES):
        return f"pull-request/{name}"  # a fork's "main" is not the project's
    return name or None


def default_branch(root: Path) -> str | None:
    """The remote's HEAD, or else "main" or "master" if the repository has it."""
    usual = {
        f"refs/{place}/{name}": name
        for name in USUAL_MAIN_BRANCHES
        for place in ("heads", "remotes/origin")
    }
    try:
        listed = git(
            root, "for-each-ref", "--format=%(refname) %(symref)", "refs/remotes/*/HEAD", *usual
        )
    except GpumatrixError:
        return None
    refs = dict(line.split(" ") for line in listed.split("\n") if line)
    for head in ("refs/remotes/origin/HEAD", *refs):
        if head.endswith("/HEAD") and refs.get(head):
            return refs[head].removeprefix(head.removesuffix("HEAD"))
    return next((name for ref, name in usual.items() if ref in refs), None)
