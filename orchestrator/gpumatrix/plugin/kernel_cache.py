"""Entries of Triton's cache on disk: locked while they are made, and checked before each use.

The layout is Triton's, a folder for each key. Beside an entry's files lies a *seal* with their
digests, which is written last. An entry is named ``FOLDER/MAIN FILE``. Standard library only.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from time import monotonic, sleep
from typing import NamedTuple

_SEAL, _GROUP, _LOCK = "__seal__", "__grp__", "lock"
_NAME = re.compile(r"[A-Z2-7]{52}/[^./\0][^/\0]{0,240}")
# A holder that is stopped or stuck costs this long, and then a second compilation.
_LONGEST_WAIT = 900.0
_POLL = 0.01
_CLOCK = (monotonic, sleep)  # freezing time replaces what a module holds, but not a tuple's items


class Sealed(NamedTuple):
    """An entry's files by their names, as they were when it was made."""

    files: dict[str, bytes]
    seconds: float  # that making it took


class Lock:
    """A file lock. The kernel frees it when its holder dies."""

    def __init__(self, path: Path) -> None:
        """Waits for it. Where there can be none, such as on a read-only disk, goes on without."""
        self._fd: int | None = None
        now, pause = _CLOCK
        deadline = now() + _LONGEST_WAIT
        with contextlib.suppress(OSError):
            while (fd := _try_lock(path)) is None and now() < deadline:
                pause(_POLL)
            self._fd = fd

    def release(self) -> None:
        if (fd := self._fd) is not None:
            self._fd = None
            fcntl.flock(fd, fcntl.LOCK_UN)  # a fork may have a copy of the descriptor
            os.close(fd)


class Entry:
    """A compiled kernel, a launcher or a driver's utilities. Raises ValueError for a bad name."""

    def __init__(self, cache: Path, name: str) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name!r} names no entry of a kernel cache")
        folder, _, self.main = name.partition("/")
        self.name, self.folder = name, cache / folder
        self.seal = self.folder / f"{_SEAL}{self.main}"

    def lock(self) -> Lock:
        return Lock(self.folder / _LOCK)

    def read(self) -> Sealed | None:
        """None unless the entry is whole and unaltered."""
        try:
            own, _, body = self.seal.read_bytes().partition(b"\n")
            if own.decode() != self._digest(body):
                return None
            digests, seconds = json.loads(body)
            files = {name: (self.folder / name).read_bytes() for name in digests}
        except (OSError, ValueError):
            return None
        whole = all(self._digest(files[name]) == digests[name] for name in files)
        return Sealed(files, seconds) if whole else None

    def note_use(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self.seal)

    def clear(self) -> None:
        """Make room for it, whatever is in the way. The caller holds the lock."""
        with contextlib.suppress(OSError):
            for path in self.folder.iterdir():
                in_the_way = path.is_dir() and not path.name.startswith("tmp.")
                if in_the_way or path.name.endswith(self.main):
                    _remove(path)

    def close(self, sealed: Sealed) -> None:
        """Seal files that are in place."""
        digests = {name: self._digest(data) for name, data in sealed.files.items()}
        body = json.dumps([digests, round(sealed.seconds, 3)]).encode()
        _write(self.seal, self._digest(body).encode() + b"\n" + body)

    def put(self, sealed: Sealed) -> bool:
        """Add what was made elsewhere. False if a sound one is here."""
        if self.main not in sealed.files:
            raise ValueError(f"{self.name} lacks its main file")
        for name in sealed.files:
            Entry(self.folder.parent, f"{self.folder.name}/{name}")
        lock = self.lock()
        try:
            if self.read():
                return False
            self.clear()
            for name, data in sealed.files.items():
                _write(self.folder / name, data)
            if len(sealed.files) > 1:  # Triton's own list of a kernel's files
                group = json.dumps({"child_paths": self.paths(sealed.files)})
                _write(self.folder / f"{_GROUP}{self.main}", group.encode())
            self.close(sealed)
        finally:
            lock.release()
        return True

    def paths(self, files: Mapping[str, object]) -> dict[str, str]:
        return {name: str(self.folder / name) for name in files}

    def _digest(self, data: bytes) -> str:
        """It covers the entry's name, so a sound entry in another's place is not taken."""
        digest = hashlib.sha256(self.name.encode())
        digest.update(data)
        return digest.hexdigest()


def entries(cache: Path) -> list[tuple[float, Entry]]:
    """Those that have a seal, with the time of their last use, the latest first."""
    found = []
    for seal in cache.glob(f"*/{_SEAL}*"):
        with contextlib.suppress(OSError, ValueError):
            name = f"{seal.parent.name}/{seal.name.removeprefix(_SEAL)}"
            found.append((seal.stat().st_mtime, Entry(cache, name)))
    return sorted(found, key=lambda pair: -pair[0])


def trim(cache: Path, limit: int, spare_after: float) -> int:
    """Remove the least recently used entries beyond ``limit`` bytes, and return their number.

    What was used after the time ``spare_after`` stays, since a process may be about to load it.
    """
    total = removed = 0
    for used, entry in entries(cache):
        with contextlib.suppress(OSError):
            total += sum(path.stat().st_size for path in entry.folder.iterdir())
            if total > limit and max(used, entry.seal.stat().st_mtime) < spare_after:
                shutil.rmtree(entry.folder)
                removed += 1
    return removed


def take_core(node_cache: Path, cores: int | None = None) -> int | None:
    """One of a node's places for a compiling process, until the descriptor is closed."""
    places = range(cores or len(os.sched_getaffinity(0)))
    locks: Iterator[int | None] = (_try_lock(node_cache / "cores" / str(n)) for n in places)
    return next((fd for fd in locks if fd is not None), None)


def _try_lock(path: Path) -> int | None:
    if not path.parent.is_dir():
        with contextlib.suppress(OSError):
            path.parent.unlink()  # a file in the folder's place
        path.parent.mkdir(parents=True, exist_ok=True)
    fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BaseException as error:
        os.close(fd)
        if isinstance(error, BlockingIOError):
            return None
        raise
    return fd


def _write(path: Path, data: bytes) -> None:
    draft = path.with_name(f"tmp.{uuid.uuid4().hex}")
    try:
        draft.write_bytes(data)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
