"""Counts the time in which a worker compiles or loads a kernel, or waits for that."""

from __future__ import annotations

import functools
from typing import Any

from triton.compiler.compiler import CompiledKernel
from triton.runtime.jit import JITFunction

from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton.identity import kernel_id
from gpumatrix.plugin.triton.support import Need
from gpumatrix.plugin.tuning_state import TuningState

__tracebackhide__ = True

PURPOSE = "a count of the seconds spent compiling"
NEEDS = (
    Need("triton.runtime.jit", "JITFunction._do_compile"),
    Need("triton.compiler.compiler", "CompiledKernel._init_handles", uses=("module", "src")),
)


def install(records: Records) -> None:
    if (state := records.instruction(TuningState)) is None:
        return
    compile_, load = JITFunction._do_compile, CompiledKernel._init_handles

    @functools.wraps(compile_)
    def timed_compile(self: Any, *args: Any, **kwargs: Any) -> Any:
        with state.clock.compiling(str(kernel_id(self))):
            return compile_(self, *args, **kwargs)

    @functools.wraps(load)
    def timed_load(self: Any) -> Any:
        if self.module is not None:  # Triton asks at every launch
            return load(self)
        function = getattr(self.src, "fn", None)  # a kernel that is compiled from a file has none
        name = str(kernel_id(function)) if isinstance(function, JITFunction) else self.name
        with state.clock.compiling(name):
            return load(self)

    JITFunction._do_compile = timed_compile
    CompiledKernel._init_handles = timed_load
