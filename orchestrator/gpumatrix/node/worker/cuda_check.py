"""Lets a fork server import modules that ask ``torch.cuda.is_available()`` as they load.

torch's own compiler does. The real answer starts the driver, and then no fork can use the device.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Iterator
from typing import Any

_asked_at_start = False


@contextlib.contextmanager
def answered_elsewhere(by_tests: bool = False) -> Iterator[None]:
    """Only that question: whoever counts or opens devices still touches them, and is noticed."""
    native: Any = sys.modules.get("torch._C")
    if (count := getattr(native, "_cuda_getDeviceCount", None)) is None:
        yield
        return

    def answer() -> Any:
        global _asked_at_start
        if sys._getframe(1).f_code.co_name != "is_available":
            return count()
        _asked_at_start |= not by_tests
        return int(_is_available())

    native._cuda_getDeviceCount = answer
    try:
        yield
    finally:
        native._cuda_getDeviceCount = count


def catch_up() -> None:
    """After collection: a test that forks must find the driver started, as if cold."""
    if _asked_at_start:
        sys.modules["torch"].cuda.is_available()


@functools.cache
def _is_available() -> bool:
    """torch counts through NVML or amdsmi, which need no lease. A fork keeps even those out."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about forking beside the threads of NumPy's BLAS
        if (pid := os.fork()) == 0:
            devices = 0
            try:
                devices = sys.modules["torch"].cuda.device_count()
            finally:
                os._exit(0 if devices else 1)
    return os.waitpid(pid, 0)[1] == 0
