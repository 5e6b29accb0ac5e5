"""Lets the variant ``configs`` make each autotuner's choice."""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

from gpumatrix.plugin.checks.configs import Configs
from gpumatrix.plugin.checks.sweep import Choice, Question, Sweep
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton.descriptions import describe
from gpumatrix.plugin.triton.identity import kernel_id
from gpumatrix.plugin.triton.tuning import Tuning
from gpumatrix.plugin.tuning_state import TuningState

__tracebackhide__ = True

PURPOSE = "the variant configs"
NEEDS = ()  # those of ``autotuner``, without which nothing is chosen, and the driver says so


def install(records: Records) -> None:
    plugin, state = records.instruction(Configs), records.instruction(TuningState)
    if plugin is None or state is None:
        return
    chooser = state.chooser = EveryConfig(plugin, state)
    plugin.forget, plugin.plant = chooser.forget, chooser.plant
    for name in ("run", "_bench"):  # a subclass may replace either
        if hasattr(Autotuner, name):
            setattr(Autotuner, name, _noting(getattr(Autotuner, name), plugin, state))


def _noting(method: Any, plugin: Configs, state: TuningState) -> Any:
    @functools.wraps(method)
    def noting(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if len(self.configs) > 1 and not state.in_benchmark:
            given = (*args, *(v for k, v in kwargs.items() if k not in ("grid", "config")))
            plugin.launches[str(kernel_id(self)), repr([*map(_outline, given)])] = None
        return method(self, *args, **kwargs)

    return noting


def _outline(argument: Any) -> object:
    """All of an argument but a tensor's values."""
    if hasattr(argument, "stride") and hasattr(argument, "shape"):
        return tuple(argument.shape), argument.stride(), argument.dtype, argument.data_ptr() % 16
    return describe(argument) or object()  # which is like no other


class EveryConfig:
    """A ``Chooser`` that takes what the test's sweep asks for."""

    def __init__(self, plugin: Configs, state: TuningState) -> None:
        self._plugin, self._state = plugin, state
        self._given: weakref.WeakKeyDictionary[Any, set[Any]] = weakref.WeakKeyDictionary()
        self._positions: dict[tuple[object, ...], list[int]] = {}
        self._sweep = plugin.sweep
        self._tensor: Any = None  # an empty one on the tests' device

    def choose(self, tuning: Tuning) -> int:
        self._given.setdefault(tuning.tuner, set(tuning.tuner.cache))
        if self._sweep is not self._plugin.sweep:
            self._sweep, self._positions = self._plugin.sweep, {}
        for argument in (*tuning.args, *tuning.kwargs.values()) if self._tensor is None else ():
            argument = argument if hasattr(argument, "new_empty") else getattr(argument, "base", 0)
            self._tensor = argument.new_empty(0) if hasattr(argument, "new_empty") else self._tensor
        names = [
            text or str(c) for text, c in zip(tuning.descriptions, tuning.configs, strict=True)
        ]
        kernel, key = str(tuning.kernel), tuning.key.key if tuning.key else ""
        if (asked := (kernel, key, *names)) not in self._positions:
            if self._state.precompile:
                with self._state.clock.compiling(kernel):
                    self._state.precompile(tuning)
            self._positions[asked] = tuning.distinct() or [0]  # which fails at its launch
        positions = self._positions[asked]
        question = Question(kernel, key, tuple(_short(names[n]) for n in positions))
        option = self._sweep.choose(question)
        if tuning.kernel.module != __name__:  # the test's output is all that is left of a crash
            line = f"gpumatrix: run {self._sweep.runs + 1} takes {Choice(question, option)}"
            print(line, file=sys.stderr, flush=True)
        return positions[option]

    def forget(self) -> None:
        for tuner, given in list(self._given.items()):
            for key in tuner.cache.keys() - given:
                del tuner.cache[key]

    def plant(self) -> str:
        """Sweep a kernel that is wrong at its second config. Empty if that one is blamed."""
        plugin, state = self._plugin, self._state
        configs = [triton.Config({"block": block}) for block in (32, 16)]
        sweep = plugin.sweep = Sweep()
        precompile, state.precompile = state.precompile, None
        try:
            kernel = triton.autotune(configs, key=[])(triton.jit(_fill_32))
            again = True
            while again:
                self.forget()
                out = self._tensor.int().new_zeros(32)
                kernel[(1,)](out)
                again = sweep.goes_on(bool(out.all()))
        except Exception as error:
            return f"its planted bug could not be run: {error}"
        finally:
            state.precompile = precompile
        caught = [choice.option for choice in sweep.blamed] == [1]
        return "" if caught else "it missed its planted bug"


def _fill_32(out, block: tl.constexpr):  # type: ignore[no-untyped-def]
    tl.store(out + tl.arange(0, block), 1)


def _short(config: str) -> str:
    return ", ".join(part for part in config.split(", ") if part != "num_ctas=1")
