"""A differentiable grouped product for training mixtures of experts."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import ScalingType

from scaledmm.launch import device_of, empty
from scaledmm.products import scaled_grouped_mm
from scaledmm.quantizers import native_fp8, quantize

_ROWWISE = ScalingType.RowWise
#: The quantisers of the tokens and of the weights.
_RECIPES = {"rowwise": ("rowwise", "rowwise"), "blockwise": ("1x128", "128x128")}


def fp8_grouped_mm(
    x: Tensor,
    weight: Tensor,
    offs: Tensor,
    *,
    use_fast_accum: bool = False,
    recipe: str = "rowwise",
) -> Tensor:
    """Each group of the rows of ``x`` (M, K) times its matrix in ``weight`` (groups, K, N).

    The inputs are bfloat16, float16 or float32, in any layout. The operands of the product, and
    of the two products of its gradient, are each quantised along the dimension that is summed.
    ``use_fast_accum`` holds for the forward product only.

    With ``recipe="blockwise"``, the product and the gradient of ``x`` take 1x128 by 128x128
    scales. The gradient of ``weight`` sums over groups of any size, and is rowwise in either case.
    """
    out: Tensor = torch.ops.scaledmm.fp8_grouped_mm(x, weight, offs, use_fast_accum, recipe)
    return out


@torch.library.custom_op("scaledmm::fp8_grouped_mm", mutates_args=())
def _fp8_grouped_mm(
    x: Tensor, weight: Tensor, offs: Tensor, fast: bool, recipe: str = "rowwise"
) -> Tensor:
    _check(x, weight, recipe)
    return _by_rows(x, weight, offs, x.dtype, fast, recipe)


@_fp8_grouped_mm.register_fake
def _(x: Tensor, weight: Tensor, offs: Tensor, fast: bool, recipe: str = "rowwise") -> Tensor:
    _check(x, weight, recipe)
    device = device_of({"x": x, "weight": weight, "offs": offs})
    return empty((x.shape[0], weight.shape[2]), x.dtype, device)


def _check(x: Tensor, weight: Tensor, recipe: str) -> None:
    if recipe not in _RECIPES:
        raise ValueError(f"unknown recipe {recipe!r}\nhint: use {' or '.join(_RECIPES)}")
    if x.dim() != 2 or weight.dim() != 3 or x.shape[1] != weight.shape[1]:
        raise ValueError(
            f"x has shape {tuple(x.shape)} and weight {tuple(weight.shape)}; they must be (M, K) "
            "and (groups, K, N)"
        )


def _by_rows(
    x: Tensor, weight: Tensor, offs: Tensor, dtype: torch.dtype, fast: bool, recipe: str
) -> Tensor:
    first, second = _RECIPES[recipe]
    a, b = quantize(x, first), quantize(weight.mT, second).t()
    return scaled_grouped_mm(
        *(a.data, b.data, a.scale, a.recipe, b.scale, b.recipe),
        offs=offs,
        output_dtype=dtype,
        use_fast_accum=fast,
    )


def _over_tokens(left: Tensor, right: Tensor, offs: Tensor, dtype: torch.dtype) -> Tensor:
    """``left[group].T @ right[group]``. No group's scales depend on another's tokens."""
    fp8 = native_fp8(left.device)
    a, scale_a = torch.ops.scaledmm.quantize_groups(left.detach().t(), offs, fp8)
    b, scale_b = torch.ops.scaledmm.quantize_groups(right.detach().t(), offs, fp8)
    return scaled_grouped_mm(
        a, b.t(), scale_a, _ROWWISE, scale_b, _ROWWISE, offs=offs, output_dtype=dtype
    )


def _save(ctx: Any, inputs: tuple[Tensor, Tensor, Tensor, bool, str], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.recipe = inputs[4]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None, None, None]:
    x, weight, offs = ctx.saved_tensors
    grad_x = grad_weight = None
    if ctx.needs_input_grad[0]:
        grad_x = _by_rows(grad, weight.mT, offs, x.dtype, fast=False, recipe=ctx.recipe)
    if ctx.needs_input_grad[1] and weight.stride(1) == 1:
        grad_weight = _over_tokens(grad, x, offs, weight.dtype).mT  # in the weight's own layout
    elif ctx.needs_input_grad[1]:
        grad_weight = _over_tokens(x, grad, offs, weight.dtype)
    return grad_x, grad_weight, None, None, None


_fp8_grouped_mm.register_autograd(_backward, setup_context=_save)
