"""The bundle's file: a ZIP archive of JSON lines, which may come from a stranger.

``manifest.json`` describes the job, and has the SHA-256 of every other member. Each of those
holds one kind of record, or the contents of files as lines of Base64.
Nothing is unpacked to disk, and no name in the archive is used as a path.
"""

from __future__ import annotations

import base64
import dataclasses
import hashlib
import io
import json
import os
import stat
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from gpumatrix import defaults
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.text import clean
from gpumatrix.workflows.merge.manifest import Manifest

T = TypeVar("T")

FORMAT = 1
#: Bytes of a whole bundle, packed or unpacked.
LARGEST_BUNDLE = 1 << 30
#: Bytes of the manifest, of one record, and of the archive's list of members.
LARGEST_RECORD = 16 << 20
_LARGEST_CONTENT = defaults.ARTIFACT_BYTES_AT_ONCE * 4 // 3 + 8
_BATCH_RECORDS, _BATCH_BYTES = 2000, 4 << 20
_LATEST_TIME = 1e11  # seconds; the year 5138
_MANIFEST = "manifest.json"
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError)


class BundleError(UsageError):
    """A bundle is refused. Nothing of the merge is stored."""

    def __init__(self, path: Path, cause: str, hint: str | None = None) -> None:
        super().__init__(f"bundle {clean(str(path), 300)}: {clean(cause, 500)}", hint)


@dataclasses.dataclass(frozen=True)
class _Contents:
    format: int
    job: Manifest
    members: dict[str, str]


def write_bundle(path: Path, job: Manifest, members: Mapping[str, Iterable[object]]) -> None:
    """The file appears whole or not at all. One that ``Bundle`` would refuse is not written."""
    draft = path.with_name(f".gpumatrix-{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
            digests = {
                name: _write_member(archive, f"{name}.jsonl", records, path)
                for name, records in members.items()
            }
            _write_member(archive, _MANIFEST, [_Contents(FORMAT, job, digests)], path)
        draft.replace(path)
    except OSError as error:
        raise GpumatrixError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def _write_member(
    archive: zipfile.ZipFile, name: str, records: Iterable[object], path: Path
) -> str:
    digest, room = hashlib.sha256(), LARGEST_BUNDLE - sum(i.file_size for i in archive.infolist())
    with archive.open(name, "w") as member:
        for record in records:
            data = (
                base64.b64encode(record) if isinstance(record, bytes) else _encode(record).encode()
            )
            line = data + b"\n"
            room -= len(line)
            if room < 0 or len(line) > _longest_line(type(record)):
                hint = "the run is stored; use more shards, or keep less output and fewer artifacts"
                raise GpumatrixError(f"cannot write {path}: {name} is {_limits()}", hint)
            digest.update(line)
            member.write(line)
    return digest.hexdigest()


@cache
def _defaults(kind: type) -> dict[str, Any]:
    none = dataclasses.MISSING
    return {
        f.name: f.default if f.default_factory is none else f.default_factory()
        for f in dataclasses.fields(kind)
    }


def _plain(value: Any) -> Any:
    """A dataclass's fields, but for those that have their default."""
    if isinstance(value, Mapping):
        return dict(value)
    fields = _defaults(type(value))  # type: ignore[arg-type]
    return {n: given for n, usual in fields.items() if (given := getattr(value, n)) != usual}


_encode = json.JSONEncoder(separators=(",", ":"), default=_plain).encode


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _longest_line(kind: type) -> int:
    return _LARGEST_CONTENT if kind is bytes else LARGEST_RECORD


def _limits() -> str:
    whole, record = LARGEST_BUNDLE >> 20, LARGEST_RECORD >> 20
    return f"too large: a bundle may unpack to {whole:,} MiB, and a record to {record} MiB"


def is_seconds(value: float) -> bool:
    """Whether it can be a duration or a moment, which pages have to add up and show."""
    return abs(value) < _LATEST_TIME  # a test that fakes the clock can take less than no time


def _seconds(text: str) -> float:
    if not is_seconds(value := float(text)):
        raise ValueError(f"the number {text[:30]} is out of range")
    return value


class _ShortReads(io.BufferedReader):
    """zipfile reads the list of members at once, and makes objects of ten times its size."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > LARGEST_RECORD:
            raise zipfile.BadZipFile("its list of members is too large")
        return super().read(size)


def _reader(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    """zipfile's own ``readline`` is slow when it is given a limit."""
    member: Any = archive.open(name)
    return io.BufferedReader(member, 1 << 16)


class Bundle:
    """A checked manifest, and the records on demand. Every fault is raised as ``BundleError``.

    The file is open only while it is read, so any number of bundles can be merged.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._opened() as archive:
            names = archive.namelist()
            if _MANIFEST not in names:
                hint = "write one with --bundle. If a CI system has zipped it again, unzip that"
                raise BundleError(path, f"is no bundle: it has no {_MANIFEST}", hint)
            with _reader(archive, _MANIFEST) as member:
                text = next(self._lines(member, LARGEST_RECORD), b"")
                member.read(1)  # reaching the end checks the CRC
            values = json.loads(text, parse_float=_seconds, parse_constant=_seconds)
            if isinstance(values, dict) and values.get("format", FORMAT) != FORMAT:
                hint = "use one release of gpumatrix in the jobs and for the merge"
                raise BundleError(path, f"has format {values['format']}, not {FORMAT}", hint)
            contents: _Contents = self._checked(_Contents, values, _MANIFEST)
        #: Equal for copies of one bundle, whatever their names.
        self.digest = hashlib.sha256(text).hexdigest()
        self.job, self.members = contents.job, contents.members
        listed = [_MANIFEST, *(f"{name}.jsonl" for name in self.members)]
        if sorted(names) != sorted(listed):
            odd = sorted({*names} ^ {*listed}) or ["a name is repeated"]
            raise self.damaged(f"its members are not those of its manifest ({odd[0]})")

    def damaged(self, cause: str) -> BundleError:
        return BundleError(self.path, f"is damaged: {cause}", "fetch it again, or rerun its job")

    def batches(self, name: str, kind: type[T], most: int) -> Iterator[list[T]]:
        """The records of a member, if there is one. Its checksum is known only at the end."""
        if name not in self.members:
            return
        file, digest, size = f"{name}.jsonl", hashlib.sha256(), 0
        batch: list[Any] = []
        with self._opened() as archive, _reader(archive, file) as member:
            for number, line in enumerate(self._lines(member, _longest_line(kind))):
                if number == most:
                    raise BundleError(self.path, f"is too large: it has over {most:,} {name}")
                digest.update(line)
                if kind is bytes:
                    batch.append(base64.b64decode(line))
                else:
                    place = f"{file}, line {number + 1}"
                    batch.append(self._checked(kind, json.loads(line), place))
                size += len(line)
                if len(batch) == _BATCH_RECORDS or size > _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if digest.hexdigest() != self.members[name]:
            raise self.damaged(f"{file} does not have the checksum that the manifest gives")
        if batch:
            yield batch

    def _lines(self, member: IO[bytes], longest: int) -> Iterator[bytes]:
        while line := member.readline(longest + 1):
            if len(line) > longest:
                raise BundleError(self.path, f"is {_limits()}")
            yield line

    def _checked(self, kind: Any, values: object, place: str) -> Any:
        try:
            return _adapter(kind).validate_python(values)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            where = ".".join(map(str, first["loc"])) or "the record"
            raise self.damaged(f"{place}: {where}: {first['msg']}") from None

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            status = self.path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise BundleError(self.path, "is not a file", "name the files, as in bundles/*.zip")
            if status.st_size > LARGEST_BUNDLE:
                raise BundleError(self.path, f"is {_limits()}")
            with _ShortReads(io.FileIO(self.path)) as file, zipfile.ZipFile(file) as archive:
                # zipfile gives no more than a member's declared size, and inflates in small steps.
                members = archive.infolist()
                if sum(member.file_size for member in members) > LARGEST_BUNDLE:
                    raise BundleError(self.path, f"is {_limits()}")
                if {m.compress_type for m in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                    raise self.damaged("it is not compressed by deflate")
                yield archive
        except OSError as error:
            raise BundleError(self.path, f"cannot be read: {error.strerror or error}") from None
        except _DAMAGE as error:
            raise self.damaged(str(error) or "it ends early") from None
