"""Runs setup commands, and keeps what one target has built away from every other."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

from gpumatrix.model.messages import Launch, Source
from gpumatrix.node.agent.leases import locked
from gpumatrix.node.agent.trees import digest_of, is_environment, walk
from gpumatrix.node.process.commands import Completed

_log = logging.getLogger(__name__)

Stamps = dict[str, str]  # by path; a stamp changes whenever its file does
_FOLDER = "folder"
# Tools that write absolute paths into a build folder, whose copy would build into the original.
_CONFIGURED = ("CMakeCache.txt", ".ninja_log", "meson-private")
_COMPILED = (b"\x7fELF", b"!<ar")
_SHARED = (".git", ".hg", "node_modules")
_UNUSED_SECONDS = 14 * 24 * 3600


@dataclass
class _Record:
    """What is known of a tree in which setup commands run."""

    build: str = ""  # the last that began here
    target: list[str] = field(default_factory=list)
    state: str = ""  # of the files, if that build succeeded
    made: Stamps = field(default_factory=dict)  # the files that builds have added
    written: Stamps = field(default_factory=dict)  # those, and the files that they have changed
    #: In a copy, for each path: the stamps of the original and of the copy.
    copied: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> _Record:
        try:
            return cls(**json.loads((folder / "record.json").read_text()))
        except (OSError, ValueError, TypeError):
            return cls()

    def write(self, folder: Path) -> None:
        (folder / "record.new").write_text(json.dumps(asdict(self)))
        os.replace(folder / "record.new", folder / "record.json")


class Builds:
    """A build works in its source's tree if that is free, and else in a copy of its own.

    Copies outlast the run, and are brought up to date file by file, so builds stay incremental.
    """

    def __init__(self, cache: Path) -> None:
        self._homes = cache / "setup"
        self._roots: dict[tuple[str, str], Path] = {}

    def root_of(self, source: Source) -> Path | None:
        """The tree that ``build`` has chosen for a source, if it has chosen."""
        return self._roots.get((source.root, source.build))

    def build(self, launch: Launch, root: Path, run: Callable[[], Completed]) -> Completed | None:
        """Choose a tree for ``root``'s files, and ``run`` unless it is built. Gives a failure."""
        source = launch.source
        # A shipped tree never changes, and takes its builds along when it is pruned.
        home = root.parent if source.digest else self._homes / digest_of(source.root)
        with locked(home / "setup.lock"):
            (home / "origin").write_bytes(os.fsencode(root))
            record = _Record.read(home)
            if not source.apart and _is_free(record, launch, root):
                self._roots[source.root, source.build] = root
                return _build(launch, root, home, record, run)
        folder = home / "builds" / source.build
        copy = self._roots[source.root, source.build] = folder / "tree" / (root.name or "project")
        _log.info("%s builds in a tree of its own: %s", launch.target, copy)
        with locked(folder / "setup.lock"):
            record = _Record.read(folder)
            try:
                with locked(home / "setup.lock"):  # no build is under way in the original
                    made = _Record.read(home).made if launch.setup else None
                    _update(copy, root, source.outputs, made, record)
            except OSError as error:
                shutil.rmtree(copy, ignore_errors=True)
                return Completed(1, f"cannot copy the project to {copy}: {error}")
            failure = _build(launch, copy, folder, record, run)
        self._prune(newest=folder)
        return failure

    def forget(self, root: str) -> None:
        """For a tree that no job will use again."""
        self._roots = {key: tree for key, tree in self._roots.items() if key[0] != root}
        shutil.rmtree(self._homes / digest_of(root), ignore_errors=True)

    def _prune(self, newest: Path) -> None:
        """Remove the copies of checkouts that are gone, and those that have long been unused."""
        for folder in self._homes.glob("*/builds/*"):
            with contextlib.suppress(OSError):
                origin = (folder.parent.parent / "origin").read_bytes()
                unused = newest.stat().st_mtime - folder.stat().st_mtime > _UNUSED_SECONDS
                if unused or not os.path.exists(origin):
                    shutil.rmtree(folder)


def _is_free(record: _Record, launch: Launch, root: Path) -> bool:
    """Whether the tree holds nothing of another build, which make would take for up to date."""
    if record.build in ("", launch.source.build):
        return True
    if launch.source.digest:  # another run may be testing in it
        return False
    return record.target == list(launch.target) or not any(
        stamp != _FOLDER and stamp == _stamp(root / path) for path, stamp in record.written.items()
    )


def _build(
    launch: Launch, root: Path, home: Path, record: _Record, run: Callable[[], Completed]
) -> Completed | None:
    source = launch.source
    before = _stamps(root, source.outputs)

    def state(stamps: Stamps) -> str:
        return digest_of((source.digest or stamps, sorted(launch.env.items())))

    if record.build == source.build and record.state == state(before):
        record.write(home)
        return None
    record.build, record.target, record.state = source.build, list(launch.target), ""
    record.write(home)
    done = run()
    after = _stamps(root, source.outputs)
    changed = {path: stamp for path, stamp in after.items() if stamp != before.get(path)}
    record.made |= {p: stamp for p, stamp in changed.items() if p in record.made or p not in before}
    record.written |= changed
    for path in changed.keys() & record.copied.keys():
        record.copied[path][1] = changed[path]
    record.state = "" if done.problem else state(after)
    record.write(home)
    return done if done.problem else None


def _update(
    copy: Path, root: Path, outputs: Collection[str], made: Stamps | None, record: _Record
) -> None:
    """Make ``copy`` hold the files of ``root``, but for what builds have ``made`` there.

    With None, nothing will be built in the copy. It then needs what is built in ``root``.
    """
    linked: list[str] = []
    keeps_builds, made = made is None, made or {}

    def is_configured(path: str, entry: os.DirEntry[str]) -> bool:
        found = entry.is_dir() and any(os.path.exists(f"{entry.path}/{n}") for n in _CONFIGURED)
        linked.extend([path] * (found and keeps_builds))
        return found

    found = {path: _stamp(entry.path) for path, entry in walk(root, outputs, is_configured)}
    # A Python file that appeared during a build may be the user's, and may hold tests.
    wanted = {
        path: stamp
        for path, stamp in found.items()
        if stamp == _FOLDER or stamp != made.get(path) or path.endswith(".py")
    }
    is_new = not copy.exists()
    if is_new:
        copy.mkdir(parents=True)
        record.state, record.made, record.copied = "", {}, {}
    for path in sorted(record.copied.keys() - wanted.keys(), reverse=True):
        _remove(copy / path)
        del record.copied[path]
    for path, stamp in wanted.items():
        if record.copied.get(path) != [stamp, _stamp(copy / path)]:
            _lay(root, copy, path, keep_time=is_new)
            record.copied[path] = [stamp, _stamp(copy / path)]
    folders = [path for path, stamp in wanted.items() if stamp == _FOLDER]
    for path in (*_shared(root, folders), *linked):
        if not (os.path.lexists(copy / path) or path in made):
            (copy / path).symlink_to(root / path)


def _shared(root: Path, folders: Collection[str]) -> Iterator[str]:
    """What is large, and that a build only reads: version control, and environments."""
    for folder in ("", *folders):
        for entry in os.scandir(root / folder):
            if entry.name in _SHARED or (entry.is_dir() and is_environment(entry)):
                yield os.path.join(folder, entry.name)


def _lay(root: Path, copy: Path, path: str, *, keep_time: bool) -> None:
    original, new = root / path, copy / path
    if _stamp(original) == _stamp(new) == _FOLDER:
        return
    _remove(new)
    if original.is_symlink():
        target, root = Path(os.path.realpath(original)), root.resolve()
        new.symlink_to(copy / target.relative_to(root) if target.is_relative_to(root) else target)
    elif original.is_dir():
        new.mkdir()
    else:
        (shutil.copy2 if keep_time else shutil.copy)(original, new)
        with new.open("rb") as file:
            if file.read(4) in _COMPILED:  # it may be another card's: older than any source
                os.utime(new, (1, 1))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()


def _stamps(root: Path, outputs: Collection[str]) -> Stamps:
    return {path: _stamp(entry.path) for path, entry in walk(root, outputs)}


def _stamp(path: str | Path) -> str:
    try:
        status = os.lstat(path)
    except OSError:
        return ""
    if stat.S_ISDIR(status.st_mode):
        return _FOLDER
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
