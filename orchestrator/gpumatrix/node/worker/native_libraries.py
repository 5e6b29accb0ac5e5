"""The shared libraries that this process has loaded, and those that one of them needs.

This runs in the tests' interpreter, which need have no package but pytest, so it reads ELF itself.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import re
import struct
from collections.abc import Iterator

_ELF_64 = b"\x7fELF\x02\x01"
_DYNAMIC_SECTION, _NEEDED = 6, 1


def loaded() -> set[str]:
    """Their files."""
    with open("/proc/self/maps", "rb") as maps:
        return set(map(os.fsdecode, set(re.findall(rb"(?m) r-xp [^/\n]*(/.*)", maps.read()))))


def name_of(file: str) -> str:
    """Without the version, which differs between a library's file and what others call it."""
    return os.path.basename(file).partition(".so")[0]


def needed_by(file: str) -> set[str]:
    """The ``name_of`` each library that it is linked with. Empty if it cannot be read."""
    with (
        contextlib.suppress(OSError, ValueError, IndexError, struct.error),
        open(file, "rb") as stream,
        mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as elf,
    ):
        return set(map(name_of, _needed(elf))) if elf[: len(_ELF_64)] == _ELF_64 else set()
    return set()


def _needed(elf: mmap.mmap) -> Iterator[str]:
    table, size, count = struct.unpack_from("<40xQ10xHH", elf)
    sections = [struct.unpack_from("<4xI16xQQI", elf, table + n * size) for n in range(count)]
    for kind, start, length, strings in sections:
        if kind == _DYNAMIC_SECTION:
            for tag, value in struct.iter_unpack("<qQ", elf[start : start + length]):
                if tag == _NEEDED:
                    name = sections[strings][1] + value
                    yield os.fsdecode(elf[name : elf.find(b"\0", name)])
