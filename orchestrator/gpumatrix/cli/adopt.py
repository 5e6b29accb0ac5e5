"""``gpumatrix adopt``."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpumatrix import defaults
from gpumatrix.cli import options
from gpumatrix.errors import UsageError
from gpumatrix.text import count, first_line, printable

if TYPE_CHECKING:
    from gpumatrix.workflows.adopt import Adoption

_MOST_LEFT = 20


def adopt(
    run: Annotated[
        int | None, typer.Option(metavar="ID", help="A run's number. Default: the last.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take this profile's last run.")
    ] = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="The reason that the new rules give.")
    ] = defaults.ADOPTED_REASON,
    expires: Annotated[
        datetime | None,
        typer.Option(metavar="YYYY-MM-DD", formats=["%Y-%m-%d"], help="The new rules' last day."),
    ] = None,
    add: Annotated[bool, typer.Option(help="Add rules for the failures.")] = True,
    narrow: Annotated[bool, typer.Option(help="Remove or narrow the stale rules.")] = True,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the change, and write nothing.")
    ] = False,
    matrix: options.MatrixFile = None,
    store: options.StoreLocation = options.DEFAULT_STORE,
) -> None:
    """Write rules for the last run's failures into the matrix, and narrow the stale ones."""
    from gpumatrix.matrix import DEFAULT_FILE, load_matrix
    from gpumatrix.model import RunKind
    from gpumatrix.report import files
    from gpumatrix.store import Store
    from gpumatrix.workflows import adopt as workflow

    if not reason.strip():
        raise UsageError("--reason is empty", "every rule gives a reason")
    with Store.open(store, create=False) as opened:
        latest = opened.runs(kind=RunKind.RUN, profile=profile, limit=1)
        if run is None and not latest:
            which = f" of profile '{profile}'" if profile else ""
            raise UsageError(f"store {opened.location}: no run{which} yet", "`gpumatrix run` first")
        chosen = latest[0] if run is None else opened.run(run)
        path = Path(matrix or chosen.request.get("matrix") or DEFAULT_FILE)
        if path != Path(DEFAULT_FILE) and not matrix:
            raise UsageError(f"run {chosen.id} had the matrix {path}", "name it with --matrix")
        load_matrix(matrix)  # refuses one that is misnamed, or named and absent
        change = workflow.adopt(
            opened,
            chosen,
            path,
            reason=" ".join(reason.split()),
            expires=expires.date() if expires else None,
            add=add,
            narrow=narrow,
        )
    if dry_run:
        before, after = change.before.splitlines(), change.after.splitlines()
        for line in difflib.unified_diff(before, after, str(path), str(path), lineterm=""):
            print(printable(line))
    elif change.after != change.before:
        original = path.read_bytes() if path.exists() else b""
        files.write(path, [workflow.as_saved(change.after, original)])
    for line in _told(change):
        print(printable(line))
    changed = "unchanged" if dry_run or change.after == change.before else "written"
    print(printable(f"{path}, from run {chosen.id}: {changed}"))
    raise typer.Exit(1 if change.left else 0)


def _told(change: Adoption) -> Iterator[str]:
    for name, rules in change.replaced.items():
        yield f"{'narrowed' if rules else 'removed'} {name}"
    if change.added:
        yield f"added {count(len(change.added), 'rule')} for {count(change.covered, 'failure')}"
    yield from map(first_line, change.left[:_MOST_LEFT])
    if len(change.left) > _MOST_LEFT:
        yield f"and {len(change.left) - _MOST_LEFT:,} more"
