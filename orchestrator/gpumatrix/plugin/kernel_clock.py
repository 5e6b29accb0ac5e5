"""Books a worker's time to the kernels that it compiles and tunes."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

from gpumatrix.model.gpu_seconds import KernelSeconds
from gpumatrix.plugin.records import Records

# Freezing time replaces what a module holds by name, but not what a tuple holds.
_CLOCK = (time.perf_counter,)


def now() -> float:
    return _CLOCK[0]()


@dataclass
class Span:
    """A stretch of one thread's time."""

    whole: float = 0.0  # known at its end
    inner: float = 0.0  # the part that belongs to spans within it
    one_compilation: float = 0.0  # where compilations overlapped: how long each took


class KernelClock:
    """Posts ``KernelSeconds``, scaled by the worker's ``share`` of its devices."""

    def __init__(self, records: Records, share: float) -> None:
        self._records, self._share = records, share
        self._thread = threading.local()

    @contextlib.contextmanager
    def compiling(self, kernel: str) -> Iterator[None]:
        span = Span()
        try:
            with self._timed(span):
                yield
        finally:
            self._post(kernel, span.whole - span.inner, 0.0, 0.0)

    @contextlib.contextmanager
    def autotuning(self, kernel: str, configs: int, avoidable: bool) -> Iterator[Span]:
        """A policy would have compiled one of the ``configs``, and timed none."""
        span = Span()
        try:
            with self._timed(span):
                yield span
        finally:
            needed = max(span.inner / configs, span.one_compilation)
            saving = max(0.0, span.whole - needed) if avoidable else 0.0
            self._post(kernel, 0.0, span.whole - span.inner, saving)

    @contextlib.contextmanager
    def _timed(self, span: Span) -> Iterator[None]:
        outer, self._thread.span = getattr(self._thread, "span", None), span
        began = now()
        try:
            yield
        finally:
            span.whole = now() - began
            self._thread.span = outer
            if outer is not None:
                outer.inner += span.whole

    def _post(self, kernel: str, *seconds: float) -> None:
        self._records.post(KernelSeconds(kernel, *(one * self._share for one in seconds)))
