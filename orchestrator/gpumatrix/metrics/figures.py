"""The samples that one finished run gives. ``profile`` is the text of its ``ProfileLabel``."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from gpumatrix.metrics import catalogue, listed
from gpumatrix.metrics.catalogue import Sample, sample, target_labels, variant_label
from gpumatrix.model import BAD_OUTCOMES, BenchmarkKey, IncidentKind, Outcome, Run, Verdict
from gpumatrix.model.autotune import Autotune
from gpumatrix.store import Store, overview_queries, owner_queries, run_queries, track_queries
from gpumatrix.store.run_queries import Measured
from gpumatrix.summary.status import Grid, verdict_of
from gpumatrix.workflows import history

States = Mapping[BenchmarkKey, history.Series]

_ABSENCES = {
    IncidentKind.MISSING_HARDWARE,
    IncidentKind.MISSING_JOB,
    IncidentKind.NOTHING_EXECUTED,
    IncidentKind.INVISIBLE_DEVICE,
}


def of_run(store: Store, run: Run, profile: str) -> Iterator[Sample]:
    """What a run says by itself, benchmarks and owners aside."""
    grid = Grid.load(store, run)
    yield from _outcomes(profile, grid)
    yield from _times(profile, run)
    yield from _pool(profile, store, run, grid)


def owned(store: Store, run: Run, profile: str) -> Iterator[Sample]:
    failing = owner_queries.failing_by_owner(store, run.id, owner_queries.owners(store, run.id))
    yield from _by_owner("owner_failing_tests", profile, failing)


def of_last_run(store: Store, run: Run, profile: str) -> Iterator[Sample]:
    """What only a profile's last run exports: its tests by name, and how it differs from before."""
    owners = owner_queries.owners(store, run.id)
    outcomes = [*BAD_OUTCOMES, Outcome.XPASSED]
    results = list(store.results(run.id, outcomes=outcomes, with_attempts=False))
    turns = history.newly_failing(store, run)
    yield from listed.failing(profile, results, {turn.key for turn in turns}, owners)
    yield from listed.stale(profile, results, owners)
    if not run.counts_as_history:
        return
    cells = store.counts_by_target(run.id)
    new = Counter(turn.target for turn in turns)
    unrun = Counter(suite for suite, _ in history.skipped_everywhere(store, run.id))
    for target in cells:
        yield sample("new_failures", new[target], profile, *target_labels(target))
    for suite in dict.fromkeys(target.suite for target in cells):
        yield sample("tests_skipped_everywhere", unrun[suite], profile, suite)
    named = (owners.of(turn.suite, turn.test) for turn in turns)
    yield from _by_owner("owner_new_failures", profile, Counter(chain.from_iterable(named)))


def _by_owner(name: str, profile: str, counts: Counter[str]) -> Iterator[Sample]:
    for owner in catalogue.top_owners(counts):
        yield sample(name, counts[owner], profile, owner)
    if len(counts) > catalogue.MOST_OWNERS:
        yield sample("dropped_series", len(counts) - catalogue.MOST_OWNERS)


def last_success(store: Store, run: Run, profile: str) -> Iterator[Sample]:
    among = track_queries.like(run)
    for passed in overview_queries.latest(store, among, verdict=Verdict.PASS, until=run.id):
        yield sample("last_success_timestamp_seconds", passed.ended, profile)


def benchmarks(store: Store, run: Run, profile: str, states: States) -> Iterator[Sample]:
    """``states`` are those of the run's track. Only a run of its history is held against them."""
    states = states if run.counts_as_history else {}
    measured = {one.key: one for one in run_queries.measured(store, run.id)}
    regressed = history.still_open(store, run, states, measured)
    values = {key: {"regression": 1.0} for key in regressed}
    values |= {key: _speeds(one, states.get(key)) for key, one in measured.items()}
    for number, (key, speeds) in enumerate(values.items()):  # the regressed ones come first
        if number >= catalogue.MOST_BENCHMARKS:
            yield sample("dropped_series", len(speeds))
            continue
        target, test = key.result
        labels = sample("", 0, profile, *target_labels(target), test, key.name).labels
        yield from (Sample(f"benchmark_{name}", labels, value) for name, value in speeds.items())
    if run.counts_as_history:
        yield from _open_regressions(profile, run, regressed, values)
    if regressed:
        owners = owner_queries.owners(store, run.id)
        yield from listed.regressed(profile, (states[key] for key in regressed), owners)


def _open_regressions(
    profile: str, run: Run, regressed: Iterable[BenchmarkKey], known: Iterable[BenchmarkKey]
) -> Iterator[Sample]:
    opened = Counter((key.result.target.variant, key.result.target.hardware) for key in regressed)
    heard = sorted({key.result.target for key in known})
    for variant in dict.fromkeys([*run.variants, *(target.variant for target in heard)]):
        for hardware in dict.fromkeys([*run.hardware, *(target.hardware for target in heard)]):
            number = opened[variant, hardware]
            yield sample("open_regressions", number, profile, variant_label(variant), hardware)


def _speeds(measured: Measured, state: history.Series | None) -> dict[str, float]:
    m = measured.measurement
    values = {
        "time_seconds": m.seconds,
        "tflops": m.tflops,
        "bytes_per_second": m.bytes / m.seconds if m.bytes else None,
        "roofline_ratio": m.roofline,
        "baseline_ratio": m.seconds / state.baseline if state else None,
        "regression": float(bool(state.regression)) if state else None,
    }
    return {name: value for name, value in values.items() if value is not None}


def _outcomes(profile: str, grid: Grid) -> Iterator[Sample]:
    seconds = dict.fromkeys(grid.cells, 0.0)
    stale: Counter[tuple[str, str, str]] = Counter()
    for tally in grid.tallies:
        seconds[tally.target] += tally.seconds
        if tally.rule and tally.outcome is Outcome.XPASSED:
            stale[tally.rule, variant_label(tally.variant), tally.hardware] += tally.results
    for target, cell in grid.cells.items():
        key = target_labels(target)
        yield from (sample("tests", cell.counts[o], profile, *key, o) for o in Outcome)
        yield sample("failing_tests", cell.failing.total(), profile, *key)
        yield sample("test_time_seconds", seconds[target], profile, *key)
    yield sample("stale_rules", len({rule for rule, *_ in stale}), profile)
    yield from (sample("stale_rule_tests", n, profile, *key) for key, n in stale.items())


def _times(profile: str, run: Run) -> Iterator[Sample]:
    yield from (sample("run_verdict", int(v is verdict_of(run)), profile, v) for v in Verdict)
    yield sample("last_run_timestamp_seconds", run.ended, profile)
    yield sample("run_duration_seconds", run.seconds, profile)
    spent = run.time_spent
    yield from (sample("device_time_seconds", s, profile, use) for use, s in spent.items())
    if (held := sum(spent.values()) - spent.get("queue", 0)) > 0:
        busy = spent.get("tests", 0) + spent.get("retries", 0)
        yield sample("device_busy_ratio", busy / held, profile)
    yield from _gpu_seconds(profile, run)


def _gpu_seconds(profile: str, run: Run) -> Iterator[Sample]:
    if (seconds := run.gpu_seconds) is None:
        return
    yield from (sample("run_autotune", int(p is run.autotune), profile, p) for p in Autotune)
    yield sample("gpu_held_seconds", seconds.held, profile)
    yield sample("gpu_avoidable_seconds", seconds.avoidable, profile)
    yield from (sample("gpu_time_seconds", s, profile, use) for use, s in seconds.by_use.items())
    for one in seconds.kernels[: catalogue.MOST_KERNELS]:
        yield sample("kernel_time_seconds", one.compiling, profile, one.kernel, "compiling")
        yield sample("kernel_time_seconds", one.autotuning, profile, one.kernel, "autotuning")


def _pool(profile: str, store: Store, run: Run, grid: Grid) -> Iterator[Sample]:
    incidents = store.incidents(run.id)
    devices = Counter(device.hardware for device in store.devices(run.id))
    absent = {i.hardware for i in incidents if i.kind in _ABSENCES}
    for hardware in grid.hardware:
        yield sample("devices", devices[hardware], profile, hardware)
        yield sample("hardware_missing", int(hardware in absent), profile, hardware)
    bad = {(i.hardware or "", i.device or "") for i in incidents if i.kind is IncidentKind.BAD_CARD}
    yield from (sample("device_quarantined", 1, profile, *card) for card in sorted(bad))
