"""The files of a tree at one moment: those that git tracks, those it ignores, and the rest."""

from __future__ import annotations

import contextlib
import fnmatch
import hashlib
import itertools
import os
import re
import stat
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpumatrix.engine.git import git
from gpumatrix.errors import GpumatrixError
from gpumatrix.model import Fingerprint
from gpumatrix.node.agent.trees import IGNORE_FILE, digest_of, ignore_patterns, walk

_NO_INPUT = """
    *.log *.log.[0-9]* *.pyc *.swp *.swo *~ .#* .nfs* .DS_Store nohup.out core.[0-9]* logs
    .coverage .coverage.* coverage.xml htmlcov .cache .idea .vscode .ipynb_checkpoints
    .triton torchinductor_* torch_compile_debug
"""
_is_no_input = re.compile("|".join(map(fnmatch.translate, _NO_INPUT.split()))).match
is_code = re.compile(
    r"\.(py|pyx|pyd|so(\.\d+)*|c|cc|cpp|cu|cuh|h|hpp|hip|ptx|cubin|hsaco|sh|ini|toml|cfg)$"
    r"|(^|/)hardware_matrix\.yaml$"
).search
_MOST_FILES = 250_000
_MOST_IN_A_FOLDER = 200
_LARGEST_READ = {True: 32 << 20, False: 1 << 20}  # for code, and for data
_SUBMODULE_MODE = "160000"
_COMMIT, _TRACKED = "the commit", "tracked files"
_TOO_MANY = f"over {_MOST_FILES:,} files, which is too many to compare: name data in {IGNORE_FILE}"
#: The entries of a tree's fingerprint that are no paths.
NOT_FILES = frozenset({_COMMIT, _TRACKED, _TOO_MANY})

Stamp = tuple[int, int, int]  # size, mtime and ctime in nanoseconds; all 0 for an absent file


class File(NamedTuple):
    """A file, or all the data files of a large folder, whose path then ends in a slash."""

    content: str  # equal for equal content; empty for an absent file
    stamp: Stamp
    tracked: bool = False
    ignored: bool = False
    code: bool = False


@dataclass(frozen=True)
class Snapshot:
    """Paths are relative to ``root``. Tracked files include the rest of its repository.

    Git's index stands in for the content of unchanged tracked files. Large untracked files, and
    folders with many, go by size and time of change, so that taking a snapshot reads little.
    """

    root: Path
    commit: str
    files: dict[str, File]
    whole: bool  # False if the tree has too many files to look at

    @classmethod
    def take(cls, root: Path, outputs: Collection[str] = ()) -> Snapshot:
        """``outputs`` are files and folders that gpumatrix itself writes."""
        left_out = ignore_patterns(root)
        tracked = {
            path: file
            for path, file in _tracked(root, "", ":/")
            if path not in outputs and not left_out(path)
        }
        others, whole = _untracked(root, outputs, tracked)
        return cls(root, _ask(root, "rev-parse", "HEAD"), others | tracked, whole)

    def fingerprint(self) -> Fingerprint:
        """With the parts ``tree`` and ``ignored``. One that is not whole equals no other."""
        tracked = sorted((path, f.content) for path, f in self.files.items() if f.tracked)
        tree = {_COMMIT: self.commit, _TRACKED: digest_of(tracked)}
        ignored: dict[str, str] = {}
        for path, file in self.files.items():
            if not file.tracked:
                (ignored if file.ignored else tree)[path] = file.content[:24]
        if not self.whole:
            ignored[_TOO_MANY] = uuid.uuid4().hex
        return Fingerprint(tree, ignored)


def stamp_of(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return (0, 0, 0)
    return (status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def content_of(path: Path, like: File) -> str:
    """What a file holds now, in the form of ``like.content``: as a rule, git's id for it."""
    try:
        status = path.stat()
        large = not like.tracked and status.st_size > _LARGEST_READ[like.code]
        if large:
            return digest_of((status.st_size, status.st_mtime_ns))
        if not stat.S_ISREG(status.st_mode) or (like.tracked and path.is_symlink()):
            return _blob_hash(len(target := os.readlink(bytes(path))), like, target).hexdigest()
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: _blob_hash(status.st_size, like)).hexdigest()
    except OSError:
        return ""


def _blob_hash(size: int, like: File, data: bytes = b"") -> hashlib._Hash:
    return hashlib.new("sha256" if len(like.content) == 64 else "sha1", b"blob %d\0" % size + data)


def _ask(root: Path, *arguments: str) -> str:
    """Outside a repository, and without git, every file is untracked."""
    try:
        return git(root, *arguments)
    except GpumatrixError:
        return ""


def _tracked(root: Path, prefix: str, pathspec: str) -> Iterator[tuple[str, File]]:
    listing = _ask(root, "ls-files", "-z", "--stage", "-v", "--", pathspec)
    rows = [line.split("\t", 1) for line in listing.split("\0") if line]
    stamps = [stamp_of(f"{root}/{path}") for _, path in rows]  # first, so that no edit slips by
    modified = set(rows and _ask(root, "ls-files", "-z", "--modified", "--", pathspec).split("\0"))
    for (details, path), stamp in zip(rows, stamps, strict=True):
        tag, mode, blob, _ = details.split()
        file = File(blob, stamp, tracked=True)
        if mode == _SUBMODULE_MODE:
            if (root / path / ".git").exists():
                yield from _tracked(root / path, f"{prefix}{path}/", ".")
        elif tag != "H" or path in modified:  # git does not look at files with other tags
            yield prefix + path, file._replace(content=content_of(root / path, file))
        else:
            yield prefix + path, file


def _untracked(
    root: Path, outputs: Collection[str], tracked: Collection[str]
) -> tuple[dict[str, File], bool]:
    options = ("-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = set(_ask(root, "ls-files", *options).split("\0"))
    with_tracked = {above for path in tracked for above in _folders_above(path)}

    def skip(path: str, entry: os.DirEntry[str]) -> bool:
        if entry.is_dir(follow_symlinks=False) and not os.access(entry, os.R_OK | os.X_OK):
            return True
        return bool(_is_no_input(entry.name)) and f"{path}/" not in with_tracked

    places: dict[str, tuple[str, bool]] = {}  # for each folder: its group, and if it is ignored
    groups: dict[str, list[tuple[str, Stamp, bool]]] = defaultdict(list)
    single: list[tuple[str, Stamp, bool]] = []
    found = (pair for pair in walk(root, outputs, skip) if pair[0] not in tracked)
    for path, entry in itertools.islice(found, _MOST_FILES):
        if entry.is_dir(follow_symlinks=False):
            continue
        folder = path[: path.rfind("/") + 1]
        if folder not in places:
            above = _folders_above(path)
            group = next((name for name in above if name not in with_tracked), folder)
            places[folder] = (group or "./", not ignored.isdisjoint(above))
        group, is_ignored = places[folder]
        member = (path, stamp_of(entry.path), is_ignored or path in ignored)
        (single if is_code(path) else groups[group]).append(member)
    files = {}
    for group, members in groups.items():
        if len(members) <= _MOST_IN_A_FOLDER:
            single += members
            continue
        content = digest_of([(path, stamp[:2]) for path, stamp, _ in members])
        latest = max(stamp_of(root / group)[2], *(stamp[2] for _, stamp, _ in members))
        files[group] = File(content, (0, 0, latest), ignored=all(m[2] for m in members))
    for path, stamp, is_ignored in single:
        file = File("", stamp, ignored=is_ignored, code=bool(is_code(path)))
        files[path] = file._replace(content=content_of(root / path, file))
    return files, next(found, None) is None


def _folders_above(path: str) -> list[str]:
    """For a/b/c, these are a/ and a/b/."""
    return list(itertools.accumulate(f"{name}/" for name in path.split("/")[:-1]))


def own_output(root: Path) -> Iterator[str]:
    """The files in the tree to which this process's output is redirected."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError, ValueError):
            yield str(Path(os.readlink(f"/proc/self/fd/{descriptor}")).relative_to(root))
