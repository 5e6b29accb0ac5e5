"""The product for any GPU: every recipe, layout and alignment, through plain pointers."""

import triton
import triton.language as tl

from scaledmm.device.formats import decode, decode_e8m0, narrow, swizzled_offset
from scaledmm.device.schedule import group_bounds, tile_position

#: Their values change from call to call, and knowing them would not make the code faster.
UNSPECIALIZED = [
    "M",
    "groups",
    "visits",
    "band",
    "offsets_stride",
    "scale_a_group",
    "scale_a_row",
    "scale_a_k",
    "scale_b_group",
    "scale_b_row",
    "scale_b_k",
]


@triton.jit(do_not_specialize=UNSPECIALIZED)
def portable_product(
    a, b, out, scale_a, scale_b, second_a, second_b, bias, offsets,
    M, N, K, groups, visits, band, offsets_stride, bias_stride,
    a_group, a_row, b_group, b_row, out_group, out_m, out_n,
    scale_a_group, scale_a_row, scale_a_k, scale_b_group, scale_b_row, scale_b_k,
    V: tl.constexpr,
):  # fmt: skip
    sizes = (M, N, K, groups, offsets_stride)
    tile = tl.program_id(0)
    end = tile * 0
    for group in range(visits):
        end, m0, m1, n0, n1, k0, k1 = group_bounds(group, end, sizes, offsets, V.split)
        tiles_m, tiles_n = tl.cdiv(m1 - m0, V.block_m), tl.cdiv(n1 - n0, V.block_n)
        g = tl.cast(group, tl.int64)
        while tile < tiles_m * tiles_n:
            i, j = tile_position(tile, tiles_m, tiles_n, band)
            rows = m0 + i * V.block_m + tl.arange(0, V.block_m)
            columns = n0 + j * V.block_n + tl.arange(0, V.block_n)
            # Rows past the edge read the last row again, which spares the loads a mask.
            near_rows = tl.minimum(rows, m1 - 1).to(tl.int64)
            near_columns = tl.minimum(columns, n1 - 1).to(tl.int64)
            a_scales = scale_pointers(
                scale_a + g * scale_a_group, near_rows, scale_a_row, V.a_scale_rows, V.a_swizzled
            )
            b_scales = scale_pointers(
                scale_b + g * scale_b_group, near_columns, scale_b_row, V.b_scale_rows, V.b_swizzled
            )
            left = (a + g * a_group + near_rows * a_row, a_scales, scale_a_k)
            right = (b + g * b_group + near_columns * b_row, b_scales, scale_b_k)
            acc = _accumulate(left, right, k0, k1, K, V)
            if V.scaling == "outer":
                acc *= _outer_scales(a_scales, k1 - k0)[:, None]
                acc *= _outer_scales(b_scales, k1 - k0)[None, :]
            acc = apply_second_level(acc, second_a, second_b)
            if V.bias == "n":
                acc += tl.load(bias + near_columns * bias_stride).to(tl.float32)[None, :]
            elif V.bias == "m":
                acc += tl.load(bias + near_rows * bias_stride).to(tl.float32)[:, None]
            places = rows.to(tl.int64)[:, None] * out_m + columns.to(tl.int64)[None, :] * out_n
            inside = (rows < m1)[:, None] & (columns < n1)[None, :]
            result = narrow(acc, out.dtype.element_ty, V.interpreted)
            tl.store(out + g * out_group + places, result, mask=inside)
            tile += tl.num_programs(0)
        tile -= tiles_m * tiles_n


@triton.jit
def scale_pointers(scale, rows, stride, SHARED_BY: tl.constexpr, SWIZZLED: tl.constexpr):
    """Each row's first scale."""
    if SWIZZLED:
        places = swizzled_offset(rows, 0, stride)
    elif SHARED_BY > 1:
        places = rows // SHARED_BY * stride
    else:
        places = rows * stride
    return scale + places


@triton.jit
def _outer_scales(pointers, depth):
    """A group without K may have no scales at all."""
    return tl.load(pointers, mask=tl.full(pointers.shape, depth, tl.int32) > 0, other=0.0)


@triton.jit
def apply_second_level(acc, second_a, second_b):
    if second_a is not None:
        acc *= tl.load(second_a)
    if second_b is not None:
        acc *= tl.load(second_b)
    return acc


@triton.jit
def load_micro_scales(pointers, k, K, V: tl.constexpr, SWIZZLED: tl.constexpr):
    """The codes of the scales for a step of K, as rows by blocks."""
    BYTES: tl.constexpr = V.scale_width // 2 if V.a_format == "e2m1" else V.scale_width
    blocks = k // BYTES + tl.arange(0, V.block_k // BYTES)
    places = blocks // 4 * 512 + blocks % 4 if SWIZZLED else blocks
    return tl.load(pointers[:, None] + places[None, :], mask=(blocks * BYTES < K)[None, :], other=0)


@triton.jit
def block_scale(pointers, k, stride):
    return tl.load(pointers + tl.cast(k // 128, tl.int64) * stride)


@triton.jit
def multiply(x, y, acc, V: tl.constexpr):
    """acc + x @ y.T, for FP8 tiles or their codes."""
    if not V.native:
        acc = tl.dot(decode(x, V.a_format), decode(y, V.b_format).T, acc)
    elif V.promote:
        # Without the limit, Triton would fold the addition back into the instruction.
        acc += tl.dot(x, y.T, max_num_imprecise_acc=V.block_k)
    else:
        acc = tl.dot(x, y.T, acc)
    return acc


@triton.jit
def _accumulate(left, right, k0, k1, K, V: tl.constexpr):
    acc = tl.zeros((V.block_m, V.block_n), tl.float32)
    if V.split == "k":
        # Steps start at multiples of 16, so that loads stay wide wherever a group starts. The
        # first and the last step take in the neighbours' values, and must clear them.
        first = k0 // 16 * 16
        steps = tl.where(k1 > k0, tl.cdiv(k1 - first, V.block_k), 0)
        for step in range(1, steps - 1):
            k = first + step * V.block_k
            acc = multiply(_load(left[0], k, K, V), _load(right[0], k, K, V), acc, V)
        for step in tl.range(0, steps, max(steps - 1, 1), num_stages=1):
            k = first + step * V.block_k
            x = _clear_outside(_load(left[0], k, K, V), k, k0, k1, V)
            y = _clear_outside(_load(right[0], k, K, V), k, k0, k1, V)
            acc = multiply(x, y, acc, V)
    else:
        for k in range(0, k1, V.block_k):
            x, y = _load(left[0], k, K, V), _load(right[0], k, K, V)
            if V.scaling == "outer":
                acc = multiply(x, y, acc, V)
            elif V.scaling == "block":
                part = multiply(x, y, tl.zeros_like(acc), V)
                part *= block_scale(left[1], k, left[2])[:, None]
                acc += part * block_scale(right[1], k, right[2])[None, :]
            else:
                x_scales = load_micro_scales(left[1], k, K, V, V.a_swizzled)
                y_scales = load_micro_scales(right[1], k, K, V, V.b_swizzled)
                acc = multiply_dequantized(x, x_scales, y, y_scales, acc, V)
    return acc


@triton.jit
def _load(rows, k, K, V: tl.constexpr):
    depth = k + tl.arange(0, V.block_k)
    return tl.load(rows[:, None] + depth[None, :], mask=(depth < K)[None, :], other=0.0)


@triton.jit
def _clear_outside(x, k, k0, k1, V: tl.constexpr):
    depth = (k + tl.arange(0, V.block_k))[None, :]
    codes = tl.where((depth >= k0) & (depth < k1), x.to(tl.uint8, bitcast=True), 0)
    return codes.to(tl.uint8).to(x.dtype, bitcast=True)


@triton.jit
def multiply_dequantized(x, x_scales, y, y_scales, acc, V: tl.constexpr):
    if V.a_format == "e2m1":
        # The order of K does not matter, so the two values of a byte need no interleaving.
        for shift in tl.static_range(0, 8, 4):
            left = _dequantize(x >> shift, x_scales, "e2m1", V)
            acc = tl.dot(left, _dequantize(y >> shift, y_scales, "e2m1", V).T, acc)
    else:
        left = _dequantize(x, x_scales, V.a_format, V)
        acc = tl.dot(left, _dequantize(y, y_scales, V.b_format, V).T, acc)
    return acc


@triton.jit
def _dequantize(x, scale_codes, FORMAT: tl.constexpr, V: tl.constexpr):
    """bfloat16 holds a value times its scale exactly: at most 6 bits, in float32's range."""
    if V.scale_width == 16:
        scales = decode(scale_codes, "e4m3").to(tl.float32)
    else:
        scales = decode_e8m0(scale_codes)
    values = (x if V.native else decode(x, FORMAT)).to(tl.float32)
    ROWS: tl.constexpr = x.shape[0]
    BLOCKS: tl.constexpr = scales.shape[1]
    values = tl.reshape(values, (ROWS, BLOCKS, V.block_k // BLOCKS)) * scales[:, :, None]
    values = tl.reshape(values, (ROWS, V.block_k))
    # The interpreter cannot multiply bfloat16.
    return values.to(tl.float32 if V.interpreted else tl.bfloat16)
