"""The products as PyTorch's custom ops, for every call that is not plain and eager."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from scaledmm.launch import device_of, empty
from scaledmm.product_plans import Scaling, in_order, launch_plan, names_of, plan_for


@torch.library.custom_op("scaledmm::scaled_mm", mutates_args=())
def _scaled_mm(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    recipes_a: Sequence[int],
    swizzles_a: Sequence[int],
    scales_b: Sequence[Tensor],
    recipes_b: Sequence[int],
    swizzles_b: Sequence[int],
    bias: Tensor | None,
    out_dtype: torch.dtype,
    fast: bool,
) -> Tensor:
    scalings = _scaling(scales_a, recipes_a, swizzles_a), _scaling(scales_b, recipes_b, swizzles_b)
    return _run("bias", in_order(a, b, scales_a, scales_b, bias), scalings, out_dtype, fast)


@torch.library.custom_op("scaledmm::scaled_grouped_mm", mutates_args=())
def _scaled_grouped_mm(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    recipes_a: Sequence[int],
    swizzles_a: Sequence[int],
    scales_b: Sequence[Tensor],
    recipes_b: Sequence[int],
    swizzles_b: Sequence[int],
    offs: Tensor | None,
    out_dtype: torch.dtype,
    fast: bool,
) -> Tensor:
    scalings = _scaling(scales_a, recipes_a, swizzles_a), _scaling(scales_b, recipes_b, swizzles_b)
    return _run("offsets", in_order(a, b, scales_a, scales_b, offs), scalings, out_dtype, fast)


def _scaling(scales: Sequence[Tensor], recipes: Sequence[int], swizzles: Sequence[int]) -> Scaling:
    return len(scales), tuple(recipes), tuple(swizzles)


def _run(
    role: str,
    inputs: Sequence[Tensor],
    scalings: tuple[Scaling, Scaling],
    out_dtype: torch.dtype,
    fast: bool,
) -> Tensor:
    return launch_plan(plan_for(role, inputs, scalings, out_dtype, fast), inputs, out_dtype)


def _device(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    scales_b: Sequence[Tensor],
    role: str,
    extra: Tensor | None,
) -> torch.device:
    names = names_of(len(scales_a), len(scales_b), role)
    return device_of(dict(zip(names, in_order(a, b, scales_a, scales_b, extra), strict=False)))


# The rest of the checks wait for the real call: here, each would put a guard on a dynamic size.
@_scaled_mm.register_fake
def _(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    scales_a, _, _, scales_b, _, _, bias, out_dtype, _ = rest
    if a.dim() != 2 or b.dim() != 2:
        raise ValueError("mat_a and mat_b must have 2 dimensions")
    device = _device(a, b, scales_a, scales_b, "bias", bias)
    return empty((a.shape[0], b.shape[1]), out_dtype, device)


@_scaled_grouped_mm.register_fake
def _(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    scales_a, _, _, scales_b, _, _, offs, out_dtype, _ = rest
    if a.dim() not in (2, 3) or b.dim() not in (2, 3):
        raise ValueError("mat_a and mat_b must have 2 or 3 dimensions")
    if (offs is None) != (a.dim() == b.dim() == 3):
        raise ValueError("offs must be given if mat_a or mat_b has 2 dimensions, and only then")
    stack = () if a.dim() != b.dim() else (a.shape[0] if offs is None else offs.shape[0],)
    device = _device(a, b, scales_a, scales_b, "offsets", offs)
    return empty((*stack, a.shape[-2], b.shape[-1]), out_dtype, device)
