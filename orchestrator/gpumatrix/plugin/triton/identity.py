"""Which kernel an object of Triton's stands for."""

from __future__ import annotations

import inspect
from typing import Any

from gpumatrix.model.kernels import KernelId


def innermost(kernel: Any) -> Any:
    """What ``triton.jit`` made, under any autotuners, heuristics and wrappers of their kind."""
    while hasattr(kernel, "fn") and not inspect.isfunction(kernel.fn):
        kernel = kernel.fn
    return kernel


def kernel_id(kernel: Any) -> KernelId:
    """Of a compiled or an interpreted function, or of a wrapper around one."""
    inner = innermost(kernel)
    function = getattr(inner, "fn", inner)
    return KernelId(str(function.__module__), function.__qualname__)
