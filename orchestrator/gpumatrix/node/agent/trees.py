"""A project's files: listed on the driver, and laid out again in a node's cache."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from gpumatrix.node.agent.leases import locked, open_lock, try_lock

IGNORE_FILE = ".gpumatrixignore"
_NEVER = frozenset(
    ".git .hg .svn .gpumatrix .benchmarks .hypothesis .mypy_cache .pytest_cache .ruff_cache "  # noqa: SIM905
    ".nox .tox __pycache__ node_modules".split()
)
_KEPT_TREES = 16
_KEPT_SECONDS = 7 * 24 * 3600


class Entry(NamedTuple):
    path: str
    content: str  # a file's hash, a link's target, or "" for a folder
    kind: str  # "file", "program", "link" or "folder"


def walk(
    root: Path,
    outputs: Collection[str] = (),
    skip: Callable[[str, os.DirEntry[str]], bool] | None = None,
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """All but caches, environments and what the ignore file names.

    What git ignores is included: tests need built extensions and generated files. ``skip``
    is asked about each path, and may leave out more.
    """
    ignored = ignore_patterns(root)
    folders = [""]
    while folders:
        folder = folders.pop()
        for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
            path = folder + entry.name
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name in _NEVER or path in outputs or ignored(path + "/" * is_folder):
                continue
            if skip and skip(path, entry):
                continue
            if is_folder:
                if is_environment(entry):
                    continue
                folders.append(path + "/")
            if is_folder or entry.is_file() or entry.is_symlink():
                yield path, entry


def is_environment(folder: os.DirEntry[str]) -> bool:
    return any(os.path.exists(f"{folder.path}/{mark}") for mark in ("pyvenv.cfg", "conda-meta"))


def digest_of(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


def ignore_patterns(root: Path) -> Callable[[str], bool]:
    """Whether the ignore file names a path. That of a folder ends in a slash."""
    if not (root / IGNORE_FILE).is_file():
        return lambda path: False
    import pathspec

    lines = (root / IGNORE_FILE).read_text("utf-8-sig", errors="replace").splitlines()
    return pathspec.GitIgnoreSpec.from_lines(lines).match_file


class TreeCache:
    """Trees by digest, built from files by hash, so that only what has changed travels."""

    def __init__(self, folder: Path) -> None:
        self._trees, self._files = folder / "trees", folder / "files"
        self._incoming: dict[str, str] = {}
        for part in (self._trees, self._files):
            part.mkdir(parents=True, exist_ok=True)

    def root(self, digest: str) -> Path:
        return self._trees / digest / "project"

    def missing(self, digest: str, entries: Sequence[Entry]) -> list[str]:
        """The hashes of the files to send. The tree is kept for as long as this process lives."""
        fd = open_lock(self._trees / f"{digest}.lock")
        fcntl.flock(fd, fcntl.LOCK_SH)
        os.utime(fd)
        if self.root(digest).exists():
            return []
        hashes = {entry.content for entry in entries if entry.kind in ("file", "program")}
        return sorted(name for name in hashes if not _touch(self._files / name))

    def add(self, parts: Mapping[str, tuple[bytes, bool]]) -> None:
        """For each hash, the next bytes of its file, and whether they are the last."""
        for name, (data, last) in parts.items():
            if name not in self._incoming:
                fd, self._incoming[name] = tempfile.mkstemp(dir=self._files)
                os.close(fd)
            with open(self._incoming[name], "ab") as file:
                file.write(data)
            if last:
                os.replace(self._incoming.pop(name), self._files / name)

    def build(self, digest: str, entries: Sequence[Entry]) -> None:
        with locked(self._trees / "build"):
            if self.root(digest).exists():
                return
            draft = self._trees / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            (draft / "project").mkdir(parents=True)
            for entry in entries:
                self._lay(entry, draft / "project" / entry.path)
            shutil.rmtree(self._trees / digest, ignore_errors=True)
            draft.rename(self._trees / digest)
            self._prune()

    def _lay(self, entry: Entry, path: Path) -> None:
        if entry.kind == "folder":
            path.mkdir()
        elif entry.kind == "link":
            path.symlink_to(entry.content)
        else:
            shutil.copyfile(self._files / entry.content, path)
            path.chmod(0o755 if entry.kind == "program" else 0o644)

    def _prune(self) -> None:
        locks = sorted(self._trees.glob("*.lock"), key=lambda path: path.stat().st_mtime)
        for lock in locks[:-_KEPT_TREES]:
            if (fd := try_lock(lock)) is not None:
                shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
                lock.unlink()
                os.close(fd)
        for file in self._files.iterdir():
            if file.exists() and file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()


def _touch(path: Path) -> bool:
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True
