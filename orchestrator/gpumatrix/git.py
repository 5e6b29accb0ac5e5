"""What git knows of a checkout."""

from __future__ import annotations

import hashlib
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

from gpumatrix.errors import UsageError


class Checkout(NamedTuple):
    """All empty outside a repository."""

    commit: str | None = None
    branch: str | None = None
    changes: str = ""  # a hash of the uncommitted changes to tracked files, if there are any
    untracked_code: bool = False  # Python files that git neither tracks nor ignores


def git(root: Path, *arguments: str) -> str:
    """git's output. Takes no lock that the user's own git could run into."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error}") from None
    if done.returncode:
        raise UsageError(f"git {arguments[0]}: {done.stderr.strip()}")
    return done.stdout.removesuffix("\n")


def describe(root: Path) -> Checkout:
    try:
        commit, branch = git(root, "rev-parse", "HEAD", "--abbrev-ref", "HEAD").splitlines()
        diff = git(root, "diff-index", "--patch", "--no-ext-diff", "--full-index", "HEAD", "--")
        untracked = git(root, "ls-files", "--others", "--exclude-standard", "--", "*.py")
    except UsageError:
        return Checkout()
    if branch == "HEAD":  # CI systems check out a bare commit, and name its branch themselves
        names = ("GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME", "BUILDKITE_BRANCH")
        branch = next(filter(None, map(os.environ.get, names)), "")
    changes = hashlib.sha256(diff.encode()).hexdigest()[:16] if diff else ""
    return Checkout(commit, branch or None, changes, bool(untracked))
