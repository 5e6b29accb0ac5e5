"""History as CSV, for spreadsheets and other tools."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from gpumatrix.model import Outcome, Run
from gpumatrix.store import Store, run_queries
from gpumatrix.store.overview_queries import tracks
from gpumatrix.summary.status import Grid
from gpumatrix.text import printable

Row = tuple[object, ...]
_RUN = "run started profile simulated commit branch"


def _results(store: Store, run: Run) -> Iterator[Row]:
    for r in store.results(run.id, with_attempts=False):
        what = r.outcome, r.fails_run, r.rule, r.duration, r.message
        yield r.suite, r.test, r.hardware, *what, r.variant, r.autotune


def _benchmarks(store: Store, run: Run) -> Iterator[Row]:
    for one in run_queries.measured(store, run.id):
        m = one.measurement
        what = m.name, m.seconds, m.tflops, m.gbps, m.roofline, m.dtype, " ".join(m.flags)
        yield one.suite, one.test, one.hardware, *what, one.variant


def _runs(store: Store, run: Run) -> Iterator[Row]:
    counts = Grid.load(store, run).total.counts
    yield run.verdict, run.seconds, *(counts[outcome] for outcome in Outcome)


#: Each table's columns after those of the run, and its rows. A new column goes last.
TABLES: dict[str, tuple[str, Callable[[Store, Run], Iterator[Row]]]] = {
    "results": (
        "suite test hardware outcome fails_run rule duration message variant autotune",
        _results,
    ),
    "benchmarks": (
        "suite test hardware measurement seconds tflops gbps roofline dtype flags variant",
        _benchmarks,
    ),
    "runs": (f"verdict duration {' '.join(Outcome)}", _runs),
}


def table(store: Store, runs: Iterable[Run], name: str) -> Iterator[str]:
    """The lines of one of ``TABLES``, header first. No cell starts a spreadsheet's formula."""
    columns, rows = TABLES[name]
    buffer = io.StringIO()
    writer = csv.writer(buffer)

    def line(row: Iterable[object]) -> str:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow(map(_cell, row))
        return buffer.getvalue()

    yield line(f"{_RUN} {columns}".split())
    known = tracks(store)
    for run in runs:
        started = datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds")
        about = run.id, started, str(known.label(run)), run.simulated, run.commit, run.branch
        yield from (line((*about, *row)) for row in rows(store, run))


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    # A spreadsheet would take these for the start of a formula.
    return printable(f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value)
