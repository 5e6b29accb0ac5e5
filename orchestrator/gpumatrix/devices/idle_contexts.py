"""CUDA contexts of our own processes that run no kernels, and so disturb no timing.

A pytest controller has one if a conftest makes it on import. It says so by binding a socket with
the card's UUID in its name, which the kernel removes when the process ends.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import socket
import uuid
from pathlib import Path

_PREFIX = "gpumatrix-idle-context"


def declare_idle() -> None:
    """For the rest of its life, this process runs nothing on the cards where it has a context."""
    with contextlib.suppress(OSError):  # CUDA is not loaded
        for card in _cards_with_context(ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)):
            declare_idle_on(card)


@functools.cache
def declare_idle_on(card: str) -> socket.socket:
    mark = socket.socket(socket.AF_UNIX)
    mark.bind(f"\0{_PREFIX}/{card}/{uuid.uuid4().hex}")
    return mark


def idle_contexts(card: str) -> int:
    """``card`` is a UUID without "GPU-"."""
    try:
        return Path("/proc/net/unix").read_bytes().count(f"@{_PREFIX}/{card}/".encode())
    except OSError:
        return 0


def _cards_with_context(cuda: ctypes.CDLL) -> list[str]:
    """No call here starts CUDA or makes a context. Each gives 0 for success."""
    number, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    name, cards = ctypes.create_string_buffer(16), []
    for index in range(0 if cuda.cuDeviceGetCount(ctypes.byref(number)) else number.value):
        failed = cuda.cuDevicePrimaryCtxGetState(index, ctypes.byref(flags), ctypes.byref(active))
        if not failed and active.value and not cuda.cuDeviceGetUuid(name, index):
            cards.append(str(uuid.UUID(bytes=name.raw)))
    return cards
