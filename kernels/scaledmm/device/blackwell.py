"""The persistent TMA product for Blackwell: native block scales, and a result stored in halves."""

import triton
import triton.language as tl

from scaledmm.device.formats import narrow
from scaledmm.device.portable import (
    apply_second_level,
    block_scale,
    load_micro_scales,
    multiply,
    multiply_dequantized,
    scale_pointers,
)
from scaledmm.device.schedule import tile_position


@triton.jit(do_not_specialize=["M", "N", "band", "scale_a_k", "scale_b_k"])
def blackwell_product(
    a, b, out, scale_a, scale_b, scale_a_atoms, scale_b_atoms, second_a, second_b, bias,
    M, N, K, band, bias_stride, scale_a_row, scale_a_k, scale_b_row, scale_b_k,
    V: tl.constexpr,
):  # fmt: skip
    tiles_m, tiles_n = tl.cdiv(M, V.block_m), tl.cdiv(N, V.block_n)
    programs = tl.num_programs(0)
    # The epilogue counts tiles for itself, so that the pipeliner can start on the next tile's
    # loads while it runs.
    stored = tl.program_id(0) - programs
    for tile in tl.range(
        tl.program_id(0), tiles_m * tiles_n, programs, flatten=V.scaling == "outer"
    ):
        i, j = tile_position(tile, tiles_m, tiles_n, band)
        m, n = i * V.block_m, j * V.block_n
        a_scales = scale_pointers(
            scale_a, _near(m, V.block_m, M), scale_a_row, V.a_scale_rows, V.a_swizzled
        )
        b_scales = scale_pointers(
            scale_b, _near(n, V.block_n, N), scale_b_row, V.b_scale_rows, V.b_swizzled
        )
        acc = tl.zeros((V.block_m, V.block_n), tl.float32)
        for k in range(0, K, V.block_k):
            x, y = a.load([m, k]), b.load([n, k])
            if V.scaling == "outer":
                acc = multiply(x, y, acc, V)
            elif V.scaling == "block":
                part = multiply(x, y, tl.zeros_like(acc), V)
                part *= block_scale(a_scales, k, scale_a_k)[:, None]
                acc += part * block_scale(b_scales, k, scale_b_k)[None, :]
            else:
                x_scales = _micro_scales(scale_a_atoms, a_scales, m, k, K, V, V.a_swizzled)
                y_scales = _micro_scales(scale_b_atoms, b_scales, n, k, K, V, V.b_swizzled)
                acc = _multiply_scaled(x, x_scales, y, y_scales, acc, V)

        stored += programs
        i, j = tile_position(stored, tiles_m, tiles_n, band)
        HALF: tl.constexpr = V.block_n // 2
        # Half a tile of shared memory for the store leaves room for another stage of loads.
        halves = tl.split(tl.permute(tl.reshape(acc, (V.block_m, 2, HALF)), (0, 2, 1)))
        for half in tl.static_range(2):
            row, column = i * V.block_m, j * V.block_n + half * HALF
            columns = _near(column, HALF, N)
            result = apply_second_level(halves[half], second_a, second_b)
            if V.scaling == "outer":
                result *= tl.load(scale_a + _near(row, V.block_m, M) * scale_a_row)[:, None]
                result *= tl.load(scale_b + columns * scale_b_row)[None, :]
            if V.bias == "n":
                result += tl.load(bias + columns * bias_stride).to(tl.float32)[None, :]
            out.store([row, column], narrow(result, out.dtype, V.interpreted))


@triton.jit
def _near(start, COUNT: tl.constexpr, size):
    return tl.minimum(start + tl.arange(0, COUNT), size - 1).to(tl.int64)


@triton.jit
def _micro_scales(atoms, pointers, row, k, K, V: tl.constexpr, SWIZZLED: tl.constexpr):
    if atoms is None:
        codes = load_micro_scales(pointers, k, K, V, SWIZZLED)
    else:
        # An atom is 128 rows by 4 blocks, already in the order that tensor memory wants. The
        # compiler recognises this way of undoing the swizzle, and moves nothing.
        HIGH: tl.constexpr = atoms.block_shape[1]
        WIDE: tl.constexpr = atoms.block_shape[2]
        codes = atoms.load([0, row // 128, k // V.block_k * WIDE, 0, 0])
        codes = tl.permute(tl.reshape(codes, (HIGH, WIDE, 32, 4, 4)), (0, 3, 2, 1, 4))
        codes = tl.reshape(codes, (HIGH * 128, WIDE * 4))
    return codes


@triton.jit
def _multiply_scaled(x, x_scales, y, y_scales, acc, V: tl.constexpr):
    if V.interpreted:
        acc = multiply_dequantized(x, x_scales, y, y_scales, acc, V)
    else:
        if V.scale_width == 16:
            x_scales = x_scales.to(tl.float8e4nv, bitcast=True)
            y_scales = y_scales.to(tl.float8e4nv, bitcast=True)
        A: tl.constexpr = V.a_format
        B: tl.constexpr = V.b_format
        acc = tl.dot_scaled(x, x_scales, A, y.T, y_scales, B, acc)
    return acc
