"""What a run's GPU seconds went to, in words."""

from __future__ import annotations

from gpumatrix.model import Run, RunKind
from gpumatrix.model.gpu_seconds import GpuSeconds

_MOST_KERNELS = 5
_WORTH_SAYING = 0.05


def overview(run: Run) -> list[str]:
    """The seconds by use, and what a policy would save. Nothing for a run without GPU or Triton."""
    seconds = run.gpu_seconds
    if not (seconds and seconds.held and (seconds.kernels or set(run.hardware) != {"cpu"})):
        return []
    uses = (f"{use} {s:,.1f} ({s / seconds.held:.0%})" for use, s in seconds.by_use.items())
    whose = " by head and base" if run.kind is RunKind.GATE else ""
    return [f"GPU seconds: {seconds.held:,.1f} held{whose}: {', '.join(uses)}", *_saving(seconds)]


def kernel_table(run: Run) -> list[list[str]]:
    """A header and the costliest kernels, or nothing."""
    kernels = run.gpu_seconds.kernels[:_MOST_KERNELS] if run.gpu_seconds else ()
    rows = [
        [one.kernel, f"{one.compiling:,.1f} s", f"{one.autotuning:,.1f} s"]
        for one in kernels
        if one.total >= _WORTH_SAYING
    ]
    return [["kernel", "compiling", "autotuning"], *rows] if rows else []


def _saving(seconds: GpuSeconds) -> list[str]:
    if seconds.avoidable < _WORTH_SAYING:
        return []
    busy = seconds.held - seconds.idle
    return [
        f"--autotune recorded or first would save about {seconds.avoidable:,.1f} of the "
        f"{busy:,.1f} busy seconds"
    ]
