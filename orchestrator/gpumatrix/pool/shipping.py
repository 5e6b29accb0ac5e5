"""What travels to the nodes of a joined cluster: gpumatrix's own code and the project's files."""

from __future__ import annotations

import hashlib
import importlib.util
import io
import os
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import gpumatrix
from gpumatrix.devices.nvidia import SHIPPED_NVML
from gpumatrix.errors import PoolError, UsageError
from gpumatrix.node.agent.trees import IGNORE_FILE, Entry, digest_of, walk

_NODE_CODE = (
    "*.py",
    "model/*.py",
    "devices/**/*.py",
    "plugin/**/*.py",
    "node/**/*.py",
    "pool/__init__.py",
    "pool/reservations.py",
)
_MOST_BYTES = 4 << 30
_PARCEL_BYTES = 16 << 20


class Tree(NamedTuple):
    root: Path
    digest: str
    entries: list[Entry]


def own_code() -> bytes:
    """A zip archive of all that an agent needs on a node that has only Ray."""
    package = Path(gpumatrix.__file__).parent
    paths = (path for pattern in _NODE_CODE for path in package.glob(pattern))
    files = {str(path.relative_to(package.parent)): path for path in paths}
    bindings = importlib.util.find_spec("pynvml")
    if bindings is None or bindings.origin is None:  # a node might pass for one without GPUs
        raise PoolError("NVML's bindings are not installed here", "pip install nvidia-ml-py")
    files[f"{SHIPPED_NVML.replace('.', '/')}.py"] = Path(bindings.origin)
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for name, path in sorted(files.items()):
            undated = zipfile.ZipInfo(name)  # so that the same code gives the same archive
            packed.writestr(undated, path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return archive.getvalue()


def list_tree(root: Path, outputs: Collection[str]) -> Tree:
    try:
        found = list(walk(root, outputs))
        _check_size(root, found)
        entries = [_entry(root, path, entry) for path, entry in found]
    except OSError as error:
        hint = f"name it in {IGNORE_FILE} to leave it out"
        raise UsageError(f"cannot ship {error.filename}: {error.strerror}", hint) from None
    return Tree(root, digest_of(entries), entries)


def parcels(tree: Tree, hashes: Iterable[str]) -> Iterator[dict[str, tuple[bytes, bool]]]:
    paths = {entry.content: entry.path for entry in tree.entries}
    parcel: dict[str, tuple[bytes, bool]] = {}
    size = 0
    for name in hashes:
        check = hashlib.sha256()
        with (tree.root / paths[name]).open("rb") as file:
            last = False
            while not last:
                data = file.read(_PARCEL_BYTES)
                check.update(data)
                last = len(data) < _PARCEL_BYTES
                if last and check.hexdigest() != name:
                    raise PoolError(f"{paths[name]} changed while it was being shipped")
                parcel[name] = (data, last)
                size += len(data)
                if size >= _PARCEL_BYTES:
                    yield parcel
                    parcel, size = {}, 0
    if parcel:
        yield parcel


def _check_size(root: Path, found: list[tuple[str, os.DirEntry[str]]]) -> None:
    sizes: dict[str, int] = {}
    for path, entry in found:
        top = path.partition("/")[0]
        sizes[top] = sizes.get(top, 0) + (entry.stat().st_size if entry.is_file() else 0)
    if (total := sum(sizes.values())) > _MOST_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise UsageError(
            f"{root} holds {total >> 20:,} MiB to ship to the nodes; the limit is "
            f"{_MOST_BYTES >> 20:,} MiB, and {largest} alone has {sizes[largest] >> 20:,}",
            f"name what the tests do not need in {IGNORE_FILE}, as in a .gitignore",
        )


def _entry(root: Path, path: str, entry: os.DirEntry[str]) -> Entry:
    if entry.is_symlink():
        target = Path(os.path.realpath(entry))
        if target.is_relative_to(root):
            return Entry(path, os.path.relpath(target, (root / path).parent), "link")
        if not entry.is_file():  # such as a mount that the nodes have too
            return Entry(path, str(target), "link")
    if entry.is_dir():
        return Entry(path, "", "folder")
    with open(entry, "rb") as file:
        content = hashlib.file_digest(file, "sha256").hexdigest()
    return Entry(path, content, "program" if entry.stat().st_mode & 0o100 else "file")
