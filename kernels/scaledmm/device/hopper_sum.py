"""The Hopper product's inner loops: how a consumer sums one tile along K."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

from scaledmm.device.hopper_pieces import across, mma_layout, width
from scaledmm.device.hopper_store import sync_warps


@gluon.jit
def advance(stage, phase, V: gl.constexpr):
    wraps = stage == V.stages - 1
    return gl.where(wraps, 0, stage + 1), gl.where(wraps, phase ^ 1, phase)


@gluon.jit
def _before(stage, V: gl.constexpr):
    return gl.where(stage == 0, V.stages - 1, stage - 1)


@gluon.jit
def _zero_pieces(V: gl.constexpr):
    pieces = ()
    for piece in gl.static_range(V.block_m // V.consumers // 64 * across(V)):
        pieces += (gl.zeros([64, width(piece, V)], gl.float32, mma_layout(width(piece, V))),)
    return pieces


@gluon.jit
def _piece_operands(x, y, PIECE: gl.constexpr, V: gl.constexpr):
    return x.slice(PIECE // across(V) * 64, 64), y[PIECE % across(V)]


@gluon.jit
def _await_stage(ring, stage, phase, step, depth, V: gl.constexpr, WHICH: gl.constexpr):
    if not V.ahead:
        mbarrier.wait(ring[2].index(stage), phase)
    x, y = ring[0].index(stage * V.consumers + WHICH), ()
    for piece in gl.static_range(across(V)):
        y += (ring[1][piece].index(stage),)
    if V.split == "k":
        first, _, k0, k1 = depth
        k = first + step * V.block_k
        if (k < k0) | (k + V.block_k > k1):
            # Every consumer clears y. They write the same bytes, so none waits for another.
            _clear_outside(x, k0 - k, k1 - k)
            for piece in gl.static_range(across(V)):
                _clear_outside(y[piece], k0 - k, k1 - k)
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
def sum_in_place(ring, stage, phase, depth, V: gl.constexpr, WHICH: gl.constexpr):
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
        stage, phase = advance(stage, phase, V)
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
def sum_promoted(ring, stage, phase, depth, both, V: gl.constexpr, WHICH: gl.constexpr):
    """Precise accumulation: each 128 of K is summed from zero, scaled, and added in float32.

    The matrix unit idles unless the other consumer's instructions cover all that this one does
    between its own. So with ``V.ahead`` it does what it can while its own run: it frees the stage
    before, and fetches the next one with its scales. ``both``: the other consumer has rows too.
    """
    DEPTHS: gl.constexpr = V.block_k // 128
    acc = _zero_pieces(V)
    # The compiler would give each piece's sum registers of its own, if it did not follow the last.
    part, zeros = acc[0], acc
    coming = ()
    if V.ahead:
        mbarrier.wait(ring[2].index(stage), phase, pred=depth[1] > 0)
        coming = _block_factors(ring, stage * DEPTHS, len(acc), V, WHICH)
    for step in range(depth[1]):
        x, y = _await_stage(ring, stage, phase, step, depth, V, WHICH)
        held = stage
        stage, phase = advance(stage, phase, V)
        for d in gl.static_range(DEPTHS):
            if V.ahead and d == 0:
                factors = coming
            else:
                factors = _block_factors(ring, held * DEPTHS + d, len(acc), V, WHICH)
            summed, issued = (), ()
            for piece in gl.static_range(len(acc)):
                left, right = _piece_operands(x, y, piece, V)
                left, right = left.slice(d * 128, 128, 1), right.slice(d * 128, 128, 1)
                into = part if width(piece, V) == V.piece_n else zeros[piece]
                if V.turns:
                    _named_barrier("sync", WHICH, both)
                right = right.permute((1, 0))
                issued += (hopper.warpgroup_mma(left, right, into, use_acc=False, is_async=True),)
                if V.turns:
                    give_turn(WHICH, both)
                if V.ahead and d == 0 and piece == 0:
                    mbarrier.arrive(ring[3].index(_before(held, V)), pred=step > 0)
                if V.ahead and d == DEPTHS - 1 and piece == len(acc) - 1:
                    mbarrier.wait(ring[2].index(stage), phase, pred=step + 1 < depth[1])
                    coming = _block_factors(ring, stage * DEPTHS, len(acc), V, WHICH)
                # The narrow pieces at a row's end are waited for together.
                if width(piece, V) == V.piece_n or (piece + 1) % across(V) == 0:
                    done, issued = _wait_for(issued, 0), ()
                    if width(piece, V) == V.piece_n:
                        part = done[0]
                    if d == DEPTHS - 1 and piece == len(acc) - 1 and not V.ahead:
                        mbarrier.arrive(ring[3].index(held))
                    for i in gl.static_range(len(done)):
                        if V.scaling == "block":
                            summed += (_multiply_add(done[i], factors[piece], acc[piece]),)
                        else:
                            summed += (acc[len(summed)] + done[i],)
            acc = summed
    if V.ahead:
        mbarrier.arrive(ring[3].index(_before(stage, V)), pred=depth[1] > 0)
    return acc, stage, phase


@gluon.jit
def give_turn(WHICH: gl.constexpr, both):
    """Left alone, two consumers fall into step, and then add while the matrix unit has no work."""
    _named_barrier("arrive", 1 - WHICH, both)


@gluon.jit
def _named_barrier(ACTION: gl.constexpr, WHOSE: gl.constexpr, enabled):
    code: gl.constexpr = _barrier_code(ACTION, WHOSE)
    gl.inline_asm_elementwise(code, "=r,r", [enabled], gl.int32, is_pure=False, pack=1)


@gluon.constexpr_function
def _barrier_code(action, whose):
    """The last two of the 16 barriers: Triton numbers its own from 0, one for each partition."""
    barrier = f"bar.{action} {14 + whose}, 256"
    return f"{{ .reg .pred p; setp.ne.s32 p, $1, 0; @p {barrier}; mov.s32 $0, 0; }}"


@gluon.jit
def _block_factors(ring, slot, COUNT: gl.constexpr, V: gl.constexpr, WHICH: gl.constexpr):
    factors = ()
    if V.scaling == "block":
        for piece in gl.static_range(COUNT):
            factors += (_block_factor(ring, slot, piece, V, WHICH),)
    return factors


@gluon.jit
def _multiply_add(x, y, z):
    """Pinned in place: below the next instruction, it would keep two parts alive, and spill."""
    return gl.inline_asm_elementwise(
        "fma.rn.f32 $0, $1, $2, $3;", "=f,f,f,f", [x, y, z], gl.float32, is_pure=False, pack=1
    )


@gluon.jit
def _block_factor(ring, slot, PIECE: gl.constexpr, V: gl.constexpr, WHICH: gl.constexpr):
    MMA: gl.constexpr = mma_layout(V.piece_n)
    ACROSS: gl.constexpr = across(V)
    rows = ring[4].index(slot * V.consumers + WHICH).slice(PIECE // ACROSS * 64, 64)
    if V.b_scale_rows == 1:
        columns = ring[5].index(slot).slice(PIECE % ACROSS * V.piece_n, V.piece_n)
    else:
        columns = ring[5].index(slot * ACROSS + PIECE % ACROSS)
    by_row = rows.load(gl.SliceLayout(1, MMA))[:, None]
    return by_row * columns.load(gl.SliceLayout(0, MMA))[None, :]
