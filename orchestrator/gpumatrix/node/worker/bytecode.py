"""Bytecode in the node's cache, for images that have torch without any and keep none.

On such an image each process compiles torch again, which doubles the time of its import. That
includes every process that a test spawns.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys


def keep_in(folder: str) -> None:
    """Make this process and its descendants cache bytecode in ``folder``, if they need that."""
    spec = importlib.util.find_spec("torch")
    if sys.pycache_prefix or not (spec and spec.origin and spec.cached):
        return
    can_write = not sys.dont_write_bytecode and os.access(os.path.dirname(spec.origin), os.W_OK)
    if not can_write and not os.path.exists(spec.cached):
        drop_outdated(folder)
        sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = folder
        sys.dont_write_bytecode = False
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def drop_outdated(folder: str) -> None:
    """Remove the bytecode of sources that are gone, or that were written after it.

    Python compares only a source's size and its mtime in whole seconds. This cache outlives
    checkouts and images, whose files may all carry one fixed mtime; a ctime cannot be set.
    """
    for mirror, _, names in os.walk(folder, topdown=False):
        for name in names:
            cached = os.path.join(mirror, name)
            stem = name.rpartition(f".{sys.implementation.name}-")[0]
            if not _is_current(cached, f"{mirror.removeprefix(folder)}/{stem}.py"):
                with contextlib.suppress(OSError):  # another fork server was quicker
                    os.unlink(cached)
        with contextlib.suppress(OSError):  # unless it is empty
            os.rmdir(mirror)


def _is_current(cached: str, source: str) -> bool:
    try:
        return os.stat(source).st_ctime_ns < os.stat(cached).st_mtime_ns
    except OSError:
        return False
