"""Quantising a matrix for each recipe, and the 32x4x4 swizzle."""

from __future__ import annotations

import functools
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import ScalingType, SwizzleType

from scaledmm import quantizer_plan as plans
from scaledmm.eager import is_plain
from scaledmm.launch import PLANS_KEPT, Launch, Layout, Spec, device_of, empty, layout_of
from scaledmm.problem import FP4, round_up, swizzled_size
from scaledmm.targets import target_of

_SCALING = {
    "tensorwise": ScalingType.TensorWise,
    "rowwise": ScalingType.RowWise,
    "1x128": ScalingType.BlockWise1x128,
    "128x128": ScalingType.BlockWise128x128,
    "mxfp8": ScalingType.BlockWise1x32,
    "mxfp4": ScalingType.BlockWise1x32,
    "nvfp4": ScalingType.BlockWise1x16,
    "nvfp4_two_level": ScalingType.BlockWise1x16,
}
_plan_groups = functools.lru_cache(PLANS_KEPT)(plans.plan_groups)
_plan_swizzle = functools.lru_cache(PLANS_KEPT)(plans.plan_swizzle)


class Quantized(NamedTuple):
    """A matrix and its scales, as :func:`scaled_mm` takes its first operand."""

    data: Tensor
    scale: Tensor | list[Tensor]
    recipe: ScalingType | list[ScalingType]
    swizzle: SwizzleType

    def t(self) -> Quantized:
        """The same as the second operand: for ``x @ w.T``, pass ``quantize(w, ...).t()``."""
        scale, recipe = self.scale, self.recipe
        by_row = not isinstance(recipe, list) and recipe.value == ScalingType.RowWise.value
        if by_row and isinstance(scale, Tensor) and self.data.dim() == 2:
            scale = scale.t()
        return Quantized(self.data.transpose(-2, -1), scale, self.recipe, self.swizzle)


def quantize(
    x: Tensor,
    recipe: str,
    *,
    dtype: torch.dtype | None = None,
    swizzle: SwizzleType | None = None,
) -> Quantized:
    """Quantise ``x``, of shape (rows, K), along K.

    ``recipe`` is "tensorwise", "rowwise", "1x128", "128x128", "mxfp8", "mxfp4", "nvfp4" or
    "nvfp4_two_level". ``dtype`` picks among the FP8 formats; the default is the one that the
    device multiplies. The MX and NVFP4 recipes need ``swizzle``. No gradient flows through.
    "rowwise", "1x128" and "128x128" also take (groups, rows, K), and treat each matrix alone.
    """
    if recipe not in _SCALING:
        raise ValueError(f"unknown recipe {recipe!r}\nhint: use one of {', '.join(_SCALING)}")
    if swizzle is None and plans.is_micro(recipe):
        raise ValueError(
            f"{recipe} needs a swizzle\nhint: SwizzleType.SWIZZLE_32_4_4 or SwizzleType.NO_SWIZZLE"
        )
    swizzle = SwizzleType.NO_SWIZZLE if swizzle is None else swizzle
    if dtype is None:
        dtype = FP4 if plans.is_fp4(recipe) else native_fp8(x.device)
    swizzled = swizzle.value == SwizzleType.SWIZZLE_32_4_4.value
    x = x.detach()
    run = _run if is_plain([x]) and type(dtype) is torch.dtype else torch.ops.scaledmm.quantize
    data, scale, *second = run(x, recipe, dtype, swizzled)
    if second:
        return Quantized(
            data, [scale, *second], [_SCALING[recipe], ScalingType.TensorWise], swizzle
        )
    if recipe in ("1x128", "128x128"):
        scale = scale.transpose(-2, -1)
    elif recipe == "rowwise" and x.dim() == 2:
        scale = scale.unsqueeze(1)
    return Quantized(data, scale, _SCALING[recipe], swizzle)


def swizzle_scales(scale: Tensor) -> Tensor:
    """One-byte scales of shape (rows, blocks) in the 32x4x4 order, flat and padded with zeros."""
    swizzled: Tensor = torch.ops.scaledmm.swizzle_scales(scale)
    return swizzled


def native_fp8(device: torch.device) -> torch.dtype:
    on_mi300 = torch.version.hip is not None and device.type == "cuda" and _is_gfx942(device)
    return torch.float8_e4m3fnuz if on_mi300 else torch.float8_e4m3fn


def _is_gfx942(device: torch.device) -> bool:
    return str(torch.cuda.get_device_properties(device).gcnArchName).startswith("gfx942")


@torch.library.custom_op("scaledmm::quantize", mutates_args=())
def _quantize(x: Tensor, recipe: str, dtype: torch.dtype, swizzle: bool) -> list[Tensor]:
    return _run(x, recipe, dtype, swizzle)


def _run(x: Tensor, recipe: str, dtype: torch.dtype, swizzle: bool) -> list[Tensor]:
    outputs, launches, device = _plan(layout_of(x), recipe, dtype, swizzle)
    results = [empty(*output, device) for output in outputs]
    tensors = dict(zip(("data", "scale", "second"), results, strict=False), x=x)
    if plans.needs_first_pass(recipe):
        tensors["partials"] = empty((plans.PARTIALS,), torch.int32, device)
    for launch in launches:
        if size := plans.shared_size(launch):
            tensors["shared"] = torch.zeros(size, dtype=torch.int32, device=device)
        launch.run(tensors, device)
    return results


@functools.lru_cache(PLANS_KEPT)
def _plan(
    layout: Layout, recipe: str, dtype: torch.dtype, swizzle: bool
) -> tuple[list[plans.Output], list[Launch], torch.device]:
    device, x = layout[0], Spec(*layout[1:])
    outputs = plans.outputs(x.shape, recipe, dtype, swizzle)
    return outputs, plans.plan(x, recipe, dtype, swizzle, target_of(device)), device


def _quantize_outputs(x: Tensor, recipe: str, dtype: torch.dtype, swizzle: bool) -> list[Tensor]:
    return [empty(*output, x.device) for output in plans.outputs(x.shape, recipe, dtype, swizzle)]


@torch.library.custom_op("scaledmm::quantize_groups", mutates_args=())
def _quantize_groups(x: Tensor, offs: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Rowwise, with scales of their own for the groups into which ``offs`` divides K."""
    data, scale = _quantize_groups_outputs(x, offs, dtype)
    tensors = {"x": x, "offsets": offs, "data": data, "scale": scale}
    _plan_groups(Spec.of(x), Spec.of(offs), dtype, target_of(x.device)).run(tensors, x.device)
    return [data, scale]


def _quantize_groups_outputs(x: Tensor, offs: Tensor, dtype: torch.dtype) -> list[Tensor]:
    plans.outputs(x.shape, "tensorwise", dtype, swizzle=False)  # checks the rank and the dtype
    if offs.dtype != torch.int32 or offs.dim() != 1:
        raise ValueError("offs must be torch.int32 with one dimension")
    (rows, k), device = x.shape, device_of({"x": x, "offs": offs})
    data = empty((rows, round_up(k, 16)), dtype, device)
    return [data, empty((offs.shape[0], rows), torch.float32, device)]


@torch.library.custom_op("scaledmm::swizzle_scales", mutates_args=())
def _swizzle_scales(scale: Tensor) -> Tensor:
    out = _swizzle_output(scale)
    _plan_swizzle(Spec.of(scale)).run({"scale": scale, "out": out}, scale.device)
    return out


def _swizzle_output(scale: Tensor) -> Tensor:
    if scale.dim() != 2 or scale.dtype.itemsize != 1:
        raise ValueError(
            f"scale is {scale.dtype} of shape {tuple(scale.shape)}; it must have one byte a value "
            "and the shape (rows, blocks)"
        )
    return empty((swizzled_size(*scale.shape),), scale.dtype, scale.device)


_quantize.register_fake(_quantize_outputs)
_quantize_groups.register_fake(_quantize_groups_outputs)
_swizzle_scales.register_fake(_swizzle_output)
