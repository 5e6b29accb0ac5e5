"""Entries of a kernel cache as a zip archive, for another node or a later job.

An archive holds machine code. Its checksums find damage; they do not show who made it.
"""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import IO, NamedTuple

from gpumatrix.plugin.kernel_cache import Entry, Sealed

#: An entry that unpacks to more is left out.
LARGEST_ENTRY = 256 << 20
_FORMAT = b"gpumatrix kernels 1"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    ValueError,
    TypeError,
    KeyError,
    EOFError,
    RuntimeError,
    OverflowError,
)
# The end of an archive, and what each member takes beside its data and its name, written twice.
_END_BYTES, _MEMBER_BYTES = 256, 140


class Tally(NamedTuple):
    """What became of the entries in packing or unpacking."""

    done: int
    left_out: int  # beyond the limit, or already in the cache
    damaged: int


def pack(entries: Iterable[Entry], file: IO[bytes], limit: int) -> Tally:
    """Write sound entries, in their order, until the next would pass ``limit`` bytes."""
    done = left_out = damaged = 0
    room = limit - _END_BYTES
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = _FORMAT
        for entry in entries:
            if left_out:
                left_out += 1
            elif (member := _packed(entry)) is None:
                damaged += 1
            elif (room := room - len(member) - _MEMBER_BYTES - 2 * len(entry.name.encode())) < 0:
                left_out += 1
            else:
                archive.writestr(zipfile.ZipInfo(entry.name), member)
                done += 1
    return Tally(done, left_out, damaged)


def unpack(file: IO[bytes], cache: Path) -> Tally:
    """Add an archive's sound entries to a cache. Raises ValueError if it is no such archive."""
    try:
        archive = zipfile.ZipFile(file)
    except _DAMAGE as error:
        raise ValueError("it is cut short, or no archive of kernels") from error
    if archive.comment != _FORMAT:
        raise ValueError("it is no archive of kernels that this gpumatrix can read")
    done = left_out = damaged = 0
    for member in archive.infolist()[::-1]:  # so that the first is the latest again
        try:
            added = Entry(cache, member.filename).put(_unpacked(archive, member))
        except _DAMAGE:
            damaged += 1
        else:
            done, left_out = done + added, left_out + (not added)
    return Tally(done, left_out, damaged)


def _packed(entry: Entry) -> bytes | None:
    if (sealed := entry.read()) is None:
        return None
    sizes = {name: len(data) for name, data in sealed.files.items()}
    head = json.dumps([entry.name, sealed.seconds, sizes]).encode()
    return zlib.compress(b"".join([head, b"\n", *sealed.files.values()]), 1)


def _unpacked(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Sealed:
    if member.file_size > LARGEST_ENTRY:
        raise ValueError("too large")
    try:
        packed = archive.read(member)
    except OSError as error:  # an offset that leads nowhere
        raise ValueError("unreadable") from error
    inflater = zlib.decompressobj()
    data = io.BytesIO(inflater.decompress(packed, LARGEST_ENTRY))
    name, seconds, sizes = json.loads(data.readline())
    if not inflater.eof or name != member.filename:
        raise ValueError("not what its name says")
    return Sealed({file: data.read(size) for file, size in dict(sizes).items()}, float(seconds))
