"""History for other tools: OpenMetrics for a backfill of Prometheus, and CSV."""

from __future__ import annotations

import csv
import io
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from prometheus_client.openmetrics.exposition import generate_latest

from gpumatrix.records import Outcome, Run, Verdict
from gpumatrix.report.metrics import catalogue, figures
from gpumatrix.report.status import Grid
from gpumatrix.store import Store, run_queries
from gpumatrix.store.overview_queries import Track
from gpumatrix.text import printable

Row = tuple[object, ...]
_RUN = "run started profile simulated commit branch"


def openmetrics(store: Store, runs: Iterable[Run]) -> Iterator[str]:
    """Each run's own figures at the time when it ended, grouped by series as the format asks."""
    points: dict[str, dict[tuple[str, ...], array[float]]] = defaultdict(dict)
    for run in runs:
        samples = [*figures.of_run(store, run), *figures.benchmarks(store, run, {})]
        if run.verdict is Verdict.PASS:
            samples += figures.last_success(store, run)
        for name, labels, value in samples:
            points[name].setdefault(labels, array("d")).extend((figures.ended(run), value))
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


def _results(store: Store, run: Run) -> Iterator[Row]:
    for r in store.results(run.id, with_attempts=False):
        yield r.suite, r.test, r.hardware, r.outcome, r.fails_run, r.rule, r.duration, r.message


def _benchmarks(store: Store, run: Run) -> Iterator[Row]:
    for *where, m in run_queries.measured(store, run.id):
        yield *where, m.name, m.seconds, m.tflops, m.gbps, m.roofline, m.dtype, " ".join(m.flags)


def _runs(store: Store, run: Run) -> Iterator[Row]:
    counts = Grid.load(store, run).total.counts
    yield run.verdict, figures.ended(run) - run.started, *(counts[outcome] for outcome in Outcome)


#: Each table's columns after those of the run, and its rows.
TABLES: dict[str, tuple[str, Callable[[Store, Run], Iterator[Row]]]] = {
    "results": ("suite test hardware outcome fails_run rule duration message", _results),
    "benchmarks": (
        "suite test hardware measurement seconds tflops gbps roofline dtype flags",
        _benchmarks,
    ),
    "runs": (f"verdict duration {' '.join(Outcome)}", _runs),
}


def table(store: Store, runs: Iterable[Run], name: str) -> Iterator[str]:
    columns, rows = TABLES[name]
    buffer = io.StringIO()
    writer = csv.writer(buffer)

    def line(row: Iterable[object]) -> str:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow(map(_cell, row))
        return buffer.getvalue()

    yield line(f"{_RUN} {columns}".split())
    for run in runs:
        started = datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds")
        about = run.id, started, Track.of(run).label, run.simulated, run.commit, run.branch
        yield from (line((*about, *row)) for row in rows(store, run))


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet would take these for the start of a formula.
    return printable(f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value)
