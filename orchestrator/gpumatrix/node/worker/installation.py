"""The interpreter and the packages of this process, as a ``Fingerprint`` holds them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import zlib

from gpumatrix.model import Fingerprint


@functools.cache
def fingerprint() -> Fingerprint:
    """A fork server asks first, in the project's folder, before any test has changed the path."""
    interpreter = {"version": sys.version, "machine": os.uname().machine}
    return Fingerprint(interpreter=interpreter, packages=packages_on(sys.path, os.getcwd()))


def digest() -> str:
    return hashlib.sha256(ascii(fingerprint().parts).encode()).hexdigest()


def packages_on(path: list[str], project: str) -> dict[str, str]:
    """Read from the names of folders, since importlib.metadata parses a file for each."""
    packages: dict[str, str] = {}
    for folder in path:
        if f"{folder}/".startswith(f"{project}/") and "-packages" not in folder:
            continue  # the tree's identity covers it
        with contextlib.suppress(OSError):
            for entry in sorted(os.listdir(folder)):
                stem, _, suffix = entry.rpartition(".")
                if suffix in ("dist-info", "egg-info", "egg"):
                    name, _, version = stem.partition("-")
                    packages.setdefault(name.lower(), version + _build(f"{folder}/{entry}"))
    return packages


def _build(metadata: str) -> str:
    """What was installed from a folder, a file or a repository can change under one version."""
    try:
        with open(f"{metadata}/direct_url.json", "rb"), open(f"{metadata}/RECORD", "rb") as record:
            placed = (b"../", b"__editable__", b".pth,", b".pyc,", b".dist-info/")
            files = sorted(line for line in record if not any(word in line for word in placed))
    except OSError:
        return ""
    return f" {zlib.crc32(b''.join(files)):08x}"
