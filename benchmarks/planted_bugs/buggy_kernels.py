"""Triton kernels, each with the planted bug that its comment names, and a few sound ones."""

import triton
import triton.language as tl


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


@triton.jit
def store_without_mask(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n, other=0))  # bug: no mask


@triton.jit
def store_one_too_many(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n, other=0), mask=i <= n)  # bug: <=


@triton.jit
def store_before_start(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i - 1, tl.load(x + i, mask=i < n), mask=i < n)  # bug: no i > 0


@triton.jit
def tile_without_row_mask(x, out, rows, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    i = row * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    tl.store(out + i, -tl.load(x + i, mask=row < rows, other=1))  # bug: rows are not masked


@triton.jit
def unwritten_tail(x, out, n, BLOCK: tl.constexpr):
    for block in range(n // BLOCK):  # bug: rounds down
        i = block * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + i, 2 * tl.load(x + i))


@triton.jit
def adds_to_empty(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out, tl.sum(tl.load(x + i, mask=i < n, other=0)))  # bug: never set to 0


@triton.jit
def skips_empty_segments(x, ends, out, BLOCK: tl.constexpr):
    segment = tl.program_id(0)
    start, end = tl.load(ends + segment), tl.load(ends + segment + 1)
    if end > start:  # bug: an empty segment's sum is not written
        i = start + tl.arange(0, BLOCK)
        tl.store(out + segment, tl.sum(tl.load(x + i, mask=i < end, other=0)))


@triton.jit
def sum_without_mask(x, out, BLOCK: tl.constexpr):
    tl.store(out, tl.sum(tl.load(x + tl.arange(0, BLOCK))))  # bug: no mask


@triton.jit
def load_without_mask(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + i)  # bug: no mask
    tl.store(out + i, 2 * values, mask=i < n)


@triton.jit
def load_before_start(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    previous = tl.load(x + i - 1, mask=i < n)  # bug: no i > 0
    tl.store(out + i, tl.where(i > 0, previous, 0), mask=i < n)


@triton.jit
def use_after_free(address, out, BLOCK: tl.constexpr):
    x, i = tl.load(address).to(tl.pointer_type(tl.float32)), tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i))  # bug: the caller has freed it


@triton.jit
def missing_barrier(x, out, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    swap: tl.constexpr = """{
        .shared .align 4 .b32 exchange[128];
        .reg .b32 start, place;
        mov.u32 start, exchange;
        mad.lo.u32 place, $2, 4, start;
        st.volatile.shared.b32 [place], $1;
        nanosleep.u32 500000;
        mad.lo.u32 place, $3, 4, start;
        ld.volatile.shared.b32 $0, [place];
    }"""
    given = [tl.load(x + i), i, BLOCK - 1 - i]
    got = tl.inline_asm_elementwise(swap, "=r,r,r,r", given, tl.int32, False, 1)  # bug: no barrier
    tl.store(out + i, got)


# In each list of configs, the wrong one is so much slower that it never wins on a GPU.


@triton.autotune([triton.Config({"BLOCK": block}) for block in (1024, 512, 256)], key=["n"])
@triton.jit
def tuned_double(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


@triton.autotune([triton.Config({"BLOCK": block}) for block in (1024, 16, 512)], key=["n"])
@triton.jit
def wrong_at_one_block_size(x, scales, out, n, BLOCK: tl.constexpr):
    block, lane = tl.program_id(0), tl.arange(0, BLOCK)
    group = block * (BLOCK // 32) + lane // 32  # bug: a block may be smaller than a group
    i = block * BLOCK + lane
    tl.store(out + i, tl.load(x + i) * tl.load(scales + group))


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (16, 8, 1)], key=["n"])
@triton.jit
def wrong_at_one_num_warps(x, out, n, num_warps: tl.constexpr):
    lane = tl.arange(0, 32 * num_warps)
    mirrored = (lane ^ 63) % (32 * num_warps)  # bug: one warp holds no run of 64
    for start in range(0, n, 32 * num_warps):
        tl.store(out + start + lane, tl.load(x + start + mirrored))


@triton.autotune(
    [triton.Config({"BLOCK": 1024, "UNROLL": 1}), triton.Config({"BLOCK": 16, "UNROLL": 3})],
    key=["n"],
)
@triton.jit
def wrong_at_one_unrolling(x, out, n, BLOCK: tl.constexpr, UNROLL: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for step in range(n // (BLOCK * UNROLL)):  # bug: drops the rest
        for part in tl.static_range(UNROLL):
            total += tl.load(x + (step * UNROLL + part) * BLOCK + tl.arange(0, BLOCK))
    tl.store(out, tl.sum(total))


# No variant sees these.


@triton.jit
def store_into_neighbour(x, out, columns, stride, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + i, mask=i < columns, other=0)
    tl.store(out + row * stride + i, values)  # bug: no mask, inside the view's own storage


@triton.jit
def offset_overflows(x, out, stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * stride + tl.arange(0, BLOCK)  # bug: 32 bits, wrong past 2^31 elements
    tl.store(out + i, tl.load(x + i))
