"""The compile-time constants of the kernels."""

import dataclasses


class Constants:
    """A frozen dataclass that a kernel takes as one constexpr argument."""


@dataclasses.dataclass(frozen=True)
class Variant(Constants):
    """Of a product."""

    block_m: int
    block_n: int
    block_k: int  # bytes
    split: str  # as in Problem
    scaling: str  # "outer", "block" or "micro"
    promote: bool  # add each 128 of K into float32, instead of leaving sums in the matrix unit
    bias: str  # "", "n", or "m" where the operands are swapped
    a_scale_rows: int  # rows that share a scale; 0: all
    b_scale_rows: int

    # Formats, in the Triton kernels.
    a_format: str = ""
    b_format: str = ""
    native: bool = True  # the matrix unit takes both formats
    interpreted: bool = False
    scale_width: int = 0
    a_swizzled: bool = False
    b_swizzled: bool = False

    # The pipeline, in the Hopper kernel.
    stages: int = 0
    consumers: int = 0
    ahead: bool = False  # as in Tile
    turns: bool = False
    piece_n: int = 0  # columns of the widest matrix instruction
    store_n: int = 0  # columns of one store
    store_buffers: int = 0  # 0: no TMA store
    direct_store: bool = False  # some tiles are stored from registers
    paired: bool = False  # those can store two columns at once


@dataclasses.dataclass(frozen=True)
class Quantizer(Constants):
    block_rows: int
    block_k: int
    format: str = ""
    largest: float = 0.0  # finite value of the format
    native: bool = False  # the device converts to it
    recipe: str = ""
    width: int = 0  # values along K that share a scale
    swizzled: bool = False
    ragged: bool = True  # some tile crosses an edge
    packed: bool = False  # FP4 is rounded by way of float16, in half the instructions
    one_pass: bool = False  # a row fits in registers
    prefetch: int = 0  # values that one prefetch covers; 0: none
    patience: int = 0  # how often a program looks whether the others have come
    partials: int = 0  # of the whole tensor's largest magnitude
    native_e4m3: bool = False  # for NVFP4's scales
