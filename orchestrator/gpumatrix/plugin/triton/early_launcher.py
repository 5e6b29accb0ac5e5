"""Builds a kernel's launcher while the kernel is being compiled, and not after that.

A launcher follows from the kernel's signature, and the C compiler needs no interpreter lock.
This only fills the cache: Triton builds, as usual, whichever launcher it then does not find.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from triton.runtime.driver import driver

from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton import compile_once

PURPOSE = "building launchers beside their kernels"
NEEDS = ()  # those of ``compile_once``, without which it is never called


def install(records: Records) -> None:
    compile_once.while_compiling.append(_building)


@contextlib.contextmanager
def _building(source: Any) -> Iterator[None]:
    """No thread outlasts the compilation, so that a test may fork as it likes."""
    # A test that only compiles has started no driver. A launcher for tensor descriptors depends on
    # layouts that the compiler has yet to choose.
    signature = getattr(source, "signature", None)
    if not (getattr(driver, "_active", None) and signature) or "tensordesc" in str(signature):
        yield
        return
    thread = threading.Thread(target=_build, args=(source,), daemon=True)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def _build(source: Any) -> None:
    with contextlib.suppress(Exception):  # once it is built, it misses the kernel's metadata
        driver.active.launcher_cls(source, SimpleNamespace())
