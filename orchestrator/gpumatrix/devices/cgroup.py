"""The cores and the memory that this process may use, in a container or a batch job too."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def cores(root: Path = _ROOT) -> int:
    shares = [
        *(words for folder in _folders(root, "") if (words := _read(folder / "cpu.max"))),
        *(
            _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
            for folder in _folders(root, "cpu")
        ),
    ]
    limits = [math.ceil(int(s[0]) / int(s[1])) for s in shares if len(s) == 2 and s[0].isdecimal()]
    return min([len(os.sched_getaffinity(0)), *limits])


def memory(root: Path = _ROOT) -> int:
    """In bytes."""
    files = [
        *(folder / name for folder in _folders(root, "") for name in ("memory.max", "memory.high")),
        *(folder / "memory.limit_in_bytes" for folder in _folders(root, "memory")),
    ]
    limits = [int(word) for file in files for word in _read(file) if word.isdecimal()]
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """Of our group and those above it, whose limits hold too. Version 2 has the controller ""."""
    own = Path("/")
    for line in _read(root / "proc/self/cgroup", "\n"):
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path)
    for group in (own, *own.parents):
        yield root / "sys/fs/cgroup" / controller / group.relative_to("/")


def _read(file: Path, separator: str | None = None) -> list[str]:
    try:
        return [word for word in file.read_text().split(separator) if word]
    except OSError:
        return []
