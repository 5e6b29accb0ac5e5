"""What the time on held devices went to. A worker that shares a device counts for its share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gpumatrix.compat import StrEnum

#: What held time is divided into.
USES = ("compiling", "autotuning", "tests", "idle")
_MOST_KERNELS = 50


class Step(StrEnum):
    """What a session's job is for. A plain run has only the first."""

    HEAD = "head"  # the project's own tests, once
    BASE = "base"  # those of another commit
    RERUNS = "reruns"  # tests run again, on either side, to judge a failure or to find one
    TIMING = "timing"  # benchmarks on both sides in turn
    BISECT = "bisect"  # the search for the commits behind a run's failures and regressions


@dataclass(frozen=True, slots=True)
class KernelSeconds:
    """What a Triton kernel cost, apart from running it for a test."""

    kernel: str
    compiling: float = 0.0  # also loading it, and waiting for another process to compile it
    autotuning: float = 0.0  # timing its configs, and waiting for another process to time them
    avoidable: float = 0.0  # the estimated part of both that one config a key would not need

    @property
    def total(self) -> float:
        return self.compiling + self.autotuning

    def __add__(self, other: KernelSeconds) -> KernelSeconds:
        return KernelSeconds(
            self.kernel,
            self.compiling + other.compiling,
            self.autotuning + other.autotuning,
            self.avoidable + other.avoidable,
        )


@dataclass(frozen=True, slots=True)
class GpuSeconds:
    """``held`` is the sum of the next four. ``idle`` includes starting processes and collecting."""

    held: float = 0.0
    compiling: float = 0.0
    autotuning: float = 0.0
    tests: float = 0.0
    idle: float = 0.0
    avoidable: float = 0.0  # what ``recorded`` or ``first`` would save, as an estimate
    kernels: tuple[KernelSeconds, ...] = ()  # the costliest, in that order
    #: ``held`` again, in two ways. Older runs have neither.
    hardware: Mapping[str, float] = field(default_factory=dict)
    steps: Mapping[str, float] = field(default_factory=dict)
    #: What a gate's reused results took when they ran. None where that was not recorded.
    reuse_saved: float | None = None

    @classmethod
    def divide(cls, held: float, busy: float, kernels: Iterable[KernelSeconds]) -> GpuSeconds:
        """``busy`` is the part of ``held`` in which workers had tests.

        Threads that compile side by side can report more than there was, and are scaled down.
        """
        kernels = list(kernels)
        whole = sum(kernels, KernelSeconds(""))
        scale = min(1.0, held / whole.total) if whole.total else 1.0
        busy = min(held, max(busy, whole.total))
        parts = (whole.compiling * scale, whole.autotuning * scale, busy - whole.total * scale)
        seconds = (held, *parts, held - busy, whole.avoidable * scale)
        return cls._of(seconds, kernels)

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> GpuSeconds:
        return cls(**{**values, "kernels": tuple(KernelSeconds(**k) for k in values["kernels"])})

    @property
    def by_use(self) -> dict[str, float]:
        return {use: getattr(self, use) for use in USES}

    def __add__(self, other: GpuSeconds) -> GpuSeconds:
        both = ((one.held, *one.by_use.values(), one.avoidable) for one in (self, other))
        saved = [one.reuse_saved for one in (self, other) if one.reuse_saved is not None]
        return replace(
            self._of(map(sum, zip(*both, strict=True)), [*self.kernels, *other.kernels]),
            hardware=_summed(self.hardware, other.hardware),
            steps=_summed(self.steps, other.steps),
            reuse_saved=sum(saved) if saved else None,
        )

    @classmethod
    def _of(cls, seconds: Iterable[float], kernels: Iterable[KernelSeconds]) -> GpuSeconds:
        sums: dict[str, KernelSeconds] = {}
        for one in kernels:
            sums[one.kernel] = sums[one.kernel] + one if one.kernel in sums else one
        costliest = sorted(sums.values(), key=lambda one: (-one.total, one.kernel))
        shown = tuple(
            KernelSeconds(one.kernel, *_rounded([one.compiling, one.autotuning, one.avoidable]))
            for one in costliest[:_MOST_KERNELS]
        )
        held, compiling, autotuning, tests, idle, avoidable = _rounded(seconds)
        return cls(held, compiling, autotuning, tests, idle, avoidable, shown)


def _summed(first: Mapping[str, float], second: Mapping[str, float]) -> dict[str, float]:
    return {name: round(first.get(name, 0) + second.get(name, 0), 3) for name in [*first, *second]}


def _rounded(seconds: Iterable[float]) -> list[float]:
    return [round(max(0.0, one), 3) for one in seconds]
