"""History as OpenMetrics, for a backfill of Prometheus."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator

from prometheus_client.openmetrics.exposition import generate_latest

from gpumatrix.metrics import catalogue, figures
from gpumatrix.model import Run, Verdict
from gpumatrix.store import Store, overview_queries


def openmetrics(store: Store, runs: Iterable[Run]) -> Iterator[str]:
    """Each run's own figures at the time when it ended, grouped by series as the format asks."""
    points: dict[str, dict[tuple[str, ...], array[float]]] = defaultdict(dict)
    tracks = overview_queries.tracks(store)
    for run in runs:
        profile = str(tracks.label(run))
        samples = [
            *figures.of_run(store, run, profile),
            *figures.owned(store, run, profile),
            *figures.benchmarks(store, run, profile, {}),
        ]
        if run.verdict is Verdict.PASS:
            samples += figures.last_success(store, run, profile)
        for name, labels, value in samples:
            points[name].setdefault(labels, array("d")).extend((run.ended, value))
    # The store knows which regressions are open now, not which were open then.
    for name in (name for name in points if name not in ("open_regressions", "dropped_series")):
        for number, (labels, pairs) in enumerate(points[name].items()):
            lines = _series(name, labels, pairs).split("\n")[:-2]  # without EOF
            yield "\n".join(lines[2 if number else 0 :]) + "\n"  # HELP and TYPE once
    yield "# EOF\n"


def _series(name: str, labels: tuple[str, ...], pairs: array[float]) -> str:
    metric = catalogue.family(name)
    by_time = {round(when, 3): value for when, value in zip(pairs[::2], pairs[1::2], strict=True)}
    named = catalogue.labels_of(name, labels)
    for when in sorted(by_time):
        metric.add_sample(metric.name, named, by_time[when], when)
    text: bytes = generate_latest(catalogue.Families([metric]))  # type: ignore[no-untyped-call]
    return text.decode()
