"""Where a node keeps what should outlast a run."""

from __future__ import annotations

import getpass
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpumatrix.errors import PoolError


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

    What plain pytest has compiled on this machine is not compiled again. Once the node has a
    cache of its own it keeps to that one.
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
