"""Where a node keeps what should outlast a run."""

from __future__ import annotations

import getpass
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpumatrix import defaults
from gpumatrix.errors import PoolError, UsageError

#: In a node's environment: the size beyond which its least recently used kernels are removed.
LIMIT_VARIABLE = "GPUMATRIX_KERNEL_CACHE_SIZE"
_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([KMGT])(?:I?B)?")


def cache_folder(environ: Mapping[str, str]) -> Path:
    """On a local disk, and kept over reboots: home folders are often shared between nodes."""
    given = environ.get("GPUMATRIX_CACHE")
    base = "/var/tmp" if os.access("/var/tmp", os.W_OK) else tempfile.gettempdir()
    folder = Path(given or f"{base}/gpumatrix-{os.getuid()}").absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not given and folder.lstat().st_uid != os.getuid():
        raise PoolError(f"{folder} belongs to another user", "set GPUMATRIX_CACHE to a folder")
    return folder


def kernel_caches(environ: Mapping[str, str], cache: Path) -> dict[str, str]:
    """The variables that tell Triton and Inductor where to keep compiled kernels.

    The folders that plain pytest has filled on this machine are used, until the node has a cache
    of its own.
    """
    home = environ.get("TRITON_HOME") or environ.get("HOME") or os.path.expanduser("~")
    temp = environ.get("TMPDIR") or "/tmp"
    places = {
        "TRITON_CACHE_DIR": (cache / "triton", Path(home, ".triton/cache")),
        "TORCHINDUCTOR_CACHE_DIR": (cache / "inductor", Path(temp, f"torchinductor_{_user()}")),
    }
    may_borrow = not environ.get("GPUMATRIX_CACHE")
    return {
        name: str(usual if may_borrow and not own.exists() and _is_fit(usual, cache) else own)
        for name, (own, usual) in places.items()
    }


def triton_cache(environ: Mapping[str, str], cache: Path) -> Path:
    """Where this node's tests keep Triton's kernels, unless the matrix names another folder."""
    return Path({**kernel_caches(environ, cache), **environ}["TRITON_CACHE_DIR"]).absolute()


def kernel_cache_limit(environ: Mapping[str, str]) -> int:
    return parse_size(environ.get(LIMIT_VARIABLE) or defaults.KERNEL_CACHE_SIZE, LIMIT_VARIABLE)


def parse_size(text: str, place: str) -> int:
    """Bytes, from "500M" or "1.5 GiB". Each unit is 1,024 of the one before."""
    found = _SIZE.fullmatch(text.strip().upper())
    size = int(float(found[1]) * 1024 ** (1 + "KMGT".index(found[2]))) if found else 0
    if size < 1024:
        hint = "give at least 1K, with a unit: K, M, G or T, such as 500M"
        raise UsageError(f"{place}: cannot read the size {text[:80]!r}", hint)
    return size


def _is_fit(folder: Path, cache: Path) -> bool:
    """Ours, in use, and on a local disk. Network file systems have the major number 0."""
    try:
        status = folder.stat()
        local = os.major(status.st_dev) != 0 or status.st_dev == cache.stat().st_dev
        ours = status.st_uid == os.getuid() and os.access(folder, os.W_OK)
        return folder.is_absolute() and local and ours and any(folder.iterdir())
    except OSError:
        return False


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid_{os.getuid()}"
