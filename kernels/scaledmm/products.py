"""The products, with the signatures of their namesakes in ``torch.nn.functional``."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

from scaledmm import product_ops  # noqa: F401 - it registers the ops
from scaledmm.eager import PLAIN_TYPES, alike, is_plain, is_traced
from scaledmm.launch import PLANS_KEPT
from scaledmm.product_plans import Plan, cached_plan, in_order, launch_plan, plan_for
from scaledmm.targets import get_sm_carveout


def scaled_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor | list[Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: Tensor | list[Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """``(mat_a * scale_a) @ (mat_b * scale_b) + bias``, for a row-major A and a column-major B."""
    if contraction_dim:
        _check_contraction(contraction_dim, mat_a, mat_b)
    left = (mat_a, scale_a, scale_recipe_a, swizzle_a)
    right = (mat_b, scale_b, scale_recipe_b, swizzle_b)
    return _product("bias", left, right, bias, output_dtype or torch.bfloat16, use_fast_accum)


def scaled_grouped_mm(
    mat_a: Tensor,
    mat_b: Tensor,
    scale_a: Tensor | list[Tensor],
    scale_recipe_a: ScalingType | list[ScalingType],
    scale_b: Tensor | list[Tensor],
    scale_recipe_b: ScalingType | list[ScalingType],
    swizzle_a: SwizzleType | list[SwizzleType] | None = None,
    swizzle_b: SwizzleType | list[SwizzleType] | None = None,
    bias: Tensor | None = None,
    offs: Tensor | None = None,
    output_dtype: torch.dtype | None = torch.bfloat16,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Tensor:
    """A scaled product for each group. ``offs`` holds the groups' ends, as int32.

    Scales are rowwise, or 1x128 and 128x128 where no block can lie in two groups.
    The host never reads ``offs``. Rows or columns past its last value are zero in the result.
    """
    if contraction_dim:
        _check_contraction(contraction_dim, mat_a, mat_b)
    if bias is not None:
        raise ValueError("a grouped product takes no bias, here or in PyTorch")
    left = (mat_a, scale_a, scale_recipe_a, swizzle_a)
    right = (mat_b, scale_b, scale_recipe_b, swizzle_b)
    return _product("offsets", left, right, offs, output_dtype or torch.bfloat16, use_fast_accum)


#: A matrix, its scales, their recipes and their swizzles.
_Side = tuple[Tensor, Any, Any, Any]


class _Repeat(NamedTuple):
    """A plain call with one scale a side and aligned tensors, ready to be made again."""

    fits: Callable[..., bool]
    plan: Plan
    options: tuple[object, ...]  # while these live, no other object gets one of their ids


_repeats: dict[tuple[object, ...], _Repeat] = {}


def forget_plans() -> None:
    """For tests, which change how plans are made."""
    _repeats.clear()
    cached_plan.cache_clear()


def _product(
    role: str, left: _Side, right: _Side, extra: Tensor | None, out_dtype: torch.dtype, fast: bool
) -> Tensor:
    """``extra`` is a plain product's bias or a grouped one's offsets, as ``role`` says."""
    (a, scale_a, recipe_a, swizzle_a), (b, scale_b, recipe_b, swizzle_b) = left, right
    key = None
    if not is_traced() and type(a) in PLAIN_TYPES and type(b) in PLAIN_TYPES:
        # To hash or read an enum of torch's takes ten times as long as to take its id.
        key = (
            role, a.shape, b.shape, extra is None, get_sm_carveout(), torch.is_grad_enabled(),
            id(recipe_a), id(recipe_b), id(swizzle_a), id(swizzle_b), id(out_dtype), id(fast),
        )  # fmt: skip
        given = (a, b, scale_a, scale_b) if extra is None else (a, b, scale_a, scale_b, extra)
        if (repeat := _repeats.get(key)) and repeat.fits(*given) and _are_aligned(given):
            return launch_plan(repeat.plan, given, out_dtype)
    scales_a, scales_b = _listed(scale_a), _listed(scale_b)
    recipes_a = _numbers("scale_recipe_a", recipe_a, ScalingType)
    swizzles_a = _numbers("swizzle_a", swizzle_a, SwizzleType)
    recipes_b = _numbers("scale_recipe_b", recipe_b, ScalingType)
    swizzles_b = _numbers("swizzle_b", swizzle_b, SwizzleType)
    tensors = in_order(a, b, scales_a, scales_b, extra)
    if is_plain(tensors) and type(out_dtype) is torch.dtype and type(fast) is bool:
        scalings = (len(scales_a), recipes_a, swizzles_a), (len(scales_b), recipes_b, swizzles_b)
        found = plan_for(role, tensors, scalings, out_dtype, fast)
        options = recipe_a, recipe_b, swizzle_a, swizzle_b
        has_lists = any(isinstance(x, list | tuple) for x in (scale_a, scale_b, *options))
        if key and not has_lists and _are_aligned(tensors):
            if len(_repeats) >= PLANS_KEPT:
                _repeats.clear()
            _repeats[key] = _Repeat(alike(tensors), found, options)
        return launch_plan(found, tensors, out_dtype)
    op = torch.ops.scaledmm.scaled_mm if role == "bias" else torch.ops.scaledmm.scaled_grouped_mm
    out: Tensor = op.default(
        *(a, b, scales_a, list(recipes_a), list(swizzles_a)),
        *(scales_b, list(recipes_b), list(swizzles_b), extra, out_dtype, fast),
    )
    return out


def _are_aligned(tensors: Sequence[Tensor]) -> bool:
    addresses = 0
    for x in tensors:
        addresses |= x.data_ptr()
    return not addresses % 16


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, (list, tuple)) else [value]


def _numbers(name: str, members: Any, kind: type) -> tuple[int, ...]:
    if members is None:
        return ()
    if isinstance(members, kind):
        return (members.value,)  # type: ignore[attr-defined]
    numbers = []
    for member in _listed(members):
        if not isinstance(member, kind):
            raise TypeError(
                f"{name} is a {type(member).__name__}; it must be a "
                f"torch.nn.functional.{kind.__name__.lstrip('_')}, or a list of them"
            )
        numbers.append(member.value)  # type: ignore[attr-defined]
    return tuple(numbers)


def _check_contraction(dims: Sequence[int], a: Tensor, b: Tensor) -> None:
    if not (len(dims) == 2 and dims[0] in (-1, a.dim() - 1) and dims[1] in (-2, b.dim() - 2)):
        raise ValueError(
            f"contraction_dim is {tuple(dims)}; K must be mat_a's last dimension and mat_b's last "
            "but one"
        )
