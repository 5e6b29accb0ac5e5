"""The quantisers. Magnitudes are compared as integers, under which NaN is the largest."""

import triton
import triton.language as tl

from scaledmm.device.formats import decode, encode, encode_fp4

#: The int32s that a strip's count takes in ``shared``: a whole line of the cache.
COUNT_ROOM = tl.constexpr(32)


@triton.jit
def _magnitudes(x):
    return x.to(tl.int32, bitcast=True) & 0x7FFFFFFF


@triton.jit
def _as_float(largest):
    """Infinity becomes NaN, which no saturating conversion can turn into a finite number."""
    return tl.where(largest >= 0x7F800000, 0x7FC00000, largest).to(tl.float32, bitcast=True)


@triton.jit
def _scale_for(largest, LIMIT: tl.constexpr):
    scale = _as_float(largest) * (1.0 / LIMIT)
    return tl.where(scale < 2.0**-100, 2.0**-100, scale)


@triton.jit
def _load(x, rows, depth, R, K, x_row, x_k):
    return _load_as_is(x, rows, depth, R, K, x_row, x_k, True).to(tl.float32)


@triton.jit
def _load_as_is(x, rows, depth, R, K, x_row, x_k, RAGGED: tl.constexpr):
    places = rows.to(tl.int64)[:, None] * x_row + depth.to(tl.int64)[None, :] * x_k
    if RAGGED:
        inside = (rows < R)[:, None] & (depth < K)[None, :]
        values = tl.load(x + places, mask=inside, other=0.0)
    else:
        values = tl.load(x + places)
    return values


@triton.jit
def _load_by_sixteens(x, rows, k, R, K, x_row, x_k, Q: tl.constexpr):
    """A tile of which each thread holds 16 neighbours, not 8: half the work on scales.

    Also a narrower tile that holds the largest magnitude of each 16, in the same order.
    """
    half = tl.arange(0, Q.block_k // 2)
    depth = tl.max_contiguous(tl.multiple_of(k + (half >> 3 << 4) + (half & 7), 8), 8)
    SHAPE: tl.constexpr = (Q.block_rows, Q.block_k // 16, 8)
    first = tl.reshape(_load_as_is(x, rows, depth, R, K, x_row, x_k, Q.ragged), SHAPE)
    second = tl.reshape(_load_as_is(x, rows, depth + 8, R, K, x_row, x_k, Q.ragged), SHAPE)
    values = tl.permute(tl.join(first, second), (0, 1, 3, 2))
    values = tl.reshape(values, (Q.block_rows, Q.block_k)).to(tl.float32)
    candidates = values
    if Q.packed:
        largest = _larger_half(_larger_half(_larger(first, second)))
        candidates = tl.reshape(largest, (Q.block_rows, Q.block_k // 8)).to(tl.float32)
    return values, candidates


@triton.jit
def _larger_half(x):
    halves = tl.reshape(x, (x.shape[0], x.shape[1], 2, x.shape[2] // 2))
    first, second = tl.split(tl.permute(halves, (0, 1, 3, 2)))
    return _larger(first, second)


@triton.jit
def _larger(x, y):
    """The larger magnitude, under either sign, of two pairs of 16-bit floats at once."""
    KIND: tl.constexpr = "bf16x2" if x.dtype == tl.bfloat16 else "f16x2"
    CODE: tl.constexpr = "max.NaN.xorsign.abs." + KIND + " $0, $1, $2;"
    return tl.inline_asm_elementwise(CODE, "=r,r,r", [x, y], x.dtype, is_pure=True, pack=2)


@triton.jit
def _store(data, values, factors, rows, k, R, K, Q: tl.constexpr):
    if Q.format == "e2m1":
        codes = encode_fp4(values, factors, Q.packed)
        k, K = k // 2, K // 2
    else:
        codes = encode(values * factors, Q.format, Q.native)
        codes = tl.reshape(codes, (Q.block_rows, Q.block_k))
    depth = k + tl.arange(0, codes.shape[1])
    places = rows.to(tl.int64)[:, None] * K + depth[None, :]
    if Q.format == "e2m1":
        # What one thread holds. Wider stores would take a trip through shared memory.
        places = tl.max_contiguous(places, [1, 8])
    if Q.ragged:
        tl.store(data + places, codes, mask=(rows < R)[:, None] & (depth < K)[None, :])
    else:
        tl.store(data + places, codes)


@triton.jit(do_not_specialize=["R"])
def largest_magnitudes(x, partials, R, K, x_row, x_k, Q: tl.constexpr):
    """Each program's share of the tensor's largest magnitude."""
    across = tl.cdiv(K, Q.block_k)
    largest = tl.zeros((Q.block_rows, Q.block_k), tl.int32)
    for tile in range(tl.program_id(0), tl.cdiv(R, Q.block_rows) * across, Q.partials):
        rows = tile // across * Q.block_rows + tl.arange(0, Q.block_rows)
        depth = tile % across * Q.block_k + tl.arange(0, Q.block_k)
        largest = tl.maximum(largest, _magnitudes(_load(x, rows, depth, R, K, x_row, x_k)))
    tl.store(partials + tl.program_id(0), tl.max(largest))


@triton.jit(do_not_specialize=["R", "across", "scale_blocks", "group_tiles"])
def quantize_blocks(
    x, data, scale, whole_scale, partials,
    R, K, x_row, x_k, across, scale_blocks, group_tiles, x_group,
    Q: tl.constexpr,
):  # fmt: skip
    """Every recipe but rowwise. ``scale_blocks`` includes any padding.

    ``group_tiles`` and ``x_group`` are None, but for a stack of matrices in 1x128 or 128x128.
    """
    tile = tl.program_id(0)
    if group_tiles is not None:
        group, tile = (tile // group_tiles).to(tl.int64), tile % group_tiles
        x, data = x + group * x_group, data + group * R * K
        scale += group * scale_blocks * (R if Q.recipe == "1x128" else tl.cdiv(R, 128))
    whole = 1.0
    if partials is not None:
        # Backwards, since the end of the tensor is still in the cache from the first pass.
        tile = tl.num_programs(0) - 1 - tile
        LIMIT: tl.constexpr = Q.largest * (1.0 if Q.recipe == "tensorwise" else 448.0)
        whole = _scale_for(tl.max(tl.load(partials + tl.arange(0, Q.partials))), LIMIT)
        tl.store(whole_scale, whole, mask=tile == 0)
    down, k = tile // across, tile % across * Q.block_k
    rows = down * Q.block_rows + tl.arange(0, Q.block_rows)
    if Q.swizzled:
        # The rows whose scales lie side by side: r, r + 32, r + 64, r + 96, r + 1...
        rows = (rows & -128) + (rows & 3) * 32 + (rows >> 2 & 31)
    if Q.format == "e2m1":
        values, candidates = _load_by_sixteens(x, rows, k, R, K, x_row, x_k, Q)
    else:
        values = _load(x, rows, k + tl.arange(0, Q.block_k), R, K, x_row, x_k)
        candidates = values
    if Q.recipe == "tensorwise":
        inverse = 1.0 / whole
    elif Q.recipe == "128x128":
        factor = _scale_for(tl.max(_magnitudes(values)), Q.largest)
        tl.store(scale + tile, tl.where(k < K, factor, 0.0))
        inverse = 1.0 / factor
    else:
        BLOCKS: tl.constexpr = Q.block_k // Q.width
        values = tl.reshape(values, (Q.block_rows, BLOCKS, Q.width))
        candidates = tl.reshape(candidates, (Q.block_rows, BLOCKS, candidates.shape[1] // BLOCKS))
        stored, inverse = _block_scales(tl.max(_magnitudes(candidates), 2), whole, Q)
        inverse = inverse[:, :, None]
        row, block = rows[:, None], (k // Q.width + tl.arange(0, BLOCKS))[None, :]
        inside = (row < R) & (block * Q.width < K)
        if Q.swizzled:
            if Q.ragged:
                stored = tl.where(inside, stored, 0).to(tl.uint8)
            _store_swizzled(scale, stored, down * Q.block_rows, k // Q.width, scale_blocks)
        elif Q.recipe == "1x128":
            tl.store(scale + block.to(tl.int64) * R + row, stored, mask=inside)
        else:
            tl.store(scale + row.to(tl.int64) * scale_blocks + block, stored, mask=inside)
    _store(data, values, inverse, rows, k, R, K, Q)


@triton.jit
def _store_swizzled(scale, codes, first_row, first_block, padded_blocks):
    """Rows come in the swizzle's order, so each atom gets one run of bytes: whole sectors."""
    ROWS: tl.constexpr = codes.shape[0]
    ATOMS: tl.constexpr = codes.shape[1] // 4
    runs = tl.reshape(tl.permute(tl.reshape(codes, (ROWS, ATOMS, 4)), (1, 0, 2)), (ATOMS, ROWS * 4))
    atoms = (first_block // 4 + tl.arange(0, ATOMS))[:, None]
    starts = ((first_row >> 7).to(tl.int64) * (padded_blocks >> 2) + atoms) * 512
    places = starts + first_row % 128 * 4 + tl.arange(0, ROWS * 4)[None, :]
    tl.store(scale + places, runs, mask=atoms * 4 < padded_blocks)


@triton.jit
def _block_scales(largest, whole, Q: tl.constexpr):
    """What is stored for each block, and what its values are multiplied by."""
    if Q.width == 128:
        stored = _scale_for(largest, Q.largest)
        inverse = 1.0 / stored
    elif Q.width == 32:
        # The least power of two under which nothing saturates. Taking the format's largest value
        # from the bits leaves the difference of the exponents, which is then rounded up.
        limit = tl.full((), Q.largest, tl.float32).to(tl.int32, bitcast=True)
        # The least is 1, so that twice the inverse is still finite.
        exponent = tl.maximum(((largest - limit + 0x7FFFFF) >> 23) + 127, 1)
        inverse = ((254 - exponent) << 23).to(tl.float32, bitcast=True)
        stored = tl.where(largest >= 0x7F800000, 255, exponent).to(tl.uint8)
    else:
        wanted = _as_float(largest) * (1.0 / (Q.largest * whole))
        stored = encode(tl.where(wanted < 2.0**-9, 2.0**-9, wanted), "e4m3", Q.native_e4m3)
        if Q.native_e4m3:
            rounded = stored.to(tl.float8e4nv, bitcast=True).to(tl.float32)
        else:
            rounded = decode(stored, "e4m3").to(tl.float32)
        inverse = (1.0 / whole) / rounded
    return stored, inverse


@triton.jit(do_not_specialize=["R"])
def quantize_rows(x, data, scale, R, K, x_group, x_row, x_k, Q: tl.constexpr):
    """Rowwise, for a stack of matrices whose rows lie along memory."""
    down = tl.cdiv(R, Q.block_rows)
    group = (tl.program_id(0) // down).to(tl.int64)
    rows = tl.program_id(0) % down * Q.block_rows + tl.arange(0, Q.block_rows)
    x, data, depth = x + group * x_group, data + group * R * K, tl.arange(0, Q.block_k)
    if Q.one_pass:
        values = _load(x, rows, depth, R, K, x_row, x_k)
        factors = _scale_for(tl.max(_magnitudes(values), 1), Q.largest)
        _store(data, values, (1.0 / factors)[:, None], rows, 0, R, K, Q)
    else:
        largest = tl.zeros((Q.block_rows, Q.block_k), tl.int32)
        for k in range(0, K, Q.block_k):
            largest = tl.maximum(largest, _magnitudes(_load(x, rows, k + depth, R, K, x_row, x_k)))
        factors = _scale_for(tl.max(largest, 1), Q.largest)
        for k in range(0, K, Q.block_k):
            values = _load(x, rows, k + depth, R, K, x_row, x_k)
            _store(data, values, (1.0 / factors)[:, None], rows, k, R, K, Q)
    tl.store(scale + group * R + rows, factors, mask=rows < R)


@triton.jit(do_not_specialize=["K", "groups", "offsets_stride"])
def quantize_columns(
    x, data, scale, offsets, R, K, groups, offsets_stride,
    x_group, x_row, x_k, data_group, data_row,
    Q: tl.constexpr,
):  # fmt: skip
    """Rowwise, where rows lie across memory: for a stack, or for groups along K.

    With offsets, one more group writes zeros from the last offset to the end of ``data``'s rows.
    """
    down = tl.cdiv(R, Q.block_rows)
    group = tl.program_id(0) // down
    rows = tl.program_id(0) % down * Q.block_rows + tl.arange(0, Q.block_rows)
    start, end, read = group * 0, group * 0 + K, group * 0 + K
    if offsets is not None:
        for earlier in range(tl.minimum(group + 1, groups)):
            # As the products clamp them.
            end = tl.minimum(tl.maximum(tl.load(offsets + earlier * offsets_stride), start), K)
            start = tl.where(earlier < group, end, start)
        read = tl.where(group < groups, end, 0)
        end = tl.where(group < groups, end, data_row).to(tl.int32)
    x += group.to(tl.int64) * x_group
    data += group.to(tl.int64) * data_group + rows.to(tl.int64)[:, None] * data_row
    first = start // 16 * 16  # keeps the stores wide
    largest = tl.zeros((Q.block_rows, Q.block_k), tl.int32)
    for k in range(start, read, Q.block_k):
        values = _load(x, rows, k + tl.arange(0, Q.block_k), R, read, x_row, x_k)
        largest = tl.maximum(largest, _magnitudes(values))
    factors = _scale_for(tl.max(largest, 1), Q.largest)
    tl.store(
        scale + group.to(tl.int64) * R + rows, factors, mask=rows < tl.where(group < groups, R, 0)
    )
    steps = tl.cdiv(end - first, Q.block_k)
    for step in range(steps):
        k = first + (steps - 1 - step) * Q.block_k  # what was read last is still in the cache
        depth = k + tl.arange(0, Q.block_k)
        values = _load(x, rows, depth, R, read, x_row, x_k) * (1.0 / factors)[:, None]
        codes = encode(values, Q.format, Q.native)
        if (k >= start) & (k + Q.block_k <= end):
            tl.store(data + depth[None, :], codes, mask=(rows < R)[:, None])
        else:
            inside = (rows < R)[:, None] & ((depth >= start) & (depth < end))[None, :]
            tl.store(data + depth[None, :], codes, mask=inside)


@triton.jit(do_not_specialize=["lead"])
def quantize_columns_once(
    x, data, scale, shared, R, K, x_group, x_row, x_k, lead,
    Q: tl.constexpr,
):  # fmt: skip
    """The same for a stack, with one read of ``x``: a tile waits in registers for its scales.

    The programs whose tiles make up the same rows run together, and pool their largest magnitudes
    in ``shared``, which starts as zeros. For each such strip it has those, and then a count.
    """
    across, down = tl.cdiv(K, Q.block_k), tl.cdiv(R, Q.block_rows)
    strip, k = tl.program_id(0) // across, tl.program_id(0) % across * Q.block_k
    group = (strip // down).to(tl.int64)
    rows = strip % down * Q.block_rows + tl.arange(0, Q.block_rows)
    whole, x = x, x + group * x_group
    shared += strip.to(tl.int64) * (Q.block_rows + COUNT_ROOM)
    pooled, count = shared + tl.arange(0, Q.block_rows), shared + Q.block_rows
    values = _load_as_is(x, rows, k + tl.arange(0, Q.block_k), R, K, x_row, x_k, True)
    if Q.prefetch:
        _prefetch(whole, tl.program_id(0) + lead, R, K, x_group, x_k, Q)
    tl.atomic_max(pooled, tl.max(_magnitudes(values.to(tl.float32)), 1), sem="relaxed")
    tl.debug_barrier()
    arrived, looks = tl.atomic_add(count, 1, sem="acq_rel") + 1, 0
    while (arrived < across) & (looks < Q.patience):
        arrived, looks = tl.atomic_add(count, 0, sem="acquire"), looks + 1
    if arrived < across:
        # Nothing promises that the others are running, so to wait for ever could hang the GPU.
        for other in range(0, K, 16):
            more = _load(x, rows, other + tl.arange(0, 16), R, K, x_row, x_k)
            tl.atomic_max(pooled, tl.max(_magnitudes(more), 1), sem="relaxed")
    tl.debug_barrier()
    factors = _scale_for(tl.load(pooled), Q.largest)
    if k == 0:
        tl.store(scale + group * R + rows, factors, mask=rows < R)
    _store(data + group * R * K, values.to(tl.float32), (1.0 / factors)[:, None], rows, k, R, K, Q)


@triton.jit
def _prefetch(x, program, R, K, x_group, x_k, Q: tl.constexpr):
    """Brings a later program's tile into L2, so that memory has work while programs wait."""
    if program < tl.num_programs(0):
        across, down = tl.cdiv(K, Q.block_k), tl.cdiv(R, Q.block_rows)
        strip = program // across
        EACH: tl.constexpr = Q.block_rows // Q.prefetch
        index = tl.arange(0, Q.block_k * EACH)
        rows = tl.minimum(strip % down * Q.block_rows + index % EACH * Q.prefetch, R - 1)
        depth = tl.minimum(program % across * Q.block_k + index // EACH, K - 1)
        places = x + (strip // down).to(tl.int64) * x_group + depth.to(tl.int64) * x_k + rows
        CODE: tl.constexpr = "prefetch.global.L2 [$1]; mov.s32 $0, 0;"
        tl.inline_asm_elementwise(CODE, "=r,l", [places], tl.int32, is_pure=False, pack=1)


@triton.jit(do_not_specialize=["R", "blocks"])
def swizzle_atoms(scale, out, R, blocks, scale_row, scale_block):
    """One atom of 128 rows by 4 blocks, padded with zeros."""
    across = tl.cdiv(blocks, 4)
    place = tl.arange(0, 512)
    row = tl.program_id(0) // across * 128 + place // 16 + place % 16 // 4 * 32
    block = tl.program_id(0) % across * 4 + place % 4
    places = row.to(tl.int64) * scale_row + block.to(tl.int64) * scale_block
    codes = tl.load(scale + places, mask=(row < R) & (block < blocks), other=0)
    tl.store(out + tl.program_id(0).to(tl.int64) * 512 + place, codes)
