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
#: The one of them on which blockwise products have a goal.
LARGE_BLOCKWISE = (4096, 7168, 16384)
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

_MALFORMED = (
    *(AttributeError, LookupError, TypeError, ValueError),
    *(SyntaxError, RecursionError, MemoryError),
)


def read_tritonbench(path):
    """The (M, N, K) of a file such as ``{"fp8_gemm": [{"inputs": "((), {'M': '64', ...})"}]}``.

    An input that asks for more than one plain product is refused: its time would be of other work.
    """
    try:
        operators = json.loads(Path(path).read_bytes(), object_pairs_hook=_each_key_once)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: not UTF-8; save it as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from None
    if not isinstance(operators, dict):
        raise ValueError(f"{path}: expected an object that maps operators to lists of inputs")
    shapes = []
    for operator, entries in operators.items():
        if isinstance(entries, dict) and "inputs" in entries:
            entries = [entries]
        if isinstance(entries, list):  # the files also hold "metadata"
            for number, entry in enumerate(entries, 1):
                try:
                    shapes.append(_shape(entry))
                except ValueError as error:
                    raise ValueError(f"{path}: {operator}, entry {number}: {error}") from None
    if not shapes:
        raise ValueError(f"{path}: no shapes")
    return list(dict.fromkeys(shapes))


def _each_key_once(pairs):
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} stands twice")
        found[key] = value
    return found


def _shape(entry):
    try:
        tree = ast.parse(entry["inputs"].strip(), mode="eval").body
        positional, sizes = ast.literal_eval(tree)
        names = [ast.literal_eval(key) for key in tree.elts[1].keys]
        shape = tuple(int(str(sizes[name])) for name in "MNK")
    except _MALFORMED:
        shape = (0,)
    if min(shape) < 1:
        raise ValueError("\"inputs\" must be \"((), {'M': .., 'N': .., 'K': ..})\", each 1 or more")
    _each_key_once((name, None) for name in names)
    others = [
        f"{name}={value!r}"
        for name, value in sizes.items()
        if name not in ("M", "N", "K") and (name, str(value)) != ("B", "1")
    ]
    if positional or others:
        asked = ", ".join(others) or f"the arguments {positional!r}"
        raise ValueError(
            f"cannot honour {asked}: the suite times one FP8 product of M, N and K, with no "
            "batch or bias, in its own types and layouts; remove that from the input"
        )
    return shape
