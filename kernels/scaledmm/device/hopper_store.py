"""The Hopper product's epilogue: scale, add the bias, and store, ``store_n`` columns at a time."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import tma

from scaledmm.device.hopper_pieces import across, first_column, mma_layout, width

# Renamed after Triton 3.6.
sync_warps = getattr(gl, "barrier", None) or gl.thread_barrier
tma_store = getattr(tma, "async_store", None) or tma.async_copy_shared_to_global


@gluon.jit
def load_factors(scales, output, place, live, V: gl.constexpr):
    """A tile's scales and bias, fetched before its loop so that they have come by its end.

    Those of the columns wait one to a thread, since the loop has no registers to spare.
    """
    group, m, m1, n, n1 = place
    bias, bias_stride = output[5], output[6]
    BY_ROW: gl.constexpr = gl.SliceLayout(1, mma_layout(V.store_n))
    SPREAD: gl.constexpr = gl.BlockedLayout([1], [32], [4], [0])
    row_scales, row_biases, column_scales, column_biases = (), (), (), ()
    for i in gl.static_range(V.block_m // V.consumers // 64):
        rows = gl.minimum(m + i * 64 + gl.arange(0, 64, BY_ROW), m1 - 1).to(gl.int64)
        if V.scaling == "outer":
            row_scales += (_load_scales(scales[0], group, rows, live),)
        if V.bias == "m":
            row_biases += (gl.load(bias + rows * bias_stride),)
    for j in gl.static_range(across(V)):
        columns = n + first_column(j, V) + gl.arange(0, width(j, V), SPREAD)
        columns = gl.minimum(columns, n1 - 1).to(gl.int64)
        if V.scaling == "outer" and V.b_scale_rows == 0:
            column_scales += (gl.load(scales[1][0]),)
        elif V.scaling == "outer":
            column_scales += (_load_scales(scales[1], group, columns, live),)
        if V.bias == "n":
            column_biases += (gl.load(bias + columns * bias_stride),)
    return row_scales, row_biases, column_scales, column_biases


@gluon.jit
def _load_scales(scale, group, rows, live):
    pointer, group_stride, row_stride, _ = scale
    first = pointer + gl.to_tensor(group).to(gl.int64) * group_stride
    return gl.load(first + rows * row_stride, mask=live, other=0.0)


@gluon.jit
def store_tile(acc, factors, staging, output, place, M, V: gl.constexpr):
    STORES: gl.constexpr = len(acc) // across(V) * V.block_n // V.store_n
    if V.store_buffers > 0 and STORES % V.store_buffers != 0:
        tma.store_wait(0)  # the last tile did not end on the last buffer
    for piece in gl.static_range(len(acc)):
        _store_piece(acc[piece], factors, staging, output, place, M, piece, V)


@gluon.jit
def _store_piece(result, factors, staging, output, place, M, PIECE: gl.constexpr, V: gl.constexpr):
    row_scales, row_biases, column_scales, column_biases = factors
    group, m, m1, n, n1 = place
    ROW: gl.constexpr = PIECE // across(V)
    COLUMN: gl.constexpr = PIECE % across(V)
    TURN: gl.constexpr = (ROW * V.block_n + first_column(PIECE, V)) // V.store_n
    MMA: gl.constexpr = mma_layout(width(PIECE, V))
    if V.scaling == "outer":
        by_row = gl.convert_layout(row_scales[ROW], gl.SliceLayout(1, MMA))
        if V.b_scale_rows == 0:
            result *= (by_row * column_scales[COLUMN])[:, None]
        else:
            by_column = gl.convert_layout(column_scales[COLUMN], gl.SliceLayout(0, MMA))
            result = result * by_row[:, None] * by_column[None, :]
    if V.bias == "m":
        by_row_bias = gl.convert_layout(row_biases[ROW], gl.SliceLayout(1, MMA))
        result += by_row_bias.to(gl.float32)[:, None]
    elif V.bias == "n":
        shifts = gl.convert_layout(column_biases[COLUMN], gl.SliceLayout(0, MMA))
        result += shifts.to(gl.float32)[None, :]
    result = result.to(output[1].dtype.element_ty)
    corner = (group, m + ROW * 64, m1, n + first_column(PIECE, V), n1)
    if V.store_buffers == 0:
        _store_direct(result, output, corner, V)
    elif not V.direct_store:  # noqa: SIM114 (decided when compiling; the next when running)
        _store_staged(result, staging[0], output[0], corner, M, TURN, V)
    elif _is_whole(corner, width(PIECE, V), V):
        _store_staged(result, staging[0], output[0], corner, M, TURN, V)
    else:
        tma.store_wait(0)  # this piece's turn in the ring of buffers is skipped
        _store_direct(result, output, corner, V)


@gluon.jit
def _is_whole(corner, WIDTH: gl.constexpr, V: gl.constexpr):
    """TMA clips at the tensor's edge, but knows nothing of a group's."""
    _, m, m1, n, n1 = corner
    return (n + WIDTH <= n1) & (n % 8 == 0) if V.split == "n" else m + 64 <= m1


@gluon.jit
def _store_staged(result, staging, out_tiles, corner, M, TURN: gl.constexpr, V: gl.constexpr):
    group, m, _, n, _ = corner
    if V.split == "batch" or V.split == "k":
        m += group * M
    chunks = _chunks(result, V.store_n)
    TOGETHER: gl.constexpr = len(chunks) if len(chunks) <= V.store_buffers else 1
    for first in gl.static_range(0, len(chunks), TOGETHER):
        tma.store_wait(V.store_buffers - TOGETHER)
        sync_warps()
        for index in gl.static_range(first, first + TOGETHER):
            staging.index((TURN + index) % V.store_buffers).store(chunks[index])
        hopper.fence_async_shared()
        sync_warps()
        for index in gl.static_range(first, first + TOGETHER):
            buffer = staging.index((TURN + index) % V.store_buffers)
            tma_store(out_tiles, [m, n + index * V.store_n], buffer)


@gluon.jit
def _chunks(x, WIDTH: gl.constexpr):
    """``x`` cut into columns of ``WIDTH``. Every value stays in its thread."""
    if x.shape[1] == WIDTH:
        chunks = (x,)
    else:
        left, right = x.reshape([64, 2, x.shape[1] // 2]).permute(0, 2, 1).split()
        chunks = _chunks(left, WIDTH) + _chunks(right, WIDTH)
    return chunks


@gluon.jit
def _store_direct(result, output, corner, V: gl.constexpr):
    group, m, m1, n, n1 = corner
    out, out_group, out_m, out_n = output[1], output[2], output[3], output[4]
    MMA: gl.constexpr = mma_layout(result.shape[1])
    rows = m + gl.arange(0, 64, gl.SliceLayout(1, MMA))
    columns = gl.arange(0, result.shape[1], gl.SliceLayout(0, MMA))
    starts = gl.to_tensor(group).to(gl.int64) * out_group + rows.to(gl.int64) * out_m
    if V.paired:
        # Even already; written so that the compiler knows, and stores two columns at once.
        starts, room, steps = (starts + n) // 2 * 2, (n1 - n) // 2 * 2, columns
    else:
        starts, room = starts + n.to(gl.int64) * out_n, n1 - n
        steps = columns.to(gl.int64) * out_n
    inside = (rows < m1)[:, None] & (columns < room)[None, :]
    gl.store((out + starts)[:, None] + steps[None, :], result, mask=inside)
