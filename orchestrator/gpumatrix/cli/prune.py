"""``gpumatrix prune``"""

from __future__ import annotations

import time
from typing import Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import UsageError
from gpumatrix.text import count


def prune(
    older_than: Annotated[
        int | None,
        typer.Option(metavar="DAYS", min=0, help="Prune only runs that are at least this old."),
    ] = None,
    keep: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, help="Spare each profile's latest N runs. Default: 1."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    vacuum: Annotated[
        bool, typer.Option("--vacuum", help="Then shrink SQLite's file; writers wait meanwhile.")
    ] = False,
    store: options.StoreLocation = options.DEFAULT_STORE,
) -> None:
    """Drop old runs' single results and logs. Counts and benchmark history stay."""
    from gpumatrix.store import Store, pruning

    if older_than is None and keep is None:
        raise UsageError("say which runs to prune", "--older-than DAYS, --keep N, or both")
    with Store.open(store, create=False) as opened:
        run_ids = pruning.prunable(opened, time.time(), (older_than or 0) * 86400, keep or 1)
        results = sum(c.total() for run_id in run_ids for c in opened.counts(run_id).values())
        if not dry_run:
            pruning.prune(opened, run_ids)
        what = f"{count(results, 'result')} of {count(len(run_ids), 'run')}"
        print(f"{'Would prune' if dry_run else 'Pruned'} {what}.")
        if vacuum and not dry_run:
            opened.compact()
