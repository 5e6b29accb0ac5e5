"""The persistent TMA product for Hopper, in Gluon.

One warp loads tiles into a ring of shared-memory stages. Each consumer, a warpgroup, owns some
rows of the tile and runs on its own, so one's float32 additions and stores hide behind another's
matrix instructions. A stage has two barriers: ``full`` when its loads have landed, and ``empty``
when every consumer is done with it.

A consumer's rows are held as pieces of 64 rows, each one matrix instruction wide.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma

from scaledmm.device.hopper_pieces import across, first_column, width
from scaledmm.device.hopper_store import load_factors, store_tile
from scaledmm.device.hopper_sum import advance, give_turn, sum_in_place, sum_promoted
from scaledmm.device.portable import UNSPECIALIZED
from scaledmm.device.schedule import group_bounds, tile_position

# Renamed after Triton 3.6.
tma_load = getattr(tma, "async_load", None) or tma.async_copy_global_to_shared
copy_to_shared = getattr(async_copy, "async_load", None) or async_copy.async_copy_global_to_shared


@gluon.jit(
    do_not_specialize=[
        *UNSPECIALIZED,
        *(
            "halved",
            "N",
            "K",
            "a_group_rows",
            "b_group_rows",
            "bias_stride",
            "out_m",
            "out_n",
            "out_group",
        ),
    ],
    do_not_specialize_on_alignment=["scale_a", "scale_b", "bias", "offsets"],
)
def hopper_product(
    a, b, b_narrow, b_narrowest, out_tiles, out, scale_a, scale_b, bias, offsets,
    M, N, K, groups, visits, band, halved, offsets_stride, bias_stride,
    a_group_rows, b_group_rows, out_group, out_m, out_n,
    scale_a_group, scale_a_row, scale_a_k, scale_b_group, scale_b_row, scale_b_k,
    V: gl.constexpr,
):  # fmt: skip
    ROWS: gl.constexpr = V.block_m // V.consumers
    BLOCK: gl.constexpr = V.scaling == "block"
    x = gl.allocate_shared_memory(a.dtype, [V.stages * V.consumers, ROWS, V.block_k], a.layout)
    b_pieces, y = (), ()
    for piece in gl.static_range(across(V)):
        if width(piece, V) == V.piece_n:
            b_pieces += (b,)
        elif width(piece - 1, V) == V.piece_n:
            b_pieces += (b_narrow,)
        else:
            b_pieces += (b_narrowest,)
        y += (gl.allocate_shared_memory(b.dtype, [V.stages, width(piece, V), V.block_k], b.layout),)
    full = gl.allocate_shared_memory(gl.int64, [V.stages, 1], mbarrier.MBarrierLayout())
    empty = gl.allocate_shared_memory(gl.int64, [V.stages, 1], mbarrier.MBarrierLayout())
    for stage in gl.static_range(V.stages):
        # Block scales are copied by the loading warp's 32 threads, which each report.
        mbarrier.init(full.index(stage), count=33 if BLOCK else 1)
        mbarrier.init(empty.index(stage), count=V.consumers)
    ring = (x, y, full, empty)
    if BLOCK:
        FLAT: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [0])
        DEPTHS: gl.constexpr = V.stages * (V.block_k // 128)
        Y_SCALES: gl.constexpr = V.block_n if V.b_scale_rows == 1 else 1
        PIECES: gl.constexpr = 1 if V.b_scale_rows == 1 else V.block_n // V.piece_n
        ring += (
            gl.allocate_shared_memory(gl.float32, [DEPTHS * V.consumers, ROWS], FLAT),
            gl.allocate_shared_memory(gl.float32, [DEPTHS * PIECES, Y_SCALES], FLAT),
        )
    work = ((M, N, K, groups, offsets_stride), offsets, visits, (band, halved))
    scales = (
        (scale_a, scale_a_group, scale_a_row, scale_a_k),
        (scale_b, scale_b_group, scale_b_row, scale_b_k),
    )
    operands = (a, b_pieces, a_group_rows, b_group_rows)
    output = (out_tiles, out, out_group, out_m, out_n, bias, bias_stride)
    if V.consumers == 1:
        gl.warp_specialize(
            [
                (_consume, (ring, work, scales, output, V, 0)),
                (_produce, (ring, work, scales, operands, V)),
            ],
            [1],
            [40],
        )
    elif V.consumers == 2:
        gl.warp_specialize(
            [
                (_consume, (ring, work, scales, output, V, 0)),
                (_consume, (ring, work, scales, output, V, 1)),
                (_produce, (ring, work, scales, operands, V)),
            ],
            [4, 1],
            [232, 40],
        )
    else:
        gl.warp_specialize(
            [
                (_consume, (ring, work, scales, output, V, 0)),
                (_consume, (ring, work, scales, output, V, 1)),
                (_consume, (ring, work, scales, output, V, 2)),
                (_produce, (ring, work, scales, operands, V)),
            ],
            [4, 4, 1],
            [160, 160, 32],
        )


@gluon.jit
def _steps(k0, k1, V: gl.constexpr):
    """Where a tile's steps along K start, and how many there are. TMA needs 16-byte starts."""
    first = k0 // 16 * 16
    return first, gl.where(k1 > k0, gl.cdiv(k1 - first, V.block_k), 0)


@gluon.jit
def _tile_corner(tile, tiles_m, tiles_n, order, bounds, V: gl.constexpr):
    """A tile's first row, the end of its rows, and its first column.

    The last ``halved`` tiles count as two each, so that a short last wave has twice the SMs.
    """
    band, halved = order
    m0, m1, n0 = bounds
    past = tile - (tiles_m * tiles_n - halved)
    i, j = tile_position(gl.where(past > 0, tile - (past + 1) // 2, tile), tiles_m, tiles_n, band)
    m = m0 + i * V.block_m
    height = gl.where(past >= 0, V.block_m // 2, V.block_m)
    # An empty lower half would leave its stages without loads, so it repeats the upper one.
    m += gl.where((past > 0) & (past % 2 == 1) & (m + height < m1), height, 0)
    return m, gl.minimum(m + height, m1), n0 + j * V.block_n


@gluon.jit
def _produce(ring, work, scales, operands, V: gl.constexpr):
    sizes, offsets, visits, order = work
    a, b, a_group_rows, b_group_rows = operands
    x, y, full, empty = ring[0], ring[1], ring[2], ring[3]
    ROWS: gl.constexpr = V.block_m // V.consumers
    tile = gl.program_id(0)
    end, stage, phase = tile * 0, tile * 0, tile * 0 + 1
    for group in range(1 if V.split == "dense" else visits):
        end, m0, m1, n0, n1, k0, k1 = group_bounds(group, end, sizes, offsets, V.split)
        tiles_m, tiles_n = gl.cdiv(m1 - m0, V.block_m), gl.cdiv(n1 - n0, V.block_n)
        first, steps = _steps(k0, k1, V)
        while tile < tiles_m * tiles_n + order[1]:
            m, m_end, n = _tile_corner(tile, tiles_m, tiles_n, order, (m0, m1, n0), V)
            busy = gl.cdiv(m_end - m, ROWS)
            for step in range(steps):
                k = first + step * V.block_k
                landed = full.index(stage)
                mbarrier.wait(empty.index(stage), phase)
                for count in gl.static_range(1, V.consumers + 1):
                    mbarrier.expect(landed, (count * ROWS + V.block_n) * V.block_k, busy == count)
                for piece in gl.static_range(len(b)):
                    column = group * b_group_rows + n + first_column(piece, V)
                    tma_load(b[piece], [column, k], landed, y[piece].index(stage))
                for c in gl.static_range(V.consumers):
                    row = group * a_group_rows + m + c * ROWS
                    tma_load(a, [row, k], landed, x.index(stage * V.consumers + c), c < busy)
                if V.scaling == "block":
                    _copy_block_scales(ring, scales, stage, (group, m, m1, n, n1, k, k1), V)
                    async_copy.mbarrier_arrive(landed, increment_count=False)
                stage, phase = advance(stage, phase, V)
            tile += gl.num_programs(0)
        tile -= tiles_m * tiles_n


@gluon.jit
def _copy_block_scales(ring, scales, stage, place, V: gl.constexpr):
    """Scales travel with their stage: a consumer that fetched its own would wait for memory."""
    group, m, m1, n, n1, k, k1 = place
    ROWS: gl.constexpr = V.block_m // V.consumers
    PIECES: gl.constexpr = 1 if V.b_scale_rows == 1 else V.block_n // V.piece_n
    for depth in gl.static_range(V.block_k // 128):
        slot = stage * (V.block_k // 128) + depth
        block = gl.minimum(k + depth * 128, k1 - 1) // 128
        for c in gl.static_range(V.consumers):
            into = ring[4].index(slot * V.consumers + c)
            _copy_scales(into, scales[0], group, m + c * ROWS, m1, block, V.a_scale_rows)
        for piece in gl.static_range(PIECES):
            into = ring[5].index(slot * PIECES + piece)
            _copy_scales(into, scales[1], group, n + piece * V.piece_n, n1, block, V.b_scale_rows)


@gluon.jit
def _copy_scales(into, scale, group, first, size, block, SHARED_BY: gl.constexpr):
    pointer, group_stride, row_stride, k_stride = scale
    pointer += gl.to_tensor(group).to(gl.int64) * group_stride
    rows = first + gl.arange(0, into.shape[0], gl.BlockedLayout([1], [32], [1], [0]))
    places = gl.minimum(rows, size - 1) // SHARED_BY * row_stride + block * k_stride
    copy_to_shared(into, pointer + places)


@gluon.jit
def _consume(ring, work, scales, output, V: gl.constexpr, WHICH: gl.constexpr):
    sizes, offsets, visits, order = work
    ROWS: gl.constexpr = V.block_m // V.consumers
    staging = ()
    if V.store_buffers > 0:
        SHAPE: gl.constexpr = [V.store_buffers, 64, V.store_n]
        staging = (gl.allocate_shared_memory(output[0].dtype, SHAPE, output[0].layout),)
    tile = gl.program_id(0)
    end, stage, phase = tile * 0, tile * 0, tile * 0
    if V.turns and WHICH == 1:
        give_turn(WHICH, tile * 0 + 1)
    for group in range(1 if V.split == "dense" else visits):
        end, m0, m1, n0, n1, k0, k1 = group_bounds(group, end, sizes, offsets, V.split)
        tiles_m, tiles_n = gl.cdiv(m1 - m0, V.block_m), gl.cdiv(n1 - n0, V.block_n)
        first, steps = _steps(k0, k1, V)
        while tile < tiles_m * tiles_n + order[1]:
            m, m_end, n = _tile_corner(tile, tiles_m, tiles_n, order, (m0, m1, n0), V)
            m += WHICH * ROWS
            if m < m_end:
                place = (group, m, m1, n, n1)
                factors = load_factors(scales, output, place, steps > 0, V)
                depth = (first, steps, k0, k1)
                if V.promote:
                    both = (m + (1 - WHICH) * ROWS < m_end).to(gl.int32)
                    acc, stage, phase = sum_promoted(ring, stage, phase, depth, both, V, WHICH)
                else:
                    acc, stage, phase = sum_in_place(ring, stage, phase, depth, V, WHICH)
                store_tile(acc, factors, staging, output, place, sizes[0], V)
            else:
                for _ in range(steps):
                    mbarrier.wait(ring[2].index(stage), phase)
                    mbarrier.arrive(ring[3].index(stage))
                    stage, phase = advance(stage, phase, V)
            tile += gl.num_programs(0)
        tile -= tiles_m * tiles_n
    if V.store_buffers > 0:
        tma.store_wait(0)
        staging[0]._keep_alive()
