"""How the Hopper product cuts a tile's columns into pieces, each one matrix instruction wide.

Triton's tensors are a power of two wide. Pieces let a tile have any other width, such as 224, so
that its count can suit the number of SMs.
"""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.constexpr_function
def widths(columns, widest):
    """As many of the widest as fit, and the rest in falling powers of two."""
    rest = columns % widest
    return (widest,) * (columns // widest) + tuple(w for w in (128, 64, 32, 16) if rest & w)


@gluon.constexpr_function
def across(V):
    return len(widths(V.block_n.value, V.piece_n.value))


@gluon.constexpr_function
def width(piece, V):
    """Pieces are numbered along one band of 64 rows after the other."""
    return widths(V.block_n.value, V.piece_n.value)[piece % across(V)]


@gluon.constexpr_function
def first_column(piece, V):
    return sum(widths(V.block_n.value, V.piece_n.value)[: piece % across(V)])


@gluon.constexpr_function
def mma_layout(columns):
    return gl.NVMMADistributedLayout([3, 0], [4, 1], [16, columns, 32])
