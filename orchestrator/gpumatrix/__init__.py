"""Run a pytest suite across a mixed GPU pool and judge it by a hardware matrix.

Every pytest process imports this package, and workers do so before pytest: PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpumatrix.engine import Request, run
    from gpumatrix.errors import GpumatrixError
    from gpumatrix.matrix import load_matrix
    from gpumatrix.model import Outcome, Result, Run, Verdict
    from gpumatrix.store import Store

__all__ = [
    "GpumatrixError",
    "Outcome",
    "Request",
    "Result",
    "Run",
    "Store",
    "Verdict",
    "load_matrix",
    "run",
]
_HOMES = {
    "GpumatrixError": "errors",
    "Request": "engine",
    "Store": "store",
    "load_matrix": "matrix",
    "run": "engine",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'model')}"), name)
