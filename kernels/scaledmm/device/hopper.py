"""The persistent TMA product for Hopper, in Gluon.

One warp loads tiles into a ring of shared-memory stages. Each consumer, a warpgroup, owns some
rows of the tile and runs on its own, so one's float32 additions and stores hide behind another's
matrix instructions. A stage has two barriers: ``full`` when its loads have landed, and ``empty``
when every consumer is done with it.

A consumer's rows are held as pieces of 64 by ``piece_n``, each one matrix instruction wide.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy, mbarrier, tma

from scaledmm.device.hopper_store import load_factors, mma_layout, store_tile, sync_warps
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
    a, b, out_tiles, out, scale_a, scale_b, bias, offsets,
    M, N, K, groups, visits, band, halved, offsets_stride, bias_stride,
    a_group_rows, b_group_rows, out_group, out_m, out_n,
    scale_a_group, scale_a_row, scale_a_k, scale_b_group, scale_b_row, scale_b_k,
    V: gl.constexpr,
):  # fmt: skip
    ROWS: gl.constexpr = V.block_m // V.consumers
    BLOCK: gl.constexpr = V.scaling == "block"
    x = gl.allocate_shared_memory(a.dtype, [V.stages * V.consumers, ROWS, V.block_k], a.layout)
    y = gl.allocate_shared_memory(b.dtype, [V.stages, V.block_n, V.block_k], b.layout)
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
    operands = (a, b, a_group_rows, b_group_rows)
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
def _advance(stage, phase, V: gl.constexpr):
    wraps = stage == V.stages - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def _before(stage, V: gl.constexpr):
    return gl.where(stage == 0, V.stages - 1, stage - 1)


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
                tma_load(b, [group * b_group_rows + n, k], landed, y.index(stage))
                for c in gl.static_range(V.consumers):
                    row = group * a_group_rows + m + c * ROWS
                    tma_load(a, [row, k], landed, x.index(stage * V.consumers + c), c < busy)
                if V.scaling == "block":
                    _copy_block_scales(ring, scales, stage, (m, m1, n, n1, k, k1), V)
                    async_copy.mbarrier_arrive(landed, increment_count=False)
                stage, phase = _advance(stage, phase, V)
            tile += gl.num_programs(0)
        tile -= tiles_m * tiles_n


@gluon.jit
def _copy_block_scales(ring, scales, stage, place, V: gl.constexpr):
    """Scales travel with their stage: a consumer that fetched its own would wait for memory."""
    m, m1, n, n1, k, k1 = place
    ROWS: gl.constexpr = V.block_m // V.consumers
    PIECES: gl.constexpr = 1 if V.b_scale_rows == 1 else V.block_n // V.piece_n
    for depth in gl.static_range(V.block_k // 128):
        slot = stage * (V.block_k // 128) + depth
        block = gl.minimum(k + depth * 128, k1 - 1) // 128
        for c in gl.static_range(V.consumers):
            into = ring[4].index(slot * V.consumers + c)
            _copy_scales(into, scales[0], m + c * ROWS, m1, block, V.a_scale_rows)
        for piece in gl.static_range(PIECES):
            into = ring[5].index(slot * PIECES + piece)
            _copy_scales(into, scales[1], n + piece * V.piece_n, n1, block, V.b_scale_rows)


@gluon.jit
def _copy_scales(into, scale, first, size, block, SHARED_BY: gl.constexpr):
    pointer, _, row_stride, k_stride = scale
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
                    acc, stage, phase = _sum_promoted(ring, stage, phase, depth, V, WHICH)
                else:
                    acc, stage, phase = _sum_in_place(ring, stage, phase, depth, V, WHICH)
                store_tile(acc, factors, staging, output, place, sizes[0], V)
            else:
                for _ in range(steps):
                    mbarrier.wait(ring[2].index(stage), phase)
                    mbarrier.arrive(ring[3].index(stage))
                    stage, phase = _advance(stage, phase, V)
            tile += gl.num_programs(0)
        tile -= tiles_m * tiles_n
    if V.store_buffers > 0:
        tma.store_wait(0)
        staging[0]._keep_alive()


@gluon.jit
def _zero_pieces(V: gl.constexpr):
    pieces = ()
    for _ in gl.static_range(V.block_m // V.consumers // 64 * (V.block_n // V.piece_n)):
        pieces += (gl.zeros([64, V.piece_n], gl.float32, mma_layout(V.piece_n)),)
    return pieces


@gluon.jit
def _piece_operands(x, y, PIECE: gl.constexpr, V: gl.constexpr):
    ACROSS: gl.constexpr = V.block_n // V.piece_n
    return x.slice(PIECE // ACROSS * 64, 64), y.slice(PIECE % ACROSS * V.piece_n, V.piece_n)


@gluon.jit
def _await_stage(ring, stage, phase, step, depth, V: gl.constexpr, WHICH: gl.constexpr):
    mbarrier.wait(ring[2].index(stage), phase)
    x, y = ring[0].index(stage * V.consumers + WHICH), ring[1].index(stage)
    if V.split == "k":
        first, _, k0, k1 = depth
        k = first + step * V.block_k
        if (k < k0) | (k + V.block_k > k1):
            # Every consumer clears y. They write the same bytes, so none waits for another.
            _clear_outside(x, k0 - k, k1 - k)
            _clear_outside(y, k0 - k, k1 - k)
            hopper.fence_async_shared()
            sync_warps()
    return x, y


@gluon.jit
def _clear_outside(tile, low, high):
    """Zero what a step took in from the neighbouring groups along K."""
    LAYOUT: gl.constexpr = gl.BlockedLayout([1, 16], [4, 8], [4, 1], [1, 0])
    depth = gl.arange(0, tile.shape[1], gl.SliceLayout(0, LAYOUT))[None, :]
    keep = gl.where((depth >= low) & (depth < high), 0xFF, 0).to(gl.uint8)
    ROWS: gl.constexpr = tile.shape[0]
    for row in gl.static_range(0, ROWS, 16):
        rows = tile.slice(row, 16)
        codes = rows.load(LAYOUT).to(gl.uint8, bitcast=True) & keep
        rows.store(codes.to(tile.dtype, bitcast=True))


@gluon.jit
def _sum_in_place(ring, stage, phase, depth, V: gl.constexpr, WHICH: gl.constexpr):
    """Fast accumulation: one step's instructions are in flight while the next are issued."""
    acc = _zero_pieces(V)
    for step in range(depth[1]):
        x, y = _await_stage(ring, stage, phase, step, depth, V, WHICH)
        issued = ()
        for piece in gl.static_range(len(acc)):
            left, right = _piece_operands(x, y, piece, V)
            issued += (
                hopper.warpgroup_mma(left, right.permute((1, 0)), acc[piece], is_async=True),
            )
        acc = _wait_for(issued, len(acc))
        mbarrier.arrive(ring[3].index(_before(stage, V)), pred=step > 0)
        stage, phase = _advance(stage, phase, V)
    acc = _wait_for(acc, 0)
    mbarrier.arrive(ring[3].index(_before(stage, V)), pred=depth[1] > 0)
    return acc, stage, phase


@gluon.jit
def _wait_for(pieces, IN_FLIGHT: gl.constexpr):
    if len(pieces) == 1:
        done = (hopper.warpgroup_mma_wait(IN_FLIGHT, deps=pieces),)
    else:
        done = hopper.warpgroup_mma_wait(IN_FLIGHT, deps=pieces)
    return done


@gluon.jit
def _sum_promoted(ring, stage, phase, depth, V: gl.constexpr, WHICH: gl.constexpr):
    """Precise accumulation: each 128 of K is summed from zero, scaled, and added in float32."""
    DEPTHS: gl.constexpr = V.block_k // 128
    acc = _zero_pieces(V)
    part = acc[0]
    for step in range(depth[1]):
        x, y = _await_stage(ring, stage, phase, step, depth, V, WHICH)
        for d in gl.static_range(DEPTHS):
            factors, summed = (), ()
            if V.scaling == "block":
                for piece in gl.static_range(len(acc)):
                    factors += (_block_factor(ring, stage * DEPTHS + d, piece, V, WHICH),)
            for piece in gl.static_range(len(acc)):
                left, right = _piece_operands(x, y, piece, V)
                left, right = left.slice(d * 128, 128, 1), right.slice(d * 128, 128, 1)
                token = hopper.warpgroup_mma(
                    left, right.permute((1, 0)), part, use_acc=False, is_async=True
                )
                part = hopper.warpgroup_mma_wait(0, deps=(token,))
                if d == DEPTHS - 1 and piece == len(acc) - 1:
                    mbarrier.arrive(ring[3].index(stage))
                if V.scaling == "block":
                    summed += (_multiply_add(part, factors[piece], acc[piece]),)
                else:
                    summed += (acc[piece] + part,)
            acc = summed
        stage, phase = _advance(stage, phase, V)
    return acc, stage, phase


@gluon.jit
def _multiply_add(x, y, z):
    """Pinned in place: below the next instruction, it would keep two parts alive, and spill."""
    return gl.inline_asm_elementwise(
        "fma.rn.f32 $0, $1, $2, $3;", "=f,f,f,f", [x, y, z], gl.float32, is_pure=False, pack=1
    )


@gluon.jit
def _block_factor(ring, slot, PIECE: gl.constexpr, V: gl.constexpr, WHICH: gl.constexpr):
    MMA: gl.constexpr = mma_layout(V.piece_n)
    ACROSS: gl.constexpr = V.block_n // V.piece_n
    rows = ring[4].index(slot * V.consumers + WHICH).slice(PIECE // ACROSS * 64, 64)
    if V.b_scale_rows == 1:
        columns = ring[5].index(slot).slice(PIECE % ACROSS * V.piece_n, V.piece_n)
    else:
        columns = ring[5].index(slot * ACROSS + PIECE % ACROSS)
    by_row = rows.load(gl.SliceLayout(1, MMA))[:, None]
    return by_row * columns.load(gl.SliceLayout(0, MMA))[None, :]
