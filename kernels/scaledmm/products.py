"""The products, with the signatures of their namesakes in ``torch.nn.functional``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

from scaledmm import problem
from scaledmm.eager import PLAIN_TYPES, alike, is_plain, is_traced
from scaledmm.launch import (
    PLANS_KEPT,
    Launch,
    Layout,
    Spec,
    device_of,
    empty,
    layout_of,
    one_device,
)
from scaledmm.plan import plan
from scaledmm.problem import Given
from scaledmm.targets import get_sm_carveout, target_of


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
#: The number of an operand's scales, and the numbers of its recipes and of its swizzles.
_Scaling = tuple[int, tuple[int, ...], tuple[int, ...]]


class _Plan(NamedTuple):
    launch: Launch
    names: list[str]  # the launch's, for the inputs
    shape: tuple[int, ...]  # of the result
    device: torch.device


class _Repeat(NamedTuple):
    """A plain call with one scale a side and aligned tensors, ready to be made again."""

    fits: Callable[..., bool]
    plan: _Plan
    options: tuple[object, ...]  # while these live, no other object gets one of their ids


_repeats: dict[tuple[object, ...], _Repeat] = {}


def forget_plans() -> None:
    """For tests, which change how plans are made."""
    _repeats.clear()
    _plan.cache_clear()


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
            return _launch(repeat.plan, given, out_dtype)
    scales_a, scales_b = _listed(scale_a), _listed(scale_b)
    recipes_a = _numbers("scale_recipe_a", recipe_a, ScalingType)
    swizzles_a = _numbers("swizzle_a", swizzle_a, SwizzleType)
    recipes_b = _numbers("scale_recipe_b", recipe_b, ScalingType)
    swizzles_b = _numbers("swizzle_b", swizzle_b, SwizzleType)
    tensors = _in_order(a, b, scales_a, scales_b, extra)
    if is_plain(tensors) and type(out_dtype) is torch.dtype and type(fast) is bool:
        scalings = (len(scales_a), recipes_a, swizzles_a), (len(scales_b), recipes_b, swizzles_b)
        found = _plan_for(role, tensors, scalings, out_dtype, fast)
        options = recipe_a, recipe_b, swizzle_a, swizzle_b
        has_lists = any(isinstance(x, list | tuple) for x in (scale_a, scale_b, *options))
        if key and not has_lists and _are_aligned(tensors):
            if len(_repeats) >= PLANS_KEPT:
                _repeats.clear()
            _repeats[key] = _Repeat(alike(tensors), found, options)
        return _launch(found, tensors, out_dtype)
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
    return _run("bias", _in_order(a, b, scales_a, scales_b, bias), scalings, out_dtype, fast)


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
    return _run("offsets", _in_order(a, b, scales_a, scales_b, offs), scalings, out_dtype, fast)


def _scaling(scales: Sequence[Tensor], recipes: Sequence[int], swizzles: Sequence[int]) -> _Scaling:
    return len(scales), tuple(recipes), tuple(swizzles)


def _in_order(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    scales_b: Sequence[Tensor],
    extra: Tensor | None,
) -> list[Tensor]:
    return [a, b, *scales_a, *scales_b] if extra is None else [a, b, *scales_a, *scales_b, extra]


def _names(count_a: int, count_b: int, role: str) -> list[str]:
    """Of the tensors of :func:`_in_order`. Scales past the second are there only to be refused."""
    names = ["a", "b"]
    for side, count in ("a", count_a), ("b", count_b):
        names += [f"second_{side}" if index else f"scale_{side}" for index in range(count)]
    return [*names, role]


def _run(
    role: str,
    inputs: Sequence[Tensor],
    scalings: tuple[_Scaling, _Scaling],
    out_dtype: torch.dtype,
    fast: bool,
) -> Tensor:
    return _launch(_plan_for(role, inputs, scalings, out_dtype, fast), inputs, out_dtype)


def _plan_for(
    role: str,
    inputs: Sequence[Tensor],
    scalings: tuple[_Scaling, _Scaling],
    out_dtype: torch.dtype,
    fast: bool,
) -> _Plan:
    return _plan(role, scalings, out_dtype, fast, get_sm_carveout(), *map(layout_of, inputs))


def _launch(found: _Plan, inputs: Sequence[Tensor], out_dtype: torch.dtype) -> Tensor:
    launch, names, shape, device = found
    tensors = dict(zip(names, inputs))  # noqa: B905 (the keyword would cost a fifth of a µs)
    out = tensors["out"] = empty(shape, out_dtype, device)
    launch.run(tensors, device)
    return out


@functools.lru_cache(PLANS_KEPT)
def _plan(
    role: str,
    scalings: tuple[_Scaling, _Scaling],
    out_dtype: torch.dtype,
    fast: bool,
    carveout: int,
    *layouts: Layout,
) -> _Plan:
    (count_a, *numbers_a), (count_b, *numbers_b) = scalings
    names = _names(count_a, count_b, role)
    device = one_device({name: layout[0] for name, layout in zip(names, layouts, strict=False)})
    a, b, *rest = (Spec(*layout[1:]) for layout in layouts)
    left = Given(a, tuple(rest[:count_a]), *numbers_a)
    right = Given(b, tuple(rest[count_a : count_a + count_b]), *numbers_b)
    extra = rest[-1] if len(rest) > count_a + count_b else None
    describe = problem.dense if role == "bias" else problem.grouped
    described = describe(left, right, extra, out_dtype, fast)
    return _Plan(plan(described, target_of(device), carveout), names, described.out_shape, device)


def _device(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    scales_b: Sequence[Tensor],
    role: str,
    extra: Tensor | None,
) -> torch.device:
    names = _names(len(scales_a), len(scales_b), role)
    return device_of(dict(zip(names, _in_order(a, b, scales_a, scales_b, extra), strict=False)))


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
