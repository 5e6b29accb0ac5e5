"""The metrics, and the caps on their number. All are gauges, named ``gpumatrix_NAME``."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client.metrics_core import Metric

from gpumatrix.model import DEFAULT_VARIANT, Target
from gpumatrix.store.labels import label_value

MOST_PROFILES = 20
MOST_BENCHMARKS = 2_000  # for each profile, counting each target and measurement
MOST_OWNERS = 200  # for each profile
MOST_KERNELS = 10  # for each profile
MOST_LISTED = 500  # for each profile: failing tests, tests of stale rules, and regressions
MOST_FOR_AN_OWNER = 10  # as many as an alert names
MOST_SERIES = 30_000

_CELL = "profile suite variant hardware"
_BENCHMARK = f"{_CELL} benchmark measurement"
_TEST = "suite variant hardware test owners"
#: The metrics that name single tests for alerts.
_LISTS = ("failing_test_rank", "owner_new_failure_rank", "stale_rule_test_rank", "regression_ratio")

#: Each metric's labels and help.
METRICS = {
    "tests": (f"{_CELL} outcome", "Results of the last run."),
    "failing_tests": (_CELL, "Results that failed the last run."),
    "new_failures": (_CELL, "Failures that the run before did not have."),
    "owner_failing_tests": ("profile owner", "Failing results, for each owner that has some."),
    "owner_new_failures": ("profile owner", "New failures, for each owner that has some."),
    "failing_test_rank": (
        f"profile {_TEST} outcome new",
        "A failing test's place in the list, from 1. New failures come first.",
    ),
    "unlisted_failing_tests": ("profile", "Failing results that the list has no room for."),
    "owner_new_failure_rank": (
        f"profile owner {_TEST} outcome new",
        "A new failure's place among its owner's first few.",
    ),
    "stale_rule_test_rank": (
        f"profile rule {_TEST}",
        "The place in the list of a test that passed against a rule.",
    ),
    "regression_ratio": (
        "profile suite variant hardware benchmark owners measurement",
        "An open regression's time over its baseline's.",
    ),
    "pages_url": ("profile url", "Where the pages are: 1 if that was given, 0 for a guess."),
    "test_time_seconds": (_CELL, "Sum of the tests' durations."),
    "tests_skipped_everywhere": ("profile suite", "Tests that were skipped on every hardware."),
    "stale_rules": ("profile", "Rules under which a test passed that should not."),
    "stale_rule_tests": ("profile rule variant hardware", "Tests that passed against a rule."),
    "run_verdict": ("profile verdict", "1 for the last run's verdict, 0 for the others."),
    "run_duration_seconds": ("profile", "Wall time of the last run."),
    "last_run_timestamp_seconds": ("profile", "When the last run ended."),
    "last_success_timestamp_seconds": ("profile", "When the last run that passed ended."),
    "device_time_seconds": ("profile use", "Device time of the last run, by use."),
    "device_busy_ratio": ("profile", "Share of the held device time that went to tests."),
    "run_autotune": ("profile policy", "1 for the last run's autotuning policy, 0 for the others."),
    "gpu_held_seconds": ("profile", "How long the last run held its devices, summed over them."),
    "gpu_time_seconds": ("profile use", "The held time by compiling, autotuning, tests and idle."),
    "gpu_avoidable_seconds": ("profile", "The part of it that an autotuning policy would save."),
    "kernel_time_seconds": ("profile kernel use", "Compiling and autotuning, of the top kernels."),
    "devices": ("profile hardware", "Devices of the last run."),
    "hardware_missing": ("profile hardware", "1 if planned hardware was absent or ran nothing."),
    "device_quarantined": ("profile hardware device", "1 for each bad card of the last run."),
    "open_regressions": (
        "profile variant hardware",
        "Benchmarks that are slower than their baseline.",
    ),
    "benchmark_time_seconds": (_BENCHMARK, "Median time of one call."),
    "benchmark_tflops": (_BENCHMARK, "TFLOP/s."),
    "benchmark_bytes_per_second": (_BENCHMARK, "Memory traffic."),
    "benchmark_roofline_ratio": (_BENCHMARK, "Share of the hardware's roofline."),
    "benchmark_baseline_ratio": (_BENCHMARK, "Time over the baseline's; above 1 is slower."),
    "benchmark_regression": (_BENCHMARK, "1 while a regression is open."),
    "runs_in_progress": ("kind", "Runs and gates whose driver is alive."),
    "progress_tests": ("profile hardware state", "Planned, done and failing in running runs."),
    "recent_gates": ("verdict", "The last 100 gates."),
    "recent_gate_findings": ("kind", "Findings of the last 100 gates."),
    "recent_gate_duration_seconds": ("statistic", "Median and longest of the last 100 gates."),
    "daily_gpu_held_seconds": ("kind", "How long the last 24 hours' runs held their devices."),
    "daily_gpu_time_seconds": ("kind use", "The last 24 hours' held time, by use."),
    "daily_gpu_hardware_seconds": ("kind hardware", "The last 24 hours' held time, by hardware."),
    "daily_gpu_step_seconds": ("kind step", "The last 24 hours' held time, by step."),
    "daily_gpu_saving_seconds": ("kind saving", "What a policy would save, and what reuse saved."),
    "daily_kernel_time_seconds": ("kind kernel", "The last 24 hours' costliest kernels."),
    "daily_test_time_seconds": ("kind suite variant", "The last 24 hours' tests' durations."),
    "dropped_series": ("", "Series that a cap left out."),
}


class Sample(NamedTuple):
    """One series' value. ``labels`` are in the order that ``METRICS`` gives for ``name``."""

    name: str
    labels: tuple[str, ...]
    value: float


def sample(name: str, value: float, *labels: str) -> Sample:
    return Sample(name, tuple(map(label_value, labels)), value)


def variant_label(variant: str) -> str:
    """Empty for the default variant. To Prometheus that is no label, so its series go on."""
    return "" if variant == DEFAULT_VARIANT else variant


def target_labels(target: Target) -> tuple[str, ...]:
    return target._replace(variant=variant_label(target.variant))


def top_owners(counts: Mapping[str, int]) -> list[str]:
    return sorted(counts, key=lambda owner: (-counts[owner], owner))[:MOST_OWNERS]


def capped(samples: Iterable[Sample]) -> list[Sample]:
    """Within ``MOST_SERIES``; benchmarks go first and then lists, so that alerts still fire."""
    samples = list(samples)
    dropped = sum(s.value for s in samples if s.name == "dropped_series")
    kept = [s for s in samples if s.name != "dropped_series"]
    kept.sort(key=lambda s: (s.name.startswith("benchmark_"), s.name in _LISTS))
    dropped += len(kept[MOST_SERIES - 1 :])
    return [*kept[: MOST_SERIES - 1], sample("dropped_series", dropped)]


def family(name: str) -> Metric:
    return Metric(f"gpumatrix_{name}", METRICS[name][1], "gauge")


def labels_of(name: str, values: Iterable[str]) -> dict[str, str]:
    return dict(zip(METRICS[name][0].split(), values, strict=True))


@dataclass(frozen=True)
class Families:
    """Metrics in the form that prometheus_client writes and pushes."""

    metrics: list[Metric]

    @classmethod
    def of(cls, samples: Iterable[Sample]) -> Families:
        metrics: dict[str, Metric] = {}
        for name, labels, value in samples:
            if name not in metrics:
                metrics[name] = family(name)
            metrics[name].add_sample(metrics[name].name, labels_of(name, labels), value)
        return cls(list(metrics.values()))

    def collect(self) -> list[Metric]:
        return self.metrics
