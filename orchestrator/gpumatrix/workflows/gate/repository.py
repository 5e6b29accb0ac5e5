"""Reads a git repository and exports its commits. Nothing in the repository is written."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from gpumatrix.engine.git import GitError, git
from gpumatrix.errors import UsageError
from gpumatrix.model.bisections import Commit
from gpumatrix.text import printable

DEEPEN = "run `git fetch --unshallow`; in GitHub Actions, give actions/checkout `fetch-depth: 0`"
_LONGEST_TEXT = 200
_SUBMODULE_MODE = "160000"
_LINK_MODE = "120000"
_PLAIN_CHECKOUT = ("sparseCheckout=false", "splitIndex=false", "fsmonitor=false")


@dataclass(frozen=True, slots=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, folder: Path) -> Repository:
        try:
            return cls(Path(git(folder, "rev-parse", "--show-toplevel")).resolve())
        except GitError as error:
            raise UsageError(
                f"{folder} is not in a git repository that can be read: {error.message}",
                "this command compares commits; `gpumatrix run` needs no repository",
            ) from None

    def resolve(self, revision: str, option: str) -> str:
        """The commit that ``revision``, the value of ``option``, names."""
        if commit := self._ask(
            "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}"
        ):
            return commit
        if self._ask("rev-parse", "--verify", f"refs/remotes/origin/{revision}"):
            hint = f"did you mean origin/{revision}?"
        elif self.is_shallow():
            hint = f"this is a shallow clone: {DEEPEN}"
        elif not self._ask("rev-parse", "--verify", "HEAD"):
            hint = "this repository has no commit yet"
        else:
            hint = "name a branch, tag or commit that this clone has; `git fetch` may bring it"
        raise UsageError(f"{option}: unknown revision {revision!r}", hint)

    def merge_base(self, revision: str) -> str:
        other = self.resolve(revision, "--base")
        if base := self._ask("merge-base", other, self.resolve("HEAD", "the checkout")):
            return base
        if self.is_shallow():
            raise UsageError(
                f"--base: this shallow clone does not reach the merge base with {revision!r}",
                DEEPEN,
            )
        raise UsageError(f"--base: {revision!r} and HEAD have no commit in common")

    def between(self, good: str, bad: str) -> dict[str, list[str]]:
        """The commits that ``bad`` has and ``good`` lacks, with their parents, oldest first."""
        if self._ask("merge-base", good, bad) != good or good == bad:
            raise UsageError(
                f"--good {good[:10]} is not an earlier commit in the history of --bad {bad[:10]}",
                f"this is a shallow clone: {DEEPEN}" if self.is_shallow() else None,
            )
        listing = git(self.top, "rev-list", "--parents", "--topo-order", bad, f"^{good}", "--")
        rows = [line.split() for line in reversed(listing.splitlines())]
        return {commit: parents for commit, *parents in rows}

    def subject(self, commit: str) -> str:
        return git(self.top, "log", "-1", "--no-show-signature", "--format=%s", commit, "--")

    def describe(self, commit: str) -> Commit:
        """With its subject and its author as printable text of a bounded length."""
        shown = git(
            self.top, "log", "-1", "--no-show-signature", "--format=%s%x00%aN", commit, "--"
        )
        return Commit(commit, *(printable(part[:_LONGEST_TEXT]) for part in shown.split("\0", 1)))

    def ignores(self, path: Path) -> bool:
        return self._ask("check-ignore", "--", str(path)) is not None

    def changed_files(self, base: str) -> list[Path]:
        """What differs between ``base`` and the working tree, untracked files included."""
        # `git diff` against the working tree would rewrite the index; `git status` need not.
        committed = git(self.top, "diff-tree", "-r", "-z", "--name-only", base, "HEAD", "--")
        status = git(self.top, "status", "--porcelain", "-z", "--no-renames", "-uall")
        names = {*committed.split("\0"), *(entry[3:] for entry in status.split("\0"))}
        return [self.top / name for name in sorted(names) if name]

    def export(self, commit: str, folder: Path) -> None:
        """Make ``folder`` a checkout of ``commit``, with the submodules that are in use here.

        It is a repository of its own that borrows this one's objects, since builds often ask git
        for a version. Its files are written by this one, which has the filters and the remotes.
        """
        self._lend_history(commit, folder)
        settings = [word for each in _PLAIN_CHECKOUT for word in ("-c", f"core.{each}")]
        git(
            folder,
            *("--git-dir", git(self.top, "rev-parse", "--absolute-git-dir"), "--work-tree", "."),
            *(*settings, "-c", f"core.hooksPath={os.devnull}"),
            *("read-tree", "--reset", "-u", "--no-recurse-submodules", commit),
            variables={"GIT_INDEX_FILE": str(folder / ".git" / "index")},
        )
        for entry in git(self.top, "ls-tree", "-r", "-z", commit).split("\0"):
            details, _, path = entry.partition("\t")
            if entry.startswith(_SUBMODULE_MODE):
                self._export_submodule(path, details.split()[2], folder / path)
            elif entry.startswith(_LINK_MODE) and (folder / path).is_symlink():
                self._relink(path, folder)

    def _relink(self, path: str, folder: Path) -> None:
        """A link must not lead back to the checkout's files, nor lose one outside of it."""
        link = folder / path
        written = link.readlink()
        target = Path(os.path.normpath((self.top / path).parent / written))
        if target.is_relative_to(self.top):
            own = folder / target.relative_to(self.top)
            target = own if written.is_absolute() and own.exists() else written
        if target != written:
            link.unlink()
            link.symlink_to(target)

    def _lend_history(self, commit: str, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        hashes = git(self.top, "rev-parse", "--show-object-format")
        git(folder, "init", "--quiet", "--template=", f"--object-format={hashes}")
        ours, theirs = self._common_folder(), folder / ".git"
        (theirs / "objects/info/alternates").write_bytes(os.fsencode(ours / "objects") + b"\n")
        if (ours / "shallow").exists():
            shutil.copy(ours / "shallow", theirs)
        tags = git(
            self.top, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags"
        )
        if tags:
            git(folder, "update-ref", "--stdin", stdin=f"{tags}\n")
        git(folder, "update-ref", "--no-deref", "HEAD", commit)

    def _export_submodule(self, path: str, commit: str, folder: Path) -> None:
        # One that the change has removed still has its objects, under the name that it had.
        places = (self.top / path / ".git", self._common_folder() / "modules" / path / "HEAD")
        place = next((place.parent for place in places if place.exists()), None)
        if place is None:  # not initialised here, so the working tree does without it too
            return
        submodule = Repository(place)
        if submodule._ask("cat-file", "-t", commit) is None:
            raise GitError(
                f"the submodule {path} does not have the commit {commit[:10]}",
                f"fetch it with `git -C {place} fetch origin {commit}`",
            )
        submodule.export(commit, folder)

    def _common_folder(self) -> Path:
        return (self.top / git(self.top, "rev-parse", "--git-common-dir")).resolve()

    def is_shallow(self) -> bool:
        return self._ask("rev-parse", "--is-shallow-repository") == "true"

    def _ask(self, *arguments: str) -> str | None:
        try:
            return git(self.top, *arguments)
        except GitError:
            return None
