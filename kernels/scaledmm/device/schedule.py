"""The order in which persistent programs take tiles. Scalars only, so Gluon can call it too.

Tiles are numbered through all groups, and program p of P takes tiles p, p + P, p + 2P...
"""

import triton
import triton.language as tl


@triton.jit
def group_bounds(group, start, sizes, offsets, SPLIT: tl.constexpr):
    """Where the group ends along the divided dimension, and its ranges of M, N and K.

    Offsets are clamped, since checking them would make the host wait. Rows or columns past the
    last offset form one more group, with no K, so that they are written as zeros.
    """
    M, N, K, groups, offsets_stride = sizes
    zero = start * 0
    m0, m1, n0, n1, k0, k1 = zero, zero + M, zero, zero + N, zero, zero + K
    end = start
    if SPLIT == "m" or SPLIT == "n" or SPLIT == "k":
        total = m1 if SPLIT == "m" else n1 if SPLIT == "n" else k1
        end = total
        if group < groups:
            end = min(max(tl.load(offsets + group * offsets_stride), start), total)
        else:
            k1 = zero
        if SPLIT == "m":
            m0, m1 = start, end
        elif SPLIT == "n":
            n0, n1 = start, end
        else:
            k0, k1 = start, end
    return end, m0, m1, n0, n1, k0, k1


@triton.jit
def tile_position(tile, tiles_m, tiles_n, band):
    """Tiles go down bands of ``band`` rows, so that those at work together share operands."""
    first = tile // (band * tiles_n) * band
    height = min(tiles_m - first, band)
    inside = tile - first * tiles_n
    return first + inside % height, inside // height
