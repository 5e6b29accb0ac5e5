"""The variant that plain pytest runs in, and is judged as."""

from __future__ import annotations

import os

import pytest

from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix, Variant, references
from gpumatrix.model import DEFAULT_VARIANT

VARIABLE = "GPUMATRIX_VARIANT"


def enter_variant(matrix: Matrix, patch: pytest.MonkeyPatch, args: list[str] | None) -> Variant:
    """Set the variables of the variant that ``GPUMATRIX_VARIANT`` names, and add its arguments.

    ``args`` are pytest's, or None where they have been parsed already. Raises ``UsageError``.
    """
    name = os.environ.get(VARIABLE) or DEFAULT_VARIANT
    variant = matrix.variant(name, VARIABLE)
    if variant.check:
        hint = f"use `gpumatrix run --variant {name}`"
        raise UsageError(f"{VARIABLE}: plain pytest cannot run the built-in variant {name}", hint)
    if variant.args and args is None:
        hint = "install gpumatrix, or load it with -p gpumatrix.plugin.main"
        raise UsageError(f"a conftest loads the plugin too late for the args of {name!r}", hint)
    if args is not None:
        args[:0] = variant.args
    if "PYTEST_XDIST_WORKER" not in os.environ:  # a worker has inherited them
        for key, value in references.expand(
            variant.env, os.environ, f"variant {name!r}"
        ).env.items():
            patch.setenv(key, value)
    patch.setenv(VARIABLE, name)
    return variant
