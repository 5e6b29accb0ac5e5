"""Checks a product's arguments, and describes it in the one form that planning understands.

Both operands are described as rows by K, so that B's columns are its "rows".
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import ScalingType, SwizzleType

from scaledmm.launch import Slot, Spec

FP4 = torch.float4_e2m1fn_x2
FORMATS = {
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float8_e4m3fnuz: "e4m3fnuz",
    FP4: "e2m1",
}
WIDE_DTYPES = (torch.bfloat16, torch.float16, torch.float32)

TENSORWISE = ScalingType.TensorWise.value
ROWWISE = ScalingType.RowWise.value
BLOCK_1X16 = ScalingType.BlockWise1x16.value
BLOCK_1X32 = ScalingType.BlockWise1x32.value
BLOCK_1X128 = ScalingType.BlockWise1x128.value
BLOCK_128X128 = ScalingType.BlockWise128x128.value
PLAIN = SwizzleType.NO_SWIZZLE.value
SWIZZLED = SwizzleType.SWIZZLE_32_4_4.value

# Row and column numbers are 32-bit in the kernels, with room for a tile past the end.
LONGEST_SIDE = 2**31 - 2**16


class Given(NamedTuple):
    """An operand as the caller passed it."""

    matrix: Spec
    scales: tuple[Spec, ...]
    recipes: tuple[int, ...]
    swizzles: tuple[int, ...]


class Scale(NamedTuple):
    slot: Slot
    # "outer": applied to the result. "block": to each 128 of K. "micro": to each 16 or 32.
    kind: str
    row_stride: int = 0
    k_stride: int = 0
    group_stride: int = 0
    rows: int = 1  # that share a scale; 0: all
    width: int = 0  # values along K that share a scale; 0: all
    swizzled: bool = False


class Operand(NamedTuple):
    slot: Slot
    row_stride: int
    group_stride: int
    scale: Scale
    second_level: Slot | None = None


class Problem(NamedTuple):
    m: int
    n: int
    k: int  # in bytes: a pair of FP4 values counts once
    a: Operand
    b: Operand
    out_dtype: torch.dtype
    fast: bool
    bias: Slot | None = None
    bias_stride: int = 0
    # "dense"; "batch"; or the dimension that the offsets divide: "m", "n", "k".
    split: str = "dense"
    groups: int = 1
    offsets_stride: int = 1

    @property
    def scaling(self) -> str:
        return self.a.scale.kind

    @property
    def out_shape(self) -> tuple[int, ...]:
        return (self.groups, self.m, self.n) if self.split in ("batch", "k") else (self.m, self.n)


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return cdiv(a, b) * b


def swizzled_size(rows: int, blocks: int) -> int:
    return round_up(rows, 128) * round_up(blocks, 4)


def dense(a: Given, b: Given, bias: Spec | None, out_dtype: torch.dtype, fast: bool) -> Problem:
    """The product of two matrices."""
    m, n, k = _sizes(a.matrix, b.matrix, out_dtype, ranks=(2,))
    first, second = _operand("a", a, m, k), _operand("b", b, n, k)
    _check_pair(a, b, first.scale, second.scale)
    problem = Problem(m, n, k, first, second, out_dtype, fast)
    if bias is None:
        return problem
    _expect("bias", bias, WIDE_DTYPES, [(n,), (1, n)], f"for N = {n}")
    return problem._replace(bias=_slot("bias", bias), bias_stride=bias.strides[-1])


def grouped(a: Given, b: Given, offs: Spec | None, out_dtype: torch.dtype, fast: bool) -> Problem:
    """A product for each group, in one of the four layouts of ``scaled_grouped_mm``."""
    m, n, k = _sizes(a.matrix, b.matrix, out_dtype, ranks=(2, 3))
    ranks = len(a.matrix.shape), len(b.matrix.shape)
    split = {(2, 3): "m", (3, 2): "n", (2, 2): "k", (3, 3): "batch"}[ranks]
    counts = {f"mat_{name}": x.matrix.shape[0] for name, x in zip("ab", (a, b), strict=True)}
    counts = {name: n for (name, n), rank in zip(counts.items(), ranks, strict=True) if rank == 3}
    if (offs is None) != (split == "batch"):
        raise ValueError("offs must be given if mat_a or mat_b has 2 dimensions, and only then")
    if offs is not None:
        if offs.dtype != torch.int32 or len(offs.shape) != 1:
            raise ValueError(
                f"offs is {offs.dtype} of shape {tuple(offs.shape)}; it must be torch.int32 with "
                "one dimension\nhint: offs = sizes.cumsum(0, dtype=torch.int32)"
            )
        counts["offs"] = offs.shape[0]
    groups = max(counts.values())
    if groups != min(counts.values()):
        found = " and ".join(f"{name} has {count}" for name, count in counts.items())
        raise ValueError(f"the number of groups differs: {found}")
    first = _grouped_operand("a", a, m, groups, split)
    second = _grouped_operand("b", b, n, groups, split)
    _check_pair(a, b, first.scale, second.scale)
    stride = offs.strides[0] if offs else 1
    return Problem(m, n, k, first, second, out_dtype, fast, None, 0, split, groups, stride)


def _check_pair(a: Given, b: Given, first: Scale, second: Scale) -> None:
    if (first.kind, first.width) != (second.kind, second.width):
        raise ValueError(
            f"scale_recipe_a is {_names(a.recipes)} and scale_recipe_b is {_names(b.recipes)}, "
            "which do not go together\nhint: both must cover the same stretch of K with one scale"
        )


def _sizes(a: Spec, b: Spec, out_dtype: torch.dtype, ranks: Sequence[int]) -> tuple[int, int, int]:
    for name, matrix in ("mat_a", a), ("mat_b", b):
        if len(matrix.shape) not in ranks:
            raise ValueError(
                f"{name} has shape {tuple(matrix.shape)}; it must have {_either(ranks)} dimensions"
            )
        if matrix.dtype not in FORMATS:
            raise ValueError(
                f"{name} is {matrix.dtype}; it must be {_either(list(FORMATS))}\n"
                "hint: scaledmm.quantize makes these"
            )
        if max(matrix.shape) > LONGEST_SIDE:
            raise ValueError(f"{name} has a side of {max(matrix.shape)}; at most {LONGEST_SIDE}")
    (m, k), (b_k, n) = a.shape[-2:], b.shape[-2:]
    if k != b_k:
        raise ValueError(f"mat_a {tuple(a.shape)} and mat_b {tuple(b.shape)} differ in K")
    if (a.dtype == FP4) != (b.dtype == FP4):
        raise ValueError(f"mat_a is {a.dtype} and mat_b is {b.dtype}; both or neither must be FP4")
    if k > 1 and 0 not in a.shape and a.strides[-1] != 1:
        raise ValueError(
            f"mat_a has strides {a.strides}; it must be row-major\nhint: mat_a.contiguous()"
        )
    if k > 1 and 0 not in b.shape and b.strides[-2] != 1:
        raise ValueError(
            f"mat_b has strides {b.strides}; it must be column-major\n"
            "hint: mat_b.mT.contiguous().mT"
        )
    if out_dtype not in WIDE_DTYPES:
        raise ValueError(f"output_dtype is {out_dtype}; it must be {_either(WIDE_DTYPES)}")
    return m, n, k


def _operand(side: str, given: Given, rows: int, k: int) -> Operand:
    name, recipes, dtype = f"scale_{side}", given.recipes, given.matrix.dtype
    if len(given.scales) != len(recipes):
        raise ValueError(
            f"{name} has {len(given.scales)} tensors and scale_recipe_{side} {len(recipes)} recipes"
        )
    allowed: list[tuple[int, ...]] = [(TENSORWISE,), (ROWWISE,), (BLOCK_1X128,), (BLOCK_128X128,)]
    if dtype == FP4:
        allowed = [(BLOCK_1X16,), (BLOCK_1X16, TENSORWISE)]
    allowed.append((BLOCK_1X32,))
    if recipes not in allowed:
        raise ValueError(
            f"scale_recipe_{side} is {_names(recipes)}; for {dtype} it must be "
            + _either([_names(option) for option in allowed])
        )
    if recipes[0] in (BLOCK_1X16, BLOCK_1X32):
        scale = _micro_scale(side, given, rows, 2 * k if dtype == FP4 else k)
    else:
        _refuse_swizzle(side, given.swizzles)
        scale = _float_scale(side, given.scales[0], recipes[0], rows, k)
    second_level = None
    if len(recipes) == 2:
        _refuse_swizzle(side, given.swizzles[1:])
        _expect_single(f"{name}[1]", given.scales[1])
        second_level = _slot(f"second_{side}", given.scales[1])
    row_stride = given.matrix.strides[0 if side == "a" else 1]
    return Operand(_slot(side, given.matrix), row_stride, 0, scale, second_level)


def _float_scale(side: str, spec: Spec, recipe: int, rows: int, k: int) -> Scale:
    name, float32 = f"scale_{side}", [torch.float32]
    slot = _slot(name, spec)
    why = f"for {_names([recipe])} with {'M' if side == 'a' else 'N'} = {rows} and K = {k}"
    if recipe == TENSORWISE:
        _expect_single(name, spec)
        return Scale(slot, "outer", rows=0)
    if recipe == ROWWISE:
        _expect(name, spec, float32, [(rows, 1) if side == "a" else (1, rows), (rows,)], why)
        return Scale(slot, "outer", spec.strides[0 if side == "a" else -1])
    return _block_scale(name, spec, recipe, (rows, k), why)


def _block_scale(name: str, spec: Spec, recipe: int, sizes: Sequence[int], why: str) -> Scale:
    """``sizes`` are the operand's rows and K, after the number of matrices if it is a stack."""
    *stack, rows, k = sizes
    blocks = cdiv(k, 128)
    shapes = [(*stack, rows, blocks)]
    if recipe == BLOCK_128X128:
        shapes = [(*stack, count, cdiv(rows, 128)) for count in (round_up(blocks, 4), blocks)]
    _expect(name, spec, [torch.float32], shapes, why)
    slot, (down, across) = _slot(name, spec), spec.strides[-2:]
    group_stride = spec.strides[0] if stack else 0
    if recipe == BLOCK_128X128:
        return Scale(slot, "block", across, down, group_stride, rows=128, width=128)
    return Scale(slot, "block", down, across, group_stride, width=128)


def _micro_scale(side: str, given: Given, rows: int, values: int) -> Scale:
    name, spec = f"scale_{side}", given.scales[0]
    width = 16 if given.recipes[0] == BLOCK_1X16 else 32
    dtype = torch.float8_e4m3fn if width == 16 else torch.float8_e8m0fnu
    blocks = cdiv(values, width)
    if not given.swizzles or given.swizzles[0] not in (PLAIN, SWIZZLED):
        raise ValueError(
            f"swizzle_{side} must be given for {_names(given.recipes)}: a scale's shape does not "
            "show it\nhint: SwizzleType.SWIZZLE_32_4_4 or SwizzleType.NO_SWIZZLE"
        )
    swizzled = given.swizzles[0] == SWIZZLED
    why = f"for {_names(given.recipes[:1])} with {rows} by {values} values"
    if swizzled:
        size = swizzled_size(rows, blocks)
        shapes = [spec.shape if math.prod(spec.shape) == size else (size,)]
    else:
        shapes = [(rows, blocks), (rows * blocks,)]
    _expect(name, spec, [dtype], shapes, f"{why}, {'swizzled' if swizzled else 'not swizzled'}")
    if not _is_contiguous(spec):
        raise ValueError(f"{name} has strides {spec.strides}; it must be contiguous")
    row_stride = round_up(blocks, 4) if swizzled else blocks
    return Scale(_slot(name, spec), "micro", row_stride, 1, width=width, swizzled=swizzled)


def _grouped_operand(side: str, given: Given, rows: int, groups: int, split: str) -> Operand:
    matrix, allowed = given.matrix, [(ROWWISE,), (BLOCK_1X128,), (BLOCK_128X128,)]
    if given.recipes not in allowed or len(given.scales) != 1 or matrix.dtype == FP4:
        raise ValueError(
            f"mat_{side} is {matrix.dtype} with {len(given.scales)} scales of recipe "
            f"{_names(given.recipes)}; grouped products take FP8 with one RowWise scale, or one "
            "of BlockWise1x128 or BlockWise128x128"
        )
    _refuse_swizzle(side, given.swizzles)
    describe = _grouped_row_scale if given.recipes == (ROWWISE,) else _grouped_block_scale
    scale = describe(side, given, rows, groups, split)
    row_stride = matrix.strides[-2 if side == "a" else -1]
    group_stride = matrix.strides[0] if len(matrix.shape) == 3 else 0
    return Operand(_slot(side, matrix), row_stride, group_stride, scale)


def _grouped_block_scale(side: str, given: Given, rows: int, groups: int, split: str) -> Scale:
    """A block must lie in one group, wherever the offsets fall."""
    shape, recipe = tuple(given.matrix.shape), _names(given.recipes)
    if split == "k":
        raise ValueError(
            f"scale_recipe_{side} is {recipe}, but offs divides K, so a block of 128 could lie in "
            "two groups\nhint: where mat_a and mat_b both have 2 dimensions, use RowWise"
        )
    if len(shape) == 2 and given.recipes == (BLOCK_128X128,):
        raise ValueError(
            f"scale_recipe_{side} is {recipe}, but offs divides {split.upper()}, so a block of "
            f"mat_{side} could lie in two groups\nhint: use BlockWise1x128 for mat_{side}"
        )
    sizes = (*shape[:-2], rows, shape[-1 if side == "a" else -2])
    why = f"for {recipe} with mat_{side} of shape {shape}"
    return _block_scale(f"scale_{side}", given.scales[0], given.recipes[0], sizes, why)


def _grouped_row_scale(side: str, given: Given, rows: int, groups: int, split: str) -> Scale:
    name, matrix = f"scale_{side}", given.matrix
    spec, stacked = given.scales[0], len(matrix.shape) == 3
    shapes: list[tuple[int, ...]] = [(groups, rows)]
    if not stacked:
        shapes = [(rows,), (rows, 1) if side == "a" else (1, rows)]
    if split == "k":
        shapes = [(groups * rows,), (groups, rows)]
    _expect(name, spec, [torch.float32], shapes, f"for mat_{side} of shape {tuple(matrix.shape)}")
    if stacked or split == "k":
        strides = spec.strides[-1], spec.strides[0] * (rows if len(spec.shape) == 1 else 1)
    else:
        strides = spec.strides[0 if side == "a" else -1], 0
    return Scale(_slot(name, spec), "outer", strides[0], group_stride=strides[1])


def _expect(
    name: str,
    spec: Spec,
    dtypes: Sequence[torch.dtype],
    shapes: Sequence[tuple[int, ...]],
    why: str,
) -> None:
    if spec.dtype not in dtypes:
        raise ValueError(f"{name} is {spec.dtype}; {why} it must be {_either(dtypes)}")
    if spec.shape not in shapes:
        raise ValueError(
            f"{name} has shape {tuple(spec.shape)}; {why} it must be {_either(shapes)}"
        )


def _expect_single(name: str, spec: Spec) -> None:
    shape = spec.shape if math.prod(spec.shape) == 1 else (1,)
    _expect(name, spec, [torch.float32], [shape], "for TensorWise")


def _refuse_swizzle(side: str, swizzles: Sequence[int]) -> None:
    if any(swizzle != PLAIN for swizzle in swizzles):
        raise ValueError(f"swizzle_{side}: only BlockWise1x16 and 1x32 scales can be swizzled")


def _is_contiguous(spec: Spec) -> bool:
    sides = enumerate(zip(spec.shape, spec.strides, strict=True))
    return 0 in spec.shape or all(
        size == 1 or stride == math.prod(spec.shape[index + 1 :]) for index, (size, stride) in sides
    )


def _slot(name: str, spec: Spec) -> Slot:
    return Slot(name, spec.dtype, spec.aligned)


def _names(recipes: Sequence[int]) -> str:
    known = {member.value: name for name, member in ScalingType.__members__.items()}
    names = [known.get(recipe, str(recipe)) for recipe in recipes]
    return names[0] if len(names) == 1 else f"[{', '.join(names)}]"


def _either(options: Sequence[object]) -> str:
    return " or ".join(dict.fromkeys(map(str, options)))
