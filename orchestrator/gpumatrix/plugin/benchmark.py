"""Times a function inside a test: by device events on a GPU, by the clock elsewhere.

Test processes import this module, so it uses the standard library alone, and torch only where
the test has imported it.
"""

from __future__ import annotations

import math
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpumatrix.devices.disturbance import disturbances
from gpumatrix.model import Measurement
from gpumatrix.model.results import REFERENCE
from gpumatrix.plugin import torch_device

Function = Callable[[], object]

# Most of the noise lies between processes, so a longer look from one process buys little.
_SAMPLING_SECONDS = 0.025
_WARM_UP_SHARE = 0.2
_FEWEST_SAMPLES = 5
_MOST_SAMPLES = 200
_KEPT_SAMPLES = 32
_SHORTEST_CLOCK_SAMPLE = 1e-4
_FASTEST_GPU_HERTZ = 2.5e9
_LONGEST_PAUSE = 2e-3
# On an H200, two events read 1.3 us around nothing, 1.9 us around work on the host alone, and
# 3.6 us around the smallest kernel.
_SHORTEST_KERNEL = 1.1e-6


class GpuBenchmark:
    """The ``gpu_benchmark`` fixture. Each call adds one measurement to ``sink``."""

    def __init__(self, sink: list[Measurement]) -> None:
        self._sink = sink

    def __call__(
        self,
        fn: Function,
        flops: float | None = None,
        bytes: float | None = None,
        *,
        name: str = "",
        dtype: str | None = None,
        extra: Mapping[str, float] | None = None,
        reference: bool = False,
    ) -> Measurement:
        """Time ``fn``, which is called many times and without arguments.

        ``flops`` and ``bytes`` are the work of one call, ``dtype`` ("fp8", "bf16") picks the peak
        rate that it is set against, ``name`` tells apart the measurements of one test, and
        ``extra`` holds numbers to store beside the time. ``reference`` marks the implementation
        that the kernel's page holds the others against.
        """
        __tracebackhide__ = True
        if not callable(fn):
            raise TypeError(
                f"gpu_benchmark: fn is a {type(fn).__name__}, not a function\n"
                "hint: write gpu_benchmark(lambda: kernel(x)), not gpu_benchmark(kernel(x))"
            )
        flops, bytes = _amount("flops", flops), _amount("bytes", bytes)
        numbers = {str(key): _number(f"extra[{key!r}]", x) for key, x in (extra or {}).items()}
        numbers |= {REFERENCE: 1.0} if reference else {}
        samples, timer, flags = _sample(fn)
        measurement = Measurement(
            seconds=statistics.median(samples),
            name=unused_name(str(name), self._sink),
            samples=thinned(samples),
            flops=flops,
            bytes=bytes,
            dtype=None if dtype is None else str(dtype),
            timer=timer,
            flags=flags,
            extra=numbers,
        )
        self._sink.append(measurement)
        return measurement


def thinned(samples: Sequence[float]) -> tuple[float, ...]:
    """An evenly spaced selection that is small enough to store."""
    kept = min(len(samples), _KEPT_SAMPLES)
    return tuple(samples[index * len(samples) // kept] for index in range(kept))


def unused_name(name: str, earlier: Sequence[Measurement]) -> str:
    """``name``, numbered if it is taken: a test and a name identify a series."""
    taken = {measurement.name for measurement in earlier}
    numbered = (f"{name}#{number}" for number in range(2, len(taken) + 2))
    return next(candidate for candidate in (name, *numbered) if candidate not in taken)


def _number(what: str, value: Any) -> float:
    __tracebackhide__ = True
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"gpu_benchmark: {what} is {value!r}, not a finite number")
    return number


def _amount(what: str, value: Any) -> float | None:
    __tracebackhide__ = True
    number = None if value is None else _number(what, value)
    if number is not None and number < 0:
        raise ValueError(f"gpu_benchmark: {what} is {value!r}; it cannot be negative")
    return number


def _sample(fn: Function) -> tuple[list[float], str, tuple[str, ...]]:
    fn()  # compiles, tunes, and initialises the device if it uses one
    kind, module = next(iter(torch_device.initialized().items()), ("", None))
    if module is None:
        return _by_clock(fn), "clock", ()
    timer = _EventTimer(sys.modules["torch"], kind)
    samples, flags = timer.sample(fn)
    if statistics.median(samples) < timer.nothing() + _SHORTEST_KERNEL:
        # Events do not see a function that works on the host, or on another stream.
        return _by_clock(fn, finish=module.synchronize), "clock", flags
    return samples, "events", flags


def _sample_count(seconds_each: float) -> int:
    return max(_FEWEST_SAMPLES, min(_MOST_SAMPLES, int(_SAMPLING_SECONDS / seconds_each)))


def _by_clock(fn: Function, finish: Function = lambda: None) -> list[float]:
    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            fn()
        finish()
        return time.perf_counter() - start

    calls = 1
    warm = time.perf_counter() + _SAMPLING_SECONDS * _WARM_UP_SHARE
    while (seconds := batch(calls)) < _SHORTEST_CLOCK_SAMPLE or time.perf_counter() < warm:
        if seconds < _SHORTEST_CLOCK_SAMPLE:
            calls *= 2
    return [batch(calls) / calls for _ in range(_sample_count(seconds))]


class _EventTimer:
    """Times the work that a function puts on the current stream of the current device."""

    def __init__(self, torch: Any, kind: str) -> None:
        self._gpu = getattr(torch, kind)
        properties = self._gpu.get_device_properties(self._gpu.current_device())
        self._uuid = str(getattr(properties, "uuid", ""))
        # AMD's cards keep up to 256 MiB in a cache behind the one that they report, and
        # Intel's largest cache is no larger for each tile.
        cache = 256 << 20 if torch.version.hip or kind == "xpu" else properties.L2_cache_size
        # torch.xpu has no such kernel. There, only filling the cache lets the host get ahead.
        self._spin = getattr(self._gpu, "_sleep", lambda cycles: None)
        self._filler = torch.empty(cache // 2, dtype=torch.int32, device=kind)  # twice the cache

    def sample(self, fn: Function) -> tuple[list[float], tuple[str, ...]]:
        """Seconds for each call, and what disturbed the device meanwhile."""
        self._wait(self._enqueue(fn, 1, pause=0.0))  # loads the timer's own kernels
        launch, device = self._rehearse(fn)
        pause = min(1.5 * launch, _LONGEST_PAUSE)
        count = _sample_count(max(device + pause, launch))
        warm_up = int(count * _WARM_UP_SHARE)
        events = self._enqueue(fn, warm_up + count, pause)
        flags = disturbances(self._uuid)  # while the device is still at work
        return self._wait(events)[warm_up:], flags

    def nothing(self) -> float:
        """What the events read when nothing runs between them."""
        return min(self._wait(self._enqueue(lambda: None, _FEWEST_SAMPLES, pause=2e-4)))

    def _rehearse(self, fn: Function) -> tuple[float, float]:
        """The seconds that the host needs to launch one sample, and the device to run it."""
        launches, totals = [], []
        for _ in range(3):
            start = time.perf_counter()
            events = self._enqueue(fn, 1, pause=0.0)
            launches.append(time.perf_counter() - start)
            self._wait(events)
            totals.append(time.perf_counter() - start)
            if totals[-1] > _SAMPLING_SECONDS:
                break
        return statistics.median(launches), min(totals)

    def _enqueue(self, fn: Function, count: int, pause: float) -> list[tuple[Any, Any]]:
        events = []
        for _ in range(count):
            start, end = self._gpu.Event(enable_timing=True), self._gpu.Event(enable_timing=True)
            self._filler.zero_()
            # While the device spins the host gets ahead, so that the function's kernels are
            # already queued when the start event fires and the time to launch them is left out.
            self._spin(int(pause * _FASTEST_GPU_HERTZ))
            start.record()
            fn()
            end.record()
            events.append((start, end))
        return events

    def _wait(self, events: Sequence[tuple[Any, Any]]) -> list[float]:
        self._gpu.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in events]
