"""Bounded views of a process's output: its head and its tail."""

from __future__ import annotations

import os

from gpumatrix.text import clean

LOG_LIMIT = 32_000
MESSAGE_LIMIT = 4_000
_HALF = LOG_LIMIT // 4


class Output:
    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._head = self._tail = b""
        self._size = 0

    def add(self, data: bytes) -> None:
        self._size += len(data)
        room = _HALF - len(self._head)
        self._head += data[:room]
        self._tail = (self._tail + data[room:])[-2 * _HALF :]

    def __str__(self) -> str:
        return _join(self._head, self._tail, self._size)


def head_and_tail(fd: int) -> str:
    size = os.fstat(fd).st_size
    return _join(os.pread(fd, _HALF, 0), os.pread(fd, _HALF, max(_HALF, size - _HALF)), size)


def _join(head: bytes, tail: bytes, size: int) -> str:
    missing = size - len(head) - len(tail)
    gap = f"\n[... {missing} bytes left out ...]\n".encode() if missing > 0 else b""
    return clean((head + gap + tail).decode(errors="replace"), LOG_LIMIT)


def last_error(trace: str) -> str:
    """The last run of lines that pytest has marked with "E", or else the whole text."""
    marked: list[str] = []
    for line in reversed(trace.splitlines()):
        if line.startswith("E "):
            marked.append(line[1:].strip())
        elif marked:
            break
    return "\n".join(reversed(marked)) or trace.strip()
