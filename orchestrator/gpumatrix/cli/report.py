"""``gpumatrix report``"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpumatrix.cli import options
from gpumatrix.errors import UsageError
from gpumatrix.text import count

if TYPE_CHECKING:
    from gpumatrix.model import Run
    from gpumatrix.store import Store

_LISTED = 30


def report(
    run: Annotated[
        int | None, typer.Argument(metavar="[RUN]", help="A run's number. Default: the latest.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Choose among this profile's runs.")
    ] = None,
    list_runs: Annotated[bool, typer.Option("--list", help="List the latest runs.")] = False,
    store: options.StoreLocation = options.DEFAULT_STORE,
    json: options.JsonFile = None,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    html: options.HtmlFile = None,
    pushgateway: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Push the run's metrics to this Prometheus Pushgateway."),
    ] = None,
    artifacts: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", help="Write the files that the run's tests left into this folder."
        ),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print no summary.")] = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with the run's exit code, and not with 0.")
    ] = False,
    github_comment: options.GithubComment = False,
) -> None:
    """Show a stored run again, or write its reports."""
    from gpumatrix.cli.publish import Outputs, make_console, publish
    from gpumatrix.report.artifacts import write as write_artifacts
    from gpumatrix.report.terminal import print_runs
    from gpumatrix.store import Store

    outputs = Outputs(json, junit, markdown, html, pushgateway, github_comment)
    outputs.check()
    with Store.open(store, create=False) as opened:
        if list_runs:
            print_runs(opened, _latest(opened, profile, _LISTED), make_console())
            return
        chosen = _latest(opened, profile, 1)[0] if run is None else opened.run(run)
        publish(opened, chosen.id, outputs, console=not quiet)
        if artifacts:
            written = write_artifacts(opened, chosen.id, artifacts)
            if not quiet:
                print(f"wrote {count(written, 'artifact')} into {artifacts}")
    if exit_code:
        raise typer.Exit(chosen.exit_code)


def _latest(store: Store, profile: str | None, limit: int) -> list[Run]:
    from gpumatrix.model import RunKind

    runs = store.runs(kind=[RunKind.RUN, RunKind.GATE], profile=profile, limit=limit)
    if not runs:
        which = f" of profile '{profile}'" if profile else ""
        raise UsageError(f"store {store.location}: no run{which} yet")
    return runs
