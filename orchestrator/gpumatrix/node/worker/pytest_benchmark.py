"""A plugin for workers: what pytest-benchmark's fixture times becomes a measurement.

It does nothing where pytest-benchmark is not installed or is turned off.
"""

from __future__ import annotations

import math
import os
import statistics
import sys
from collections.abc import Generator
from typing import Any

import pytest

from gpumatrix.model import Measurement
from gpumatrix.plugin.benchmark import thinned, unused_name
from gpumatrix.plugin.main import MEASUREMENTS

_XDIST_WORKER = "PYTEST_XDIST_WORKER"
_MAX_TIME = "0.1"


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    plugin: Any = sys.modules.get("pytest_benchmark.plugin")
    if plugin is None or not hasattr(config.option, "benchmark_disable"):
        return
    _change_defaults(config)
    session_type = plugin.BenchmarkSession

    # pytest-benchmark turns itself off under xdist, which a worker passes for. Here a benchmark
    # has its device to itself. The signs of xdist are hidden from this one plugin alone.
    def session_without_xdist(config: pytest.Config) -> Any:
        plugin.BenchmarkSession = session_type
        worker = os.environ.pop(_XDIST_WORKER, None)
        dist, config.option.dist = getattr(config.option, "dist", "no"), "no"
        try:
            return session_type(config)
        finally:
            config.option.dist = dist
            if worker is not None:
                os.environ[_XDIST_WORKER] = worker

    plugin.BenchmarkSession = session_without_xdist


def _change_defaults(config: pytest.Config) -> None:
    option = config.option
    given = [*config.invocation_params.args, *config.getini("addopts")]
    if "--benchmark-max-time" not in " ".join([*given, os.environ.get("PYTEST_ADDOPTS", "")]):
        # Many short looks from fresh processes tell more than a second's look from one.
        option.benchmark_max_time = _MAX_TIME
    if not (option.benchmark_save or option.benchmark_autosave or option.benchmark_compare):
        option.benchmark_storage = f"file://{os.devnull}"  # or it makes a folder in the checkout


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    result = yield
    fixture: Any = getattr(item, "funcargs", {}).get("benchmark")
    if type(fixture).__module__.startswith("pytest_benchmark") and fixture.stats is not None:
        samples = [float(seconds) for seconds in fixture.stats.stats.data]
        if samples:
            sink = item.stash.setdefault(MEASUREMENTS, [])
            sink.append(_measurement(samples, unused_name("", sink), fixture.extra_info))
    return result


def _measurement(samples: list[float], name: str, info: dict[Any, Any]) -> Measurement:
    numbers = {
        str(key): float(value)
        for key, value in info.items()
        if isinstance(value, int | float) and math.isfinite(value)
    }
    return Measurement(
        seconds=statistics.median(samples),
        name=name,
        samples=thinned(samples),
        flops=numbers.pop("flops", None),
        bytes=numbers.pop("bytes", None),
        extra=numbers,
    )
