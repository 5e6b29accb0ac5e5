"""What NVML knows about reasons to doubt a timing."""

from __future__ import annotations

import contextlib
import functools
import os
from typing import Any

from gpumatrix.devices.idle_contexts import idle_contexts
from gpumatrix.devices.nvidia import NVIDIA
from gpumatrix.devices.vendor import optional

THROTTLED = "throttled"
FOREIGN_PROCESS = "foreign_process"

# Hardware slowdown, software and hardware thermal slowdown, and the power brake. The software
# power cap (0x4) is left out: it is the normal state of a card under a heavy kernel.
_THROTTLE_REASONS = 0x8 | 0x20 | 0x40 | 0x80
_open_libraries = contextlib.ExitStack()


def disturbances(uuid: str) -> tuple[str, ...]:
    """Flags for the card on which this process has a context. None where NVML does not tell."""
    library = _nvml(os.getpid())
    if library is None:
        return ()
    flags = []
    with contextlib.suppress(library.NVMLError):
        card = library.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        with contextlib.suppress(library.NVMLError):
            if library.nvmlDeviceGetCurrentClocksThrottleReasons(card) & _THROTTLE_REASONS:
                flags.append(THROTTLED)
        # In a container NVML gives the host's process ids, so ours can only be counted.
        if len(library.nvmlDeviceGetComputeRunningProcesses(card)) > 1 + idle_contexts(uuid):
            flags.append(FOREIGN_PROCESS)
    return tuple(flags)


@functools.cache
def _nvml(process: int) -> Any:
    """Starting NVML costs more than a measurement, so each process keeps it open."""
    return optional(lambda: _open_libraries.enter_context(NVIDIA.open()))
