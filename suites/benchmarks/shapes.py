"""The shapes that speed is judged on, and TritonBench's files of shapes."""

import ast
import json
from pathlib import Path

#: M, N, K.
DENSE = {
    "decode": [
        (1, 8192, 8192),
        (8, 4096, 14336),
        (16, 7168, 8192),
        (32, 28672, 4096),
        (64, 4096, 7168),
        (128, 7168, 2048),
        (128, 8192, 8192),
    ],
    "expert": [(256, 4096, 7168), (512, 7168, 2048), (1024, 1024, 512), (1024, 14336, 4096)],
    "prefill": [
        (512, 8192, 4096),
        (2048, 6144, 4096),
        (2048, 4096, 14336),
        (4096, 4096, 4096),
        (4096, 7168, 16384),
        (8192, 14336, 4096),
        (8192, 8192, 8192),
    ],
}
#: The tuner never sees these.
DENSE_UNTUNED = [
    (4, 5120, 13824),
    (24, 3584, 18944),
    (48, 10240, 5120),
    (100, 6656, 6656),
    (360, 5120, 5120),
    (900, 3584, 3584),
    (3000, 9216, 3072),
    (6000, 5120, 13824),
]
#: Groups, total M, N, K, and whether the groups are equal.
GROUPED = [
    (8, 16384, 8192, 5120, True),
    (32, 4096, 4096, 7168, True),
    (8, 128, 14336, 4096, True),
    (16, 512, 4096, 7168, False),
    (32, 1024, 7168, 2048, False),
    (64, 2048, 2048, 2048, False),
    (128, 4096, 1536, 2048, False),
    (8, 2048, 14336, 4096, False),
    (8, 8192, 4096, 14336, False),
    (4, 16384, 4096, 7168, False),
    (16, 8192, 8192, 5120, False),
    (16, 16384, 5120, 8192, False),
    (32, 16384, 7168, 2048, False),
    (64, 16384, 2816, 2048, False),
    (64, 32768, 2048, 1408, False),
    (128, 32768, 1536, 4096, False),
]
GROUPED_UNTUNED = [
    (12, 576, 6144, 3072, False),
    (40, 6400, 3072, 5120, False),
    (24, 12000, 5760, 2880, False),
    (6, 20000, 10752, 6144, False),
]
#: Rows and K of the quantisers' bfloat16 inputs.
QUANTISED = [(16384, 4096), (16384, 7168), (8192, 16384)]


def read_tritonbench(path):
    """The (M, N, K) of a file such as ``{"fp8_gemm": [{"inputs": "((), {'M': '64', ...})"}]}``."""
    try:
        operators = json.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(operators, dict):
        raise ValueError(f"{path}: expected an object that maps operators to lists of inputs")
    shapes = []
    for operator, entries in operators.items():
        if isinstance(entries, list):  # the files also hold "metadata"
            for number, entry in enumerate(entries, 1):
                shapes.append(_shape(entry, f"{path}: {operator}, entry {number}"))
    if not shapes:
        raise ValueError(f"{path}: no shapes")
    return list(dict.fromkeys(shapes))


def _shape(entry, place):
    try:
        sizes = ast.literal_eval(entry["inputs"])[1]
        shape = tuple(int(str(sizes[name])) for name in "MNK")
    except (LookupError, TypeError, ValueError, SyntaxError, RecursionError, MemoryError):
        shape = (0,)
    if min(shape) < 1:
        raise ValueError(
            f"{place}: \"inputs\" must be \"((), {{'M': .., 'N': .., 'K': ..}})\", each 1 or more"
        )
    return shape
