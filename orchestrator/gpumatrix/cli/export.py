"""``gpumatrix export``"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import UsageError
from gpumatrix.model import ProfileLabel


class Format(StrEnum):
    OPENMETRICS = "openmetrics"
    CSV = "csv"


class Table(StrEnum):
    RESULTS = "results"
    BENCHMARKS = "benchmarks"
    RUNS = "runs"


def export(
    form: Annotated[
        Format | None,
        typer.Option(
            "--format",
            metavar="openmetrics|csv",
            help="The format to write. Default: csv with --table or a .csv file, else openmetrics.",
        ),
    ] = None,
    table: Annotated[
        Table | None,
        typer.Option(
            metavar="results|benchmarks|runs",
            help="What each row of the CSV stands for. Default: results.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The file to write. Default: standard output."
        ),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Export only this profile, such as nightly or nightly:partial."
        ),
    ] = None,
    since: Annotated[
        datetime | None,
        typer.Option(metavar="DATE", help="Export only the runs from this UTC date on."),
    ] = None,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Export simulated runs too.")
    ] = False,
    dashboards: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Export no history, but copy the files for Prometheus and Grafana here.",
        ),
    ] = None,
    store: options.StoreLocation = options.DEFAULT_STORE,
) -> None:
    """Write history as OpenMetrics, for a backfill of Prometheus, or as CSV."""
    from gpumatrix.metrics import backfill, local
    from gpumatrix.report import export as formats
    from gpumatrix.report import files
    from gpumatrix.store import Store
    from gpumatrix.store.overview_queries import oldest_first, tracks

    if dashboards:
        local.copy_dashboards(dashboards)
        return
    if table and form is Format.OPENMETRICS:
        raise UsageError("--table chooses the rows of a CSV", "leave it out, or use --format csv")
    as_csv = form is Format.CSV if form else bool(table or (output and output.suffix == ".csv"))
    if output:
        files.check_writable("--output", output)

    def wanted(label: ProfileLabel) -> bool:
        if profile:
            return str(label) == profile or (simulated and str(label) == f"{profile}:simulated")
        return (simulated or not label.simulated) and (as_csv or not label.gate)

    with Store.open(store, create=False) as opened:
        start = since.replace(tzinfo=UTC).timestamp() if since else 0.0
        known = tracks(opened)
        runs = [run for run in oldest_first(opened, start) if wanted(known.label(run))]
        if not runs:
            hint = "check --profile and --since; simulated runs need --simulated"
            raise UsageError(f"store {opened.location}: no finished run to export", hint)
        if as_csv:
            pieces = formats.table(opened, runs, table or Table.RESULTS)
        else:
            pieces = backfill.openmetrics(opened, runs)
        if output:
            files.write(output, pieces)
        else:
            _print(pieces)


def _print(pieces: Iterable[str]) -> None:
    try:
        sys.stdout.buffer.writelines(piece.encode() for piece in pieces)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`; Python would complain again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
