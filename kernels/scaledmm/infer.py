"""Works out the recipes of a call in the style of ``torch._scaled_mm``, which names none."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

from scaledmm.problem import FP4, cdiv, swizzled_size


def infer_scaling(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    *,
    swizzle: SwizzleType | None = None,
) -> dict[str, Any]:
    """The scales, recipes and swizzles as keywords: ``scaled_mm(a, b, **infer_scaling(...))``.

    Raises ValueError if no recipe fits, or if two fit that would give different results.
    ``swizzle`` settles the layout of MX and NVFP4 scales where their size cannot.
    """
    if mat_a.dim() != 2 or mat_b.dim() != 2:
        raise ValueError("mat_a and mat_b must have 2 dimensions")
    (m, k), n = mat_a.shape, mat_b.shape[1]
    dtypes = (scale_a.dtype, scale_b.dtype)
    if dtypes == (torch.float32, torch.float32) and mat_a.dtype != FP4:
        found = _float_scaling(scale_a, scale_b, m, n, k)
    elif dtypes == (torch.float8_e8m0fnu, torch.float8_e8m0fnu):
        found = _micro_scaling(scale_a, scale_b, m, n, k * (1 + (mat_a.dtype == FP4)), 32, swizzle)
    elif dtypes == (torch.float8_e4m3fn, torch.float8_e4m3fn) and mat_a.dtype == FP4:
        found = _micro_scaling(scale_a, scale_b, m, n, 2 * k, 16, swizzle)
    else:
        raise ValueError(
            f"no recipe has {mat_a.dtype} values with {dtypes[0]} and {dtypes[1]} scales, and "
            "sizes alone cannot tell MX from NVFP4\n"
            "hint: view MX scales as torch.float8_e8m0fnu, and NVFP4's as torch.float8_e4m3fn"
        )
    if found is None:
        raise ValueError(
            f"no recipe has scales of shapes {tuple(scale_a.shape)} and {tuple(scale_b.shape)} for "
            f"mat_a {tuple(mat_a.shape)} and mat_b {tuple(mat_b.shape)}"
        )
    return found


def _float_scaling(a: Tensor, b: Tensor, m: int, n: int, k: int) -> dict[str, Any] | None:
    """Where two of these recipes have one shape, they also put each scale on the same values."""
    for options in _outer_options, _block_options:
        left, right = options(a, m, k), options(b.t() if b.dim() == 2 else b, n, k)
        if left and right:
            return {
                "scale_a": left[0],
                "scale_recipe_a": left[1],
                "scale_b": b if options is _outer_options else right[0],
                "scale_recipe_b": right[1],
            }
    return None


def _outer_options(scale: Tensor, rows: int, k: int) -> tuple[Tensor, ScalingType] | None:
    if scale.numel() == 1:
        return scale, ScalingType.TensorWise
    return (scale, ScalingType.RowWise) if scale.shape == (rows, 1) else None


def _block_options(scale: Tensor, rows: int, k: int) -> tuple[Tensor, ScalingType] | None:
    if scale.shape == (rows, cdiv(k, 128)):
        return scale, ScalingType.BlockWise1x128
    if scale.shape == (cdiv(rows, 128), cdiv(k, 128)):
        return scale.t(), ScalingType.BlockWise128x128
    return None


def _micro_scaling(
    a: Tensor, b: Tensor, m: int, n: int, values: int, width: int, swizzle: SwizzleType | None
) -> dict[str, Any] | None:
    blocks = cdiv(values, width)
    layouts = [
        (SwizzleType.NO_SWIZZLE, m * blocks, n * blocks),
        (SwizzleType.SWIZZLE_32_4_4, swizzled_size(m, blocks), swizzled_size(n, blocks)),
    ]
    fitting = [
        layout
        for layout, size_a, size_b in layouts
        if (a.numel(), b.numel()) == (size_a, size_b)
        and (swizzle is None or swizzle.value == layout.value)
    ]
    if len(fitting) > 1:
        raise ValueError(
            f"ambiguous scales: for M, K, N = {m}, {values}, {n} swizzled and plain ones are "
            "equally many\nhint: pass swizzle=SwizzleType.SWIZZLE_32_4_4 or SwizzleType.NO_SWIZZLE"
        )
    if not fitting:
        return None
    recipe = ScalingType.BlockWise1x32 if width == 32 else ScalingType.BlockWise1x16
    return {
        "scale_a": a,
        "scale_recipe_a": recipe,
        "scale_b": b,
        "scale_recipe_b": recipe,
        "swizzle_a": fitting[0],
        "swizzle_b": fitting[0],
    }
