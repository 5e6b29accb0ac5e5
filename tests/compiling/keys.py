"""A program: for each tree, the entry that a test would use, and the one compiled ahead for it.

The first tree is recorded. Nothing is compiled.
"""

import importlib
import json
import os
import sys
from pathlib import Path

import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
from triton.runtime import cache

from gpumatrix.model.compiling import Specialisation
from gpumatrix.plugin.triton import ahead, compile_once
from gpumatrix.plugin.triton.sources import Description, to_json

TARGET = GPUTarget("cuda", 90, 32)
SIGNATURE, CONSTANTS = {"x": "*fp32", "KIND": "constexpr"}, {(1,): tl.float32}


def imported(root):
    sys.modules["driver"] = sys
    for name in [name for name in sys.modules if name.startswith("library")]:
        del sys.modules[name]
    sys.path.insert(0, root)
    kernel = importlib.import_module("library.kernels").shift
    del sys.path[0]
    return kernel


def entry_in_a_test(kernel, **options):
    source, backend = (
        compiler.ASTSource(kernel, SIGNATURE, CONSTANTS),
        compiler.make_backend(TARGET),
    )
    key = compiler.get_cache_key(source, backend, backend.parse_options(options), {})
    return compile_once.entry_of(key, "shift.json").name


def entry_ahead(ahead_of_time, record, target=None):
    try:
        return ahead_of_time.prepare(record, target).entry.name
    except (LookupError, ValueError) as error:
        return f"refused: {error}"


def main(first, *others):
    described = Description(imported(first), CONSTANTS, first)
    given = {
        "target": ["cuda", 90, 32],
        "signature": SIGNATURE,
        "constants": described.constants,
        "attrs": [],
        "options": {},
        "strict": False,
    }
    record = Specialisation(to_json(described.records), to_json(given), ())
    own_key, found = cache.get_cache_key, {}
    for root in (*others, first):
        cache.get_cache_key = own_key
        ahead_of_time, kernel = ahead.Compiler(Path(root)), imported(root)
        entries = found[Path(root).name] = {"test": entry_in_a_test(kernel)}
        entries["ahead"] = entry_ahead(ahead_of_time, record)
        entries["debug"] = entry_in_a_test(kernel, debug=True)
        os.environ[compile_once.EXACT_LINES] = "1"
        entries["exact"] = entry_in_a_test(kernel)
        del os.environ[compile_once.EXACT_LINES]

    def functions(old, new):
        return record._replace(functions=record.functions.replace(old, new))

    unfit = {
        "path": functions("library/kernels.py", "../moved/library/kernels.py"),
        "module": record._replace(
            arguments=record.arguments.replace('"dtype":"fp32"', '"language":"os:getpid"')
        ),
        "call": functions("JITFunction", "ConstexprFunction"),
        "flags": record._replace(arguments=to_json(given | {"options": {"ptx_options": "-o x"}})),
        "variable": record._replace(variables=(("CC", "false"),)),
    }
    found["unfit"] = {name: entry_ahead(ahead_of_time, one) for name, one in unfit.items()}
    found["other target"] = entry_ahead(ahead_of_time, record, GPUTarget("hip", "gfx942", 64))
    print(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
