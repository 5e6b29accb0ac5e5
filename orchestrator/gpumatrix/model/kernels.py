"""What test processes and the driver tell each other about Triton kernels."""

from __future__ import annotations

from typing import NamedTuple


class KernelId(NamedTuple):
    """A kernel, as every process and checkout names it, whatever its source or its line."""

    module: str
    name: str  # the qualified name of its function

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


class Unsupported(NamedTuple):
    """A worker's Triton lacks what a feature needs, so the worker runs without the feature."""

    purpose: str
    version: str  # Triton's
    missing: str
    feature: str = ""  # its module in ``plugin.triton``
