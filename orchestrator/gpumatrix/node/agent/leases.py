"""Leases on a node's devices, as file locks: the kernel frees them when their holders die.

A run that waits leaves a locked ticket beside the device's lock. Only the best ticket may take
the device, and the holder reads the tickets to learn that it should let go.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpumatrix.model.messages import Claim


class Rank(NamedTuple):
    """The smaller goes first."""

    negated_priority: int
    started: int  # nanoseconds


class Lease:
    def __init__(self, folder: Path, key: str, rank: Rank) -> None:
        self._folder, self._rank = folder, rank
        self._name = re.sub(r"[^\w-]", "-", key)
        self._ticket: tuple[Path, int] | None = None
        #: The lock, while it is held. It lasts until each process that has a copy closes it.
        self.fd: int | None = None
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            folder.chmod(0o1777)  # other users' runs compete for the same cards

    def try_to_take(self) -> bool:
        """Take the device, or else wait in line for it."""
        if self.fd is None and all(self._rank <= rank for rank in self._others()):
            self.fd = try_lock(self._folder / f"{self._name}.lock")
        if self.fd is not None:
            self._leave_the_line()
        elif self._ticket is None:
            self._join_the_line()
        return self.fd is not None

    def release(self) -> None:
        self._leave_the_line()
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None

    def claim(self) -> Claim:
        best = min(self._others(), default=None)
        if best is None:
            return Claim.NONE
        if best.negated_priority < self._rank.negated_priority:
            return Claim.HIGHER
        return Claim.EARLIER if best < self._rank else Claim.LATER

    def _join_the_line(self) -> None:
        # Locked before it has its name, or another run could take it for a dead one's.
        draft = self._folder / f"{uuid.uuid4().hex}.new"
        fd = try_lock(draft)
        assert fd is not None
        priority, started = self._rank
        path = draft.rename(self._folder / f"{self._name}.{priority}.{started}.{draft.stem}.wait")
        self._ticket = (path, fd)

    def _leave_the_line(self) -> None:
        if self._ticket is not None:
            self._ticket[0].unlink(missing_ok=True)
            os.close(self._ticket[1])
            self._ticket = None

    def _others(self) -> Iterator[Rank]:
        for path in self._folder.glob(f"{self._name}.*.wait"):
            if self._ticket is None or path != self._ticket[0]:
                with contextlib.suppress(OSError, ValueError):
                    if is_locked(path):
                        yield Rank(*map(int, path.name.split(".")[1:3]))
                    else:
                        path.unlink()


def open_lock(path: Path) -> int:
    """For reading and writing: NFS gives an exclusive lock only to a writer."""
    try:  # in a sticky folder, O_CREAT is refused for another user's file
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except PermissionError:  # another user's, from an earlier release; a local disk allows this
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o644)
        with contextlib.suppress(PermissionError):
            os.fchmod(fd, 0o666)  # it stays empty
        return fd


def try_lock(path: Path) -> int | None:
    fd = open_lock(path)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    return fd


def is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    fd = open_lock(path)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX)
        yield
    finally:
        os.close(fd)
