"""Reads files on a node, within a limit, and writes them on the driver's machine."""

from __future__ import annotations

import contextlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpumatrix.model.files import File, is_safe_name
from gpumatrix.text import count, size

MOST_FILES = 1000


def gather(
    folder: str | Path, patterns: Iterable[str] = ("*",), *, limit: int, most: int = MOST_FILES
) -> tuple[File, ...]:
    """The files under ``folder`` that match, with at most ``limit`` bytes of content in all."""
    return read(folder, find(folder, patterns), limit=limit, most=most)


def find(folder: str | Path, patterns: Iterable[str] = ("*",)) -> list[str]:
    """Relative names, in order. A folder that matches stands for all that is in it."""
    root, names = Path(folder), set[str]()
    for pattern in patterns:
        for path in _matches(root, pattern):
            if os.path.islink(path) or not os.path.isdir(path):
                names.add(os.path.relpath(path, root))
            elif _is_inside(path, root):
                for inner, _, files in os.walk(path):
                    names.update(os.path.relpath(f"{inner}/{file}", root) for file in files)
    return sorted(filter(is_safe_name, names))


def read(
    folder: str | Path, names: Iterable[str], *, limit: int, most: int = MOST_FILES
) -> tuple[File, ...]:
    """Small files are taken first, so that one large file does not push out many.

    A file that does not fit, cannot be read or lies outside ``folder`` comes without content.
    Past ``most`` files, one such entry stands for all the rest.
    """
    root, room, files = Path(folder), limit, []
    by_size = sorted((_size(root / name), name) for name in names)
    for length, name in by_size[:most]:
        try:
            data = _content(root, name, room)
        except OSError as error:
            files.append(File(name, 0, None, str(error.strerror)))
            continue
        if data is None:
            files.append(File(name, length, None, f"over the limit of {size(limit)}"))
        else:
            room -= len(data)
            files.append(File(name, len(data), data))
    if rest := by_size[most:]:
        reason = f"this and {count(len(rest) - 1, 'other')} are over the limit of {most:,} files"
        files.append(File(rest[0][1], sum(length for length, _ in rest), None, reason))
    return tuple(sorted(files, key=lambda file: file.name))


def write(files: Iterable[File], folder: str | Path) -> list[Path]:
    """Write those that have content. Each appears whole, or not at all."""
    written = []
    for file in files:
        if not is_safe_name(file.name):
            raise ValueError(f"{file.name!r} is no name of a file inside {folder}")
        if file.data is not None:
            path = Path(folder, file.name)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{uuid.uuid4().hex}")
            draft.write_bytes(file.data)
            written.append(draft.replace(path))
    return written


def _matches(root: Path, pattern: str) -> Iterator[Path]:
    with contextlib.suppress(OSError):  # a running test may remove a folder meanwhile
        yield from root.glob(pattern) if Path(pattern).parts else [root]


def _is_inside(path: Path, root: Path) -> bool:
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root))


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


def _content(root: Path, name: str, room: int) -> bytes | None:
    """None if it is larger than ``room``."""
    if not _is_inside(root / name, root):
        raise OSError(0, "a link that leads out of its folder")
    status = (root / name).stat()
    if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
        raise OSError(0, "not a regular file")
    if status.st_size > room:
        return None
    with open(root / name, "rb") as stream:
        return stream.read(status.st_size)
