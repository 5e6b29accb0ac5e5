"""Compiles a record for a card that is not the one which made it, and reads what came out."""

from __future__ import annotations

import contextlib
import io
import json
import re
from collections.abc import Callable
from typing import Any

from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from gpumatrix.model.compiled import Build, Card, Status
from gpumatrix.model.compiling import Specialisation
from gpumatrix.plugin.triton.ahead import Compiler, Prepared
from gpumatrix.plugin.triton.declarations import unresolved_names
from gpumatrix.plugin.triton.sources import to_json
from gpumatrix.text import clean, size

_MOST_THREADS = 1024
_TENSOR_MEMORY_COLUMNS = 512
_SHARED = "shared memory"
_SMALL_BUFFER = ["tt.pointer_range", 32]
_LONGEST_PROBLEM = 600
# Triton's autotuner leaves out a config that raises one of these, and ends on any other error.
_SKIPPED_BY_TUNER = (OutOfResources, CompileTimeAssertionFailure, PTXASError)
_ASSEMBLER_ERROR = re.compile(r"line \d+; error +: (.*)")
_PRODUCT = re.compile(r"\btt\.dot(_scaled)?\b")
_INSTRUCTION = re.compile(r"^\t[@a-z]", re.MULTILINE)
_MATRIX = re.compile(r"\b(mma\.s|wgmma\.mma|tcgen05\.mma|v_mfma|v_smfmac|v_wmma)")


def target_of(card: Card) -> Any:
    if card.arch.startswith("sm_"):
        return GPUTarget("cuda", int(card.arch[3:]), 32)
    return GPUTarget("hip", card.arch, 64 if card.arch.startswith("gfx9") else 32)


def translate(recorded: Specialisation, target: Any) -> tuple[Specialisation, tuple[str, ...]]:
    """The record as a launch on ``target`` would have made it, and what that has changed."""
    given, said = json.loads(recorded.arguments), []
    backend, types = compiler.make_backend(target), to_json(list(given["signature"].values()))
    known = vars(backend.parse_options({}))
    is_foreign = given["target"][:2] != [target.backend, target.arch]
    has_hopper_features = target.backend == "cuda" and target.arch >= 90
    for name, value in list(given["options"].items()):
        of_hopper = (name == "num_ctas" and value != 1) or (name == "launch_pdl" and value)
        if name not in known or (is_foreign and of_hopper and not has_hopper_features):
            del given["options"][name]
            said.append(f"without {name}={value}, which it does not have")
    if given["target"][0] != target.backend:
        attrs = {tuple(path): [a for a in at if a != _SMALL_BUFFER] for path, at in given["attrs"]}
        if target.backend == "hip" and knobs.amd.use_buffer_ops:  # for each tensor under 2 GiB
            for place, kind in enumerate(given["signature"].values()):
                if str(kind).startswith("*"):
                    attrs[place,] = [*attrs.get((place,), []), _SMALL_BUFFER]
        given["attrs"] = list(attrs.items())
    if is_foreign and "tensordesc" in types and not has_hopper_features:
        said.append("with plain loads for its tensor descriptors, as it has no TMA")
    if is_foreign and target.arch == "gfx942" and re.search(r'fp8e(4nv|5)"', types):
        said.append("with the recorded FP8 types, though its own are the fnuz ones")
    return recorded._replace(arguments=to_json({**given, "strict": False})), tuple(said)


def build(with_compiler: Compiler, prepared: Prepared, card: Card) -> Build:
    """Call it in a fork of its own, and with a kernel cache that does not have the kernel."""
    _stop_if_too_large(type(compiler.make_backend(prepared.target)), card)
    knobs.nvidia.dump_ptxas_log = True
    try:
        with contextlib.redirect_stdout(io.StringIO()) as log:
            kernel = with_compiler.compile(prepared, launcher=False)
    except OutOfResources as error:
        if error.name == _SHARED:
            problem = (
                f"{size(error.required)} of {_SHARED}, and {card.name} has {size(error.limit)}"
            )
            return Build(Status.TOO_LARGE, problem, shared_memory=error.required)
        problem = f"{error.required} {error.name}, and {card.name} has {error.limit}"
        return Build(Status.TOO_LARGE, problem)
    except (OSError, MemoryError) as error:
        return Build(Status.NOT_CHECKED, f"the compiler could not work: {error!r}")
    except Exception as error:
        if names := unresolved_names(_with_callees(prepared.source.fn)):
            return Build(Status.NOT_CHECKED, f"only running it gives {', '.join(names)} a value")
        ends = not isinstance(error, _SKIPPED_BY_TUNER)
        return Build(Status.DOES_NOT_COMPILE, _cause(error), ends_tuning=ends)
    if prepared.target.backend == "cuda":
        code = kernel.asm["ptx"]
        registers = _largest(r"Used (\d+) registers", log.getvalue())
        spills = _largest(r"(\d+) bytes spill stores", log.getvalue())
    else:
        code = kernel.asm["amdgcn"]
        registers = _largest(r"\.vgpr_count:\s+(\d+)", code)
        spills = _largest(r"\.private_segment_fixed_size:\s+(\d+)", code)
    if registers is None or spills is None:
        return Build(Status.NOT_CHECKED, "this Triton's assembler does not tell its registers")
    used = bool(_MATRIX.search(code))
    has_product = used or ("ttir" in kernel.asm and _PRODUCT.search(kernel.asm["ttir"]))
    return Build(
        Status.FITS,
        shared_memory=kernel.metadata.shared,
        registers=registers,
        spills=spills,
        matrix_instructions=used if has_product else None,
        instructions=len(_INSTRUCTION.findall(code)),
    )


def _stop_if_too_large(backend: Any, card: Card) -> None:
    """Triton finds this when it loads a kernel. It is known before the slowest stages."""
    add_stages = backend.add_stages

    def checked(stage: Callable[..., Any], warp_size: int) -> Callable[..., Any]:
        def run(module: Any, metadata: dict[str, Any]) -> Any:
            for needed, limit, name in (
                (metadata.get("shared"), card.shared_memory, _SHARED),
                (metadata.get("tmem_size"), _TENSOR_MEMORY_COLUMNS, "columns of tensor memory"),
                (metadata["num_warps"] * warp_size, _MOST_THREADS, "threads in a block"),
            ):
                if (needed or 0) > limit:
                    raise OutOfResources(needed, limit, name)
            return stage(module, metadata)

        return run

    def add_checked_stages(self: Any, stages: dict[str, Any], *args: Any) -> None:
        add_stages(self, stages, *args)
        stages.update({name: checked(run, self.target.warp_size) for name, run in stages.items()})

    backend.add_stages = add_checked_stages


def _with_callees(kernel: Any) -> list[Any]:
    found = [kernel]
    for function in found:
        values = function.__globals__.values()
        rebuilt = (
            v for v in values if hasattr(v, "src") and not v.__module__.startswith("triton.")
        )
        found += [value for value in rebuilt if not any(value is each for each in found)]
    return found


def _cause(error: BaseException) -> str:
    """The innermost error, without the excerpt of the source that Triton puts before it."""
    while error.__cause__:
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    text = "; ".join(dict.fromkeys(_ASSEMBLER_ERROR.findall(text))) or text
    return clean(f"{type(error).__name__}: {' '.join(text.split())}"[:_LONGEST_PROBLEM], 1000)


def _largest(pattern: str, text: str) -> int | None:
    return max(map(int, re.findall(pattern, text)), default=None)
