"""The outputs and the launches of the quantisers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from scaledmm.device import quantizers as kernels
from scaledmm.device.variant import Quantizer
from scaledmm.launch import Launch, Slot, Spec
from scaledmm.problem import FORMATS, FP4, LONGEST_SIDE, WIDE_DTYPES, cdiv, round_up, swizzled_size
from scaledmm.targets import Target


class Shape(NamedTuple):
    """Of the tile that a program takes."""

    rows: int
    k: int
    warps: int


#: Values along K that share a scale.
WIDTHS = {
    "tensorwise": 0,
    "rowwise": 0,
    "1x128": 128,
    "128x128": 128,
    "mxfp8": 32,
    "mxfp4": 32,
    "nvfp4": 16,
    "nvfp4_two_level": 16,
}
#: The recipes that also take a stack of matrices.
STACKED = ("rowwise", "1x128", "128x128")
_SHAPES = {
    "tensorwise": Shape(4, 1024, 4),
    "1x128": Shape(32, 128, 4),
    "128x128": Shape(128, 128, 8),
    "mxfp8": Shape(16, 256, 4),
    "mxfp4": Shape(8, 1024, 4),
    "nvfp4": Shape(8, 1024, 4),
    "nvfp4_two_level": Shape(8, 1024, 4),
}
_FIRST_PASS = Shape(8, 1024, 8)
_COLUMNS = Shape(64, 128, 8)
_COLUMNS_ONCE = Shape(64, 256, 8)
_PATIENCE = 256  # looks at memory, before a program stops waiting for the others
_LONGEST_ROW_IN_REGISTERS = 32768
PARTIALS = 512

Output = tuple[tuple[int, ...], torch.dtype]


def is_fp4(recipe: str) -> bool:
    return "fp4" in recipe


def is_micro(recipe: str) -> bool:
    return WIDTHS[recipe] in (16, 32)


def needs_first_pass(recipe: str) -> bool:
    return recipe in ("tensorwise", "nvfp4_two_level")


def outputs(shape: Sequence[int], recipe: str, dtype: torch.dtype, swizzle: bool) -> list[Output]:
    """The data and its scales, all contiguous. Sizes may be symbolic."""
    if recipe not in WIDTHS:
        raise ValueError(f"unknown recipe {recipe!r}\nhint: use one of {', '.join(WIDTHS)}")
    if len(shape) != 2 and (len(shape) != 3 or recipe not in STACKED):
        raise ValueError(
            f"x has shape {tuple(shape)}; it must have 2 dimensions, or 3 for {', '.join(STACKED)}"
        )
    if dtype not in FORMATS or (dtype == FP4) != is_fp4(recipe):
        options = " or ".join(str(x) for x in FORMATS if (x == FP4) == is_fp4(recipe))
        raise ValueError(f"dtype is {dtype}; for {recipe} it must be {options}")
    if swizzle and not is_micro(recipe):
        raise ValueError(f"{recipe} scales cannot be swizzled; only those of MX and NVFP4 can")
    *stack, rows, k = shape
    if is_fp4(recipe) and k % 2:
        raise ValueError(f"x has rows of {k} values; FP4 packs pairs, so they must be even")
    data: Output = ((*stack, rows, k // 2 if is_fp4(recipe) else k), dtype)
    whole: list[Output] = [((), torch.float32)] if needs_first_pass(recipe) else []
    if recipe == "tensorwise":
        return [data, *whole]
    if recipe == "rowwise":
        return [data, ((*stack, rows), torch.float32)]
    blocks = cdiv(k, WIDTHS[recipe])
    if recipe == "1x128":
        return [data, ((*stack, blocks, rows), torch.float32)]
    if recipe == "128x128":
        return [data, ((*stack, cdiv(rows, 128), round_up(blocks, 4)), torch.float32)]
    codes = torch.float8_e8m0fnu if WIDTHS[recipe] == 32 else torch.float8_e4m3fn
    return [data, ((swizzled_size(rows, blocks),) if swizzle else (rows, blocks), codes), *whole]


def plan(
    x: Spec,
    recipe: str,
    dtype: torch.dtype,
    swizzle: bool,
    target: Target,
    shape: Shape | None = None,
) -> list[Launch]:
    """``shape`` is for the tuner."""
    _check(x)
    if recipe == "rowwise":
        return [_rowwise(x, dtype, target, shape)]
    *stack, rows, k = x.shape
    shape = shape or _for(target, _SHAPES[recipe])
    width = WIDTHS[recipe]
    scale_rows, blocks = rows, cdiv(k, width or 1)
    if swizzle or recipe == "128x128":
        scale_rows, blocks = round_up(rows, 128), round_up(blocks, 4)
    across = cdiv(blocks * (width or 1), shape.k)
    programs = cdiv(scale_rows, shape.rows) * across
    arguments = _source(x) | {
        "scale": Slot("scale", torch.uint8 if is_micro(recipe) else torch.float32),
        "whole_scale": None,
        "partials": None,
        "across": max(across, 1),
        "scale_blocks": blocks if rows else 0,
        "group_tiles": programs if stack else None,
        "x_group": x.strides[0] if stack else None,
    }
    programs *= math.prod(stack)
    launches, partials = [], 0
    if needs_first_pass(recipe):
        partials = 4 if target.backend == "cpu" else PARTIALS
        arguments["partials"] = Slot("partials", torch.int32)
        arguments["whole_scale"] = Slot("second" if width else "scale", torch.float32)
        first = Quantizer(_for(target, _FIRST_PASS).rows, _FIRST_PASS.k, partials=partials)
        options = {"num_warps": _FIRST_PASS.warps}
        launches = [Launch(kernels.largest_magnitudes, partials, arguments | {"Q": first}, options)]
        programs = max(programs, 1)  # an empty tensor has a scale too
    arguments["Q"] = _constants(
        shape,
        dtype,
        target,
        recipe=recipe,
        width=width,
        swizzled=swizzle,
        packed=is_fp4(recipe) and target.capability >= 86 and x.dtype.itemsize == 2,
        # Only FP4 is short of instructions, so only it is worth a second compile without masks.
        ragged=not is_fp4(recipe) or (programs * shape.rows * shape.k != rows * k),
        partials=partials,
        native_e4m3=width == 16 and target.has_format(torch.float8_e4m3fn),
    )
    return [*launches, Launch(kernels.quantize_blocks, programs, arguments, _options(shape))]


def shared_size(launch: Launch) -> int:
    """How many int32 zeros its programs need to talk to each other."""
    if "shared" not in launch.arguments:
        return 0
    tile: Quantizer = launch.arguments["Q"]
    strips = launch.programs // cdiv(launch.arguments["K"], tile.block_k)
    return strips * (tile.block_rows + int(kernels.COUNT_ROOM.value))


def plan_groups(
    x: Spec, offs: Spec, dtype: torch.dtype, target: Target, shape: Shape | None = None
) -> Launch:
    """Rowwise for each group along K. The data's rows are padded to a multiple of 16."""
    _check(x)
    rows, k = x.shape
    shape = shape or _COLUMNS
    arguments = _source(x) | {
        "offsets": Slot("offsets", torch.int32, aligned=False),
        "groups": offs.shape[0],
        "offsets_stride": offs.strides[0],
        "data_group": 0,
        "data_row": round_up(k, 16),
        "Q": _constants(shape, dtype, target),
    }
    programs = (offs.shape[0] + 1) * cdiv(rows, shape.rows)
    return Launch(kernels.quantize_columns, programs, arguments, _options(shape))


def plan_swizzle(scale: Spec) -> Launch:
    (rows, blocks), strides = scale.shape, scale.strides
    arguments = {
        "scale": Slot("scale", torch.uint8, scale.aligned),
        "out": Slot("out", torch.uint8),
        "R": rows,
        "blocks": blocks,
        "scale_row": strides[0],
        "scale_block": strides[1],
    }
    return Launch(kernels.swizzle_atoms, swizzled_size(rows, blocks) // 512, arguments, {})


def _rowwise(x: Spec, dtype: torch.dtype, target: Target, shape: Shape | None) -> Launch:
    *stack, rows, k = x.shape
    groups, arguments = math.prod(stack), _source(x)
    if x.strides[-2] == 1 and x.strides[-1] > 1:
        if once := _columns_once(x, dtype, target, shape):
            return once
        kernel, shape = kernels.quantize_columns, shape or _COLUMNS
        arguments |= {"offsets": None, "groups": groups, "offsets_stride": 0}
        arguments |= {"data_group": rows * k, "data_row": k, "Q": _constants(shape, dtype, target)}
    else:
        kernel, shape = kernels.quantize_rows, shape or _for(target, _row_shape(k, target))
        arguments["Q"] = _constants(shape, dtype, target, one_pass=k <= shape.k)
    return Launch(kernel, groups * cdiv(rows, shape.rows), arguments, _options(shape))


def _columns_once(
    x: Spec, dtype: torch.dtype, target: Target, shape: Shape | None
) -> Launch | None:
    """None unless all programs of a strip of rows can be on the device together."""
    *stack, rows, k = x.shape
    shape = shape or _COLUMNS_ONCE
    across, strips = cdiv(k, shape.k), math.prod(stack) * cdiv(rows, shape.rows)
    if target.backend == "hip" or not 1 < across <= target.processors:
        return None
    on_gpu = target.backend == "cuda"
    patience = _PATIENCE if on_gpu else min(_PATIENCE, 1)  # the interpreter runs one at a time
    prefetch = 128 // x.dtype.itemsize if on_gpu else 0
    arguments = _source(x) | {
        "shared": Slot("shared", torch.int32),
        "lead": 2 * target.processors,  # with twice as many, L2 loses tiles before they are read
        "Q": _constants(shape, dtype, target, patience=patience, prefetch=prefetch),
    }
    options = _options(shape)
    if on_gpu and x.dtype.itemsize == 2 and target.has_format(dtype):
        options["maxnreg"] = 64  # one more program fits on an SM, and nothing spills
    return Launch(kernels.quantize_columns_once, strips * across, arguments, options)


def _for(target: Target, shape: Shape) -> Shape:
    """The interpreter's time goes by the number of tiles, hardly by their size."""
    tall = min(max(shape.rows, 65536 // shape.k), 128)
    return shape._replace(rows=tall) if target.backend == "cpu" else shape


def _row_shape(k: int, target: Target) -> Shape:
    length = max(1 << (k - 1).bit_length(), 128)
    if length > _LONGEST_ROW_IN_REGISTERS:
        return Shape(1, 8192, 8)
    most_warps = 16 if target.backend == "cuda" else 8
    return Shape(max(4096 // length, 1), length, min(max(length // 1024, 4), most_warps))


def _check(x: Spec) -> None:
    if x.dtype not in WIDE_DTYPES:
        raise ValueError(f"x is {x.dtype}; it must be {' or '.join(map(str, WIDE_DTYPES))}")
    if max(x.shape) > LONGEST_SIDE:
        raise ValueError(f"x has a side of {max(x.shape)}; at most {LONGEST_SIDE}")


def _source(x: Spec) -> dict[str, Any]:
    return {
        "x": Slot("x", x.dtype, x.aligned),
        "data": Slot("data", torch.uint8),
        "scale": Slot("scale", torch.float32),
        "R": x.shape[-2],
        "K": x.shape[-1],
        "x_group": x.strides[0] if len(x.shape) == 3 else 0,
        "x_row": x.strides[-2],
        "x_k": x.strides[-1],
    }


def _constants(shape: Shape, dtype: torch.dtype, target: Target, **more: Any) -> Quantizer:
    largest = 6.0 if dtype == FP4 else torch.finfo(dtype).max
    return Quantizer(shape.rows, shape.k, FORMATS[dtype], largest, target.has_format(dtype), **more)


def _options(shape: Shape) -> dict[str, Any]:
    return {"num_warps": shape.warps}
