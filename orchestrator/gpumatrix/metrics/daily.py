"""What the runs and gates of the last 24 hours held their devices for, on real hardware."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from gpumatrix.metrics import catalogue
from gpumatrix.metrics.catalogue import Sample, sample, variant_label
from gpumatrix.model import RunKind
from gpumatrix.model.gpu_seconds import Step
from gpumatrix.store import Store, spending_queries
from gpumatrix.store.spending_queries import Period
from gpumatrix.summary.spending import Spending
from gpumatrix.summary.status import SILENCE_SECONDS


def last_day(now: float) -> Period:
    """Without what is still running. A run whose driver was killed has held its devices too."""
    return Period(now - 24 * 3600, silent_from=now - SILENCE_SECONDS)


def spent(store: Store, period: Period) -> Iterator[Sample]:
    costs = list(spending_queries.costs(store, period))
    for kind in (RunKind.RUN, RunKind.GATE):
        sums = Spending(cost for cost in costs if cost.kind is kind)
        if sums.runs > sums.untimed or not sums.runs:  # else it is unknown, and not zero
            yield sample("daily_gpu_held_seconds", sums.held, kind)
        if not sums.runs:
            continue
        parts = {"time": sums.uses, "hardware": sums.hardware, "saving": sums.savings}
        if kind is RunKind.GATE or Step.BISECT in sums.steps:
            parts["step"] = sums.steps
        for part, seconds in parts.items():
            name = f"daily_gpu_{part}_seconds"
            yield from (sample(name, s, kind, label) for label, s in seconds.items())
        for one in sums.kernels(catalogue.MOST_KERNELS):
            yield sample("daily_kernel_time_seconds", one.total, kind, one.kernel)
        yield from _suites(kind, spending_queries.test_seconds(store, period, kind))


def _suites(kind: RunKind, seconds: Counter[tuple[str, str]]) -> Iterator[Sample]:
    for (suite, variant), total in seconds.items():
        yield sample("daily_test_time_seconds", total, kind, suite, variant_label(variant))
