"""The products, with the signatures of their namesakes in ``torch.nn.functional``."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

from scaledmm import problem
from scaledmm.launch import PLANS_KEPT, Launch, Spec, device_of, empty
from scaledmm.plan import plan
from scaledmm.problem import Given
from scaledmm.targets import Target, get_sm_carveout, target_of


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
    _check_contraction(contraction_dim, mat_a, mat_b)
    out: Tensor = torch.ops.scaledmm.scaled_mm.default(
        mat_a,
        mat_b,
        *_scaling("a", scale_a, scale_recipe_a, swizzle_a),
        *_scaling("b", scale_b, scale_recipe_b, swizzle_b),
        bias,
        output_dtype or torch.bfloat16,
        use_fast_accum,
    )
    return out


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
    _check_contraction(contraction_dim, mat_a, mat_b)
    if bias is not None:
        raise ValueError("a grouped product takes no bias, here or in PyTorch")
    out: Tensor = torch.ops.scaledmm.scaled_grouped_mm.default(
        mat_a,
        mat_b,
        *_scaling("a", scale_a, scale_recipe_a, swizzle_a),
        *_scaling("b", scale_b, scale_recipe_b, swizzle_b),
        offs,
        output_dtype or torch.bfloat16,
        use_fast_accum,
    )
    return out


def _scaling(
    side: str, scales: Any, recipes: Any, swizzles: Any
) -> tuple[list[Tensor], list[int], list[int]]:
    return (
        _listed(scales),
        _numbers(f"scale_recipe_{side}", recipes, ScalingType),
        _numbers(f"swizzle_{side}", swizzles, SwizzleType),
    )


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _numbers(name: str, members: Any, kind: type) -> list[int]:
    numbers = []
    for member in _listed(members):
        if not isinstance(member, kind):
            raise TypeError(
                f"{name} is a {type(member).__name__}; it must be a "
                f"torch.nn.functional.{kind.__name__.lstrip('_')}, or a list of them"
            )
        numbers.append(member.value)  # type: ignore[attr-defined]
    return numbers


def _check_contraction(dims: Sequence[int], a: Tensor, b: Tensor) -> None:
    if dims and not (
        len(dims) == 2 and dims[0] in (-1, a.dim() - 1) and dims[1] in (-2, b.dim() - 2)
    ):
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
    left, right = (a, scales_a, recipes_a, swizzles_a), (b, scales_b, recipes_b, swizzles_b)
    return _run("bias", left, right, bias, out_dtype, fast)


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
    left, right = (a, scales_a, recipes_a, swizzles_a), (b, scales_b, recipes_b, swizzles_b)
    return _run("offsets", left, right, offs, out_dtype, fast)


_Side = tuple[Tensor, Sequence[Tensor], Sequence[int], Sequence[int]]


def _run(
    role: str, a: _Side, b: _Side, extra: Tensor | None, out_dtype: torch.dtype, fast: bool
) -> Tensor:
    """``extra`` is a plain product's bias or a grouped one's offsets, as ``role`` says."""
    tensors = _named(a[0], b[0], a[1], b[1], role, extra)
    device = device_of(tensors)
    spec = None if extra is None else Spec.of(extra)
    launch, shape = _plan(
        role, _given(*a), _given(*b), spec, out_dtype, fast, target_of(device), get_sm_carveout()
    )
    out = tensors["out"] = empty(shape, out_dtype, device)
    launch.run(tensors, device)
    return out


def _named(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    scales_b: Sequence[Tensor],
    role: str,
    extra: Tensor | None,
) -> dict[str, Tensor]:
    tensors = {"a": a, "b": b}
    tensors.update(zip(("scale_a", "second_a"), scales_a, strict=False))
    tensors.update(zip(("scale_b", "second_b"), scales_b, strict=False))
    if extra is not None:
        tensors[role] = extra
    return tensors


def _given(
    matrix: Tensor, scales: Sequence[Tensor], recipes: Sequence[int], swizzles: Sequence[int]
) -> Given:
    return Given(Spec.of(matrix), tuple(map(Spec.of, scales)), tuple(recipes), tuple(swizzles))


@functools.lru_cache(PLANS_KEPT)
def _plan(
    role: str,
    a: Given,
    b: Given,
    extra: Spec | None,
    out_dtype: torch.dtype,
    fast: bool,
    target: Target,
    carveout: int,
) -> tuple[Launch, tuple[int, ...]]:
    describe = problem.dense if role == "bias" else problem.grouped
    described = describe(a, b, extra, out_dtype, fast)
    return plan(described, target, carveout), described.out_shape


# The rest of the checks wait for the real call: here, each would put a guard on a dynamic size.
@_scaled_mm.register_fake
def _(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    scales_a, _, _, scales_b, _, _, bias, out_dtype, _ = rest
    if a.dim() != 2 or b.dim() != 2:
        raise ValueError("mat_a and mat_b must have 2 dimensions")
    device = device_of(_named(a, b, scales_a, scales_b, "bias", bias))
    return empty((a.shape[0], b.shape[1]), out_dtype, device)


@_scaled_grouped_mm.register_fake
def _(a: Tensor, b: Tensor, *rest: Any) -> Tensor:
    scales_a, _, _, scales_b, _, _, offs, out_dtype, _ = rest
    if a.dim() not in (2, 3) or b.dim() not in (2, 3):
        raise ValueError("mat_a and mat_b must have 2 or 3 dimensions")
    if (offs is None) != (a.dim() == b.dim() == 3):
        raise ValueError("offs must be given if mat_a or mat_b has 2 dimensions, and only then")
    stack = () if a.dim() != b.dim() else (a.shape[0] if offs is None else offs.shape[0],)
    device = device_of(_named(a, b, scales_a, scales_b, "offsets", offs))
    return empty((*stack, a.shape[-2], b.shape[-1]), out_dtype, device)
