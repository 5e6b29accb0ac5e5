"""Knows which autotuning policy holds for the test that a worker is running."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from gpumatrix.model.autotune import Autotune
from gpumatrix.model.messages import Start
from gpumatrix.model.tuning import TuningSetup, Unpinned
from gpumatrix.plugin.kernel_clock import KernelClock
from gpumatrix.plugin.on_import import when_imported
from gpumatrix.plugin.records import Records
from gpumatrix.text import printable

_BENCHMARK_FIXTURES = frozenset({"gpu_benchmark", "benchmark"})
_INDUCTOR = "torch._inductor.config"
# Each is on by default, and makes Inductor time several configs of a kernel that it has written.
_INDUCTOR_SWITCHES = ("triton.autotune_pointwise", "dynamic_scale_rblock")


def _is_parameter(fixturedef: pytest.FixtureDef[object]) -> bool:
    """pytest makes a fixture of each parameter. Any other of that name may time something."""
    return fixturedef.func.__module__.startswith("_pytest.")


class TuningState:
    """A pytest plugin. The features of ``plugin.triton`` find it among the instructions."""

    def __init__(self, start: Start, basetemp: str, records: Records) -> None:
        self.setup = records.instruction(TuningSetup) or TuningSetup("", 1)
        #: The policy for all but benchmarks.
        self.policy = start.launch.autotune
        self.in_benchmark = False
        self.test = ""
        #: For the workers of this target on this node, and only as long as their job lasts.
        self.shared = Path(basetemp).with_name("autotune")
        devices = 1 if start.launch.launcher else len(start.devices)  # each rank counts its own
        self.clock = KernelClock(records, devices / start.sharing)
        #: Compiles all configs of a ``Tuning``, where that can be done in parallel.
        self.precompile: Callable[[Any], float] | None = None
        #: A ``Chooser`` that takes the place of a pinning policy's own.
        self.chooser: Any = None
        #: Called whenever ``in_benchmark`` has changed.
        self.on_switch: list[Callable[[], None]] = []
        self._records = records
        self._switched_off: list[tuple[Any, str]] = []
        records.provide(self)
        if self.policy is not Autotune.FULL:
            when_imported(_INDUCTOR, self._pin_inductor)

    @property
    def pinned(self) -> bool:
        return self.policy is not Autotune.FULL and not self.in_benchmark

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self.test = item.nodeid
        named = _BENCHMARK_FIXTURES.intersection(getattr(item, "fixturenames", ()))
        known = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
        self._enter(any(not any(map(_is_parameter, known.get(name, ()))) for name in named))

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: pytest.FixtureDef[object]) -> None:
        timing = fixturedef.argname in _BENCHMARK_FIXTURES and not _is_parameter(fixturedef)
        if timing and not self.in_benchmark:
            self._enter(True)  # the test has asked for it by name

    def _enter(self, benchmark: bool) -> None:
        if benchmark and self.policy is not Autotune.FULL:
            self._records.post(Unpinned(printable(self.test)))
        if benchmark != self.in_benchmark:
            self.in_benchmark = benchmark
            for action in self.on_switch:
                action()

    def _pin_inductor(self) -> None:
        self.on_switch.append(self._switch_inductor)
        self._switch_inductor()

    def _switch_inductor(self) -> None:
        """What a project asks for itself, such as max-autotune, overrules these switches."""
        while self._switched_off:
            setattr(*self._switched_off.pop(), True)
        for switch in _INDUCTOR_SWITCHES if self.pinned else ():
            section, _, name = switch.rpartition(".")
            config = sys.modules.get(_INDUCTOR)
            owner = getattr(config, section, None) if section else config
            if getattr(owner, name, None) is True:
                setattr(owner, name, False)
                self._switched_off.append((owner, name))
