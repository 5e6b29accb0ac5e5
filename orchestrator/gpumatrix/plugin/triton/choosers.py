"""The policies of ``--autotune``, each as a ``Chooser``."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from triton._C.libtriton import get_cache_invalidating_env_vars

from gpumatrix.model.tuning import TuningKey, Unrecorded
from gpumatrix.plugin.kernel_clock import KernelClock, Span
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton.identity import innermost
from gpumatrix.plugin.triton.tuning import Timing, Tuning

__tracebackhide__ = True

#: Compiles all configs of a tuning, and returns the seconds that one took.
Precompiler = Callable[[Tuning], float]


class First:
    """The first config that fits the card. If none does, the first, which fails at its launch."""

    def choose(self, tuning: Tuning) -> int:
        return next((n for n, config in enumerate(tuning.configs) if tuning.fits(config)), 0)


class Recorded:
    """The recorded winner, if pruning has left it and it fits; else as ``First``."""

    def __init__(self, winners: Mapping[TuningKey, str], records: Records) -> None:
        self._winners, self._records = winners, records

    def choose(self, tuning: Tuning) -> int:
        winner = self._winners.get(tuning.key) if tuning.key else None
        if winner is not None and winner in tuning.descriptions:
            position = tuning.descriptions.index(winner)
            if tuning.fits(tuning.configs[position]):
                return position
        if len(tuning.configs) > 1:
            self._records.post(Unrecorded(tuning.key or TuningKey(tuning.kernel, "")))
        return First().choose(tuning)


class Full:
    """The fastest config, as the project's own timing finds it. No benchmark is ``ordinary``."""

    def __init__(
        self,
        clock: KernelClock,
        precompile: Precompiler | None,
        shared: SharedTimings | None,
        ordinary: bool,
    ) -> None:
        self._clock, self._precompile = clock, precompile
        self._shared, self._ordinary = shared, ordinary

    def choose(self, tuning: Tuning) -> int:
        configs = len(tuning.configs)
        with self._clock.autotuning(str(tuning.kernel), configs, self._ordinary) as span:
            if self._shared:
                timings = self._shared.get(tuning, lambda: self._time(tuning, span))
            else:
                timings = self._time(tuning, span)
        tuning.timings = timings
        return min(range(configs), key=timings.__getitem__)

    def _time(self, tuning: Tuning, span: Span) -> list[Timing]:
        if self._precompile:
            with self._clock.compiling(str(tuning.kernel)):
                span.one_compilation = self._precompile(tuning)
        if self._ordinary:
            return tuning.time_distinct()
        return [tuning.time(config) for config in tuning.configs]


class SharedTimings:
    """Lets one process time a key while the others wait, and gives them its timings.

    A test never gets timings that it made itself. Timing runs a kernel many times, which may be
    just what makes the test fail, and its retry must then fail too.
    """

    def __init__(self, folder: Path, card: str, test: str) -> None:
        self._folder, self._card, self._test = folder, card, test

    def get(self, tuning: Tuning, time: Callable[[], list[Timing]]) -> list[Timing]:
        if tuning.key is None or None in tuning.descriptions:
            return time()
        path = self._folder / self._name(tuning)
        with _locked(path.with_suffix(".lock")):
            timed_by: list[str] = []
            with contextlib.suppress(OSError, ValueError):
                timed_by, timings = json.loads(path.read_text())
                if self._test not in timed_by:
                    return list(timings)
            timings = time()
            with contextlib.suppress(OSError, TypeError, ValueError):
                path.write_text(json.dumps([[*timed_by, self._test], timings], default=float))
            return timings

    def _name(self, tuning: Tuning) -> str:
        function = innermost(tuning.tuner)
        # An interpreted function has no key of Triton's, but it is the same throughout a job.
        source = getattr(function, "cache_key", None) or function.fn.__code__.co_firstlineno
        variables = sorted(get_cache_invalidating_env_vars().items())
        parts = (self._card, tuning.key, source, variables, tuning.descriptions)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Where the folder cannot be written, nothing is shared, and there is nothing to guard."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(exist_ok=True)
            fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, fd)
            fcntl.flock(fd, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, fd, fcntl.LOCK_UN)  # a forked child may still have it open
        yield
