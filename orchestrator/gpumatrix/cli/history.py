"""``gpumatrix history``."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Annotated

import typer

from gpumatrix import defaults
from gpumatrix.cli.options import DEFAULT_STORE, JsonFile, MarkdownFile, StoreLocation
from gpumatrix.cli.run_options import names
from gpumatrix.errors import UsageError
from gpumatrix.text import count, printable

if TYPE_CHECKING:
    from gpumatrix.model import Run
    from gpumatrix.workflows.history import Summary


def history(
    store: StoreLocation = DEFAULT_STORE,
    run: Annotated[
        int | None, typer.Option(metavar="ID", help="Look back from this run. Default: the last.")
    ] = None,
    profile: Annotated[
        str | None, typer.Option(metavar="NAME", help="Look back from this profile's last run.")
    ] = None,
    branch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Look back from this branch's last run. Default: the main branch."
        ),
    ] = None,
    last: Annotated[
        int, typer.Option(metavar="N", min=2, max=10_000, help="How many runs to look at.")
    ] = defaults.HISTORY_RUNS,
    everything: Annotated[bool, typer.Option("--all", help="Shorten no list.")] = False,
    simulated: Annotated[
        bool, typer.Option("--simulated", help="Show the history of simulated runs.")
    ] = False,
    accept: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Accept these benchmarks' open regressions."),
    ] = None,
    hardware: Annotated[
        str, typer.Option(metavar="A,B", help="With --accept: on this hardware only.")
    ] = "",
    reason: Annotated[str, typer.Option(metavar="TEXT", help="With --accept: why.")] = "",
    json_file: JsonFile = None,
    markdown_file: MarkdownFile = None,
) -> None:
    """Show new failures, speed regressions, flakes, tests that nobody runs and stale rules."""
    from gpumatrix.model import Track
    from gpumatrix.report import files
    from gpumatrix.report import history as history_report
    from gpumatrix.store import Store
    from gpumatrix.workflows import history as api

    if (hardware or reason) and not accept:
        raise UsageError("--hardware and --reason belong to --accept", "add --accept PATTERN")
    for flag, path in (("--json", json_file), ("--markdown", markdown_file)):
        if path:
            files.check_writable(flag, path)
    with Store.open(store, create=False) as opened:
        track = None if run is None else Track.of(opened.run(run))
        if accept:
            for one in api.accept(
                opened,
                accept,
                hardware=names([hardware]),
                reason=reason,
                simulated=track.simulated if track else simulated,
                profile=track.profile if track else profile,
                branch=track.branch if track else branch,
            ):
                where = f"{one.label} on {one.target.place}"
                print(printable(f"accepted {one.ratio - 1:+.1%}: {where}"))
        if run is None:
            run = api.latest_run(opened, simulated=simulated, profile=profile, branch=branch).id
        chosen = opened.run(run)
        summary = api.summarize(opened, run, last=last, most_suggestions=None if everything else 10)
        if summary is None:
            hint = f"`gpumatrix report` shows a {chosen.kind}'s results"
            raise UsageError(f"run {run} is a {chosen.kind}, which history leaves out", hint)
        summary = api.with_searches(opened, chosen, summary)
        series = list(api.benchmark_states(opened, Track.of(chosen)).values())
    limit = None if everything else 10
    print(_headline(chosen, summary, len(series)), end="\n\n")
    print(history_report.text(summary, limit) or "Nothing to report.")
    document = {"format": 1, **summary.as_json(), "series": [one.as_json() for one in series]}
    if json_file:
        files.write(json_file, [json.dumps(document, indent=1), "\n"])
    if markdown_file:
        files.write(markdown_file, [history_report.markdown(summary, limit)])


def _headline(run: Run, summary: Summary, series: int) -> str:
    details = [run.profile, run.branch, (run.commit or "")[:10], "simulated" * run.simulated]
    named = f"Run {run.id}" + (f" ({', '.join(filter(None, details))})" if any(details) else "")
    if run.dirty:
        return printable(
            f"{named} had uncommitted changes or untracked Python files. "
            "History is made of runs of a commit.\n"
            "hint: commit them, or put generated files into .gitignore"
        )
    if not summary.runs:
        return printable(
            f"{named} is partial or unfinished. History is made of whole runs.\n"
            "hint: to follow some tests over time, make them a suite, and run it by a profile"
        )
    earlier = count(summary.runs - 1, "earlier run")
    return printable(f"{named} and {earlier}; {series:,} benchmark series.")
