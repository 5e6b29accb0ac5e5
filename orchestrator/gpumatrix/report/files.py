"""Writes a report's file whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gpumatrix.errors import GpumatrixError, UsageError


def check_writable(flag: str, path: Path) -> None:
    """Raise ``UsageError`` now for what would fail after a long run. Changes nothing."""
    try:
        nearest = next(p for p in (path.absolute(), *path.absolute().parents) if p.exists())
    except OSError as error:
        raise UsageError(f"{flag} {path}: {error.strerror}") from None
    if path.is_dir():
        raise UsageError(f"{flag} {path}: is a folder", "name a file")
    if nearest != path.absolute() and not nearest.is_dir():
        raise UsageError(f"{flag} {path}: {nearest} is not a folder")
    folder = nearest if nearest.is_dir() or is_stream(path) else nearest.resolve().parent
    if not os.access(folder, os.W_OK):
        raise UsageError(f"{flag} {path}: {folder} cannot be written")


def write(path: Path, pieces: Iterable[str]) -> None:
    try:
        if is_stream(path):
            _write(path, pieces, "a")
            return
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".gpumatrix-{os.getpid()}.draft")
        try:
            _write(draft, pieces, "w")
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise GpumatrixError(f"cannot write {path}: {error.strerror}") from None


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout or a pipe, which must not be replaced."""
    named = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return path.exists() and (named or not path.is_file())


def _write(path: Path, pieces: Iterable[str], mode: str) -> None:
    with path.open(mode, encoding="utf-8", errors="backslashreplace", newline="") as file:
        file.writelines(pieces)
