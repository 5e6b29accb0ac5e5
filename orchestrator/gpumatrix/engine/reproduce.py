"""What a run stores so that ``summary.reproduce`` can give the command for any of its results."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from gpumatrix import defaults
from gpumatrix.engine.autotuning import policy_of
from gpumatrix.engine.request import Request
from gpumatrix.matrix import Matrix, Suite, references

# Variables of the caller's shell that change what kernels do, and that never hold a secret.
_SWITCHES = """
    CUBLAS_WORKSPACE_CONFIG CUDA_LAUNCH_BLOCKING NVIDIA_TF32_OVERRIDE PYTHONHASHSEED
    PYTORCH_ALLOC_CONF PYTORCH_CUDA_ALLOC_CONF PYTORCH_NO_CUDA_MEMORY_CACHING
    TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCHDYNAMO_DISABLE TRITON_DEBUG TRITON_F32_DEFAULT
    TRITON_INTERPRET
"""
SWITCHES = frozenset(_SWITCHES.split())


def flags_of(request: Request, suite: Suite | None) -> dict[str, object]:
    """The options that can change a test's outcome, for a suite of the matrix or for none."""
    policy = policy_of(request, suite)
    return {
        "--matrix": request.matrix,
        "--address": request.address,
        "--simulate": request.simulate,
        "--wait": request.wait and f"{request.wait:g}",
        "--timeout": request.timeout and f"{request.timeout:g}",
        "--collect-timeout": request.collect_timeout and f"{request.collect_timeout:g}",
        "--autotune": policy if policy != defaults.AUTOTUNE else None,
        "--suite": suite and suite.name,
    }


def remember(request: Request, matrix: Matrix, suites: Iterable[Suite]) -> dict[str, Any]:
    """Keys for ``Run.request``. The matrix supplies the rest when the command is run."""
    suites = list(suites)

    def words(suite: str) -> list[str]:
        given = flags_of(request, matrix.suites.get(suite))
        return [word for flag, value in given.items() if value for word in (flag, str(value))]

    inherited = frozenset() if request.address else SWITCHES & os.environ.keys()
    shown = sorted(inherited - references.names_in_matrix(matrix))
    return {
        "reproduce": {suite.name: words(suite.name) for suite in suites},
        "switches": {name: os.environ[name] for name in shown},
        "whole_suites": [s.name for s in suites if s.command or "--pyargs" in s.args],
    }
