"""What git knows of a checkout."""

from __future__ import annotations

import hashlib
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpumatrix.errors import GpumatrixError, UsageError

# Git sets these for its hooks, from which a gate may be run. They would outrank `-C`.
_LOCATION_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


class GitError(GpumatrixError):
    """A git command failed."""


class Checkout(NamedTuple):
    """All empty outside a repository."""

    commit: str | None = None
    changes: str = ""  # a hash of the uncommitted changes to tracked files, if there are any
    untracked_code: bool = False  # Python files that git neither tracks nor ignores
    problem: str | None = None  # why git cannot read a repository that is there


def git(
    root: Path, *arguments: str, variables: Mapping[str, str] | None = None, stdin: str = ""
) -> str:
    """git's output. Takes no lock that the user's own git could run into."""
    environ = {name: text for name, text in os.environ.items() if name not in _LOCATION_VARIABLES}
    if (root / "HEAD").is_file() and (root / "objects").is_dir():
        environ["GIT_WORK_TREE"] = "."  # a removed submodule's own working tree is gone
    try:
        done = subprocess.run(
            ["git", "-C", str(root), *arguments],
            input=os.fsencode(stdin),
            capture_output=True,
            env={**environ, "GIT_OPTIONAL_LOCKS": "0", **(variables or {})},
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise GitError(f"git: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def describe(root: Path) -> Checkout:
    try:
        commit = git(root, "rev-parse", "HEAD")
        diff = git(root, "diff-index", "--patch", "--no-ext-diff", "--full-index", "HEAD", "--")
        untracked = git(root, "ls-files", "--others", "--exclude-standard", "--", "*.py")
    except GpumatrixError:
        return Checkout(problem=_why_unreadable(root))
    changes = hashlib.sha256(os.fsencode(diff)).hexdigest()[:16] if diff else ""
    return Checkout(commit, changes, bool(untracked))


def _why_unreadable(root: Path) -> str | None:
    """Containers often lack git, or see the checkout as another user's, which git refuses."""
    if any(os.path.exists(folder / ".git") for folder in (root, *root.parents)):
        try:
            git(root, "rev-parse", "--git-dir")
        except GpumatrixError as error:
            return error.message
    return None
