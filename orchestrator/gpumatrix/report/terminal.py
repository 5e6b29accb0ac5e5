"""A run's summary for a terminal or a CI log. No line is wrapped, so commands can be copied."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from gpumatrix.model import Run
from gpumatrix.store import Store
from gpumatrix.summary import gpu_seconds
from gpumatrix.summary.run import SIMULATED, Entry, Summary
from gpumatrix.summary.status import VERDICT_TONES, Grid, describe, is_running, verdict_of
from gpumatrix.summary.wording import excerpt, moment, one_line

STYLES = {"good": "green", "bad": "red", "warn": "yellow", "plain": ""}
_LOG_LINES = 24
_WHOLE_LINES = 600
_ENTRIES_WITH_LOGS = 5


def print_summary(summary: Summary, console: Console, history: str = "") -> None:
    """``history`` is text that is ready to print; it goes above the grid."""
    for line in _lines(summary, history):
        console.print(line, soft_wrap=True)


def print_runs(store: Store, runs: Sequence[Run], console: Console) -> None:
    """One line for each run."""
    header = ("run", "started", "what", "commit", "verdict", "results")
    table = [[Text(word, "dim") for word in header]]
    for run in runs:
        what = [run.kind, run.profile, run.partial and "partial", run.simulated and "SIMULATED"]
        verdict = verdict_of(run)
        table.append(
            [
                Text(str(run.id)),
                Text(moment(run.started)),
                Text(one_line(", ".join(str(word) for word in what if word))),
                Text((run.commit or "")[:10] + ("+" if run.dirty else "")),
                Text("running" if is_running(run) else verdict, STYLES[VERDICT_TONES[verdict]]),
                Text(Grid.load(store, run).total.text()),
            ]
        )
    for line in aligned(table):
        console.print(line, soft_wrap=True)


def _lines(summary: Summary, history: str) -> Iterator[Text]:
    yield Text(one_line(describe(summary.run)), "bold")
    if summary.run.simulated:
        yield Text(SIMULATED, "bold yellow")
    yield from (Text(one_line(line), "dim") for line in summary.versions)
    for section in summary.sections:
        yield from _heading(section.title)
        for number, entry in enumerate(section.entries):
            if number and (entry.log or entry.command):
                yield Text()
            yield from _entry(entry, with_log=number < _ENTRIES_WITH_LOGS)
        yield from _left_out(section.left_out)
    if summary.benchmarks:
        yield from _heading("Benchmarks" + (" (SIMULATED)" if summary.run.simulated else ""))
        yield from _table(summary.benchmark_table(), right_from=2)
        yield from _left_out(summary.benchmarks_left_out)
    if kernels := gpu_seconds.kernel_table(summary.run):
        yield from _heading("Costliest kernels, in GPU seconds")
        yield from _table([[one_line(cell) for cell in row] for row in kernels], right_from=1)
    if history:
        yield Text()
        yield from (Text(line) for line in history.strip("\n").split("\n"))
    if summary.grid.suites and summary.grid.hardware:
        yield Text()
        yield from _grid(summary.grid)
    yield Text()
    yield from (Text(one_line(note)) for note in summary.notes)
    if spent := summary.time_spent():
        yield Text(one_line(f"Device time: {spent}"), "dim")
    yield from (Text(line, "dim") for line in gpu_seconds.overview(summary.run))
    verdict = summary.verdict.upper() + (" (SIMULATED)" if summary.run.simulated else "")
    style = f"bold {STYLES[VERDICT_TONES[summary.verdict]]}"
    yield Text.assemble((verdict, style), ": ", summary.conclusion())


def _heading(title: str) -> Iterator[Text]:
    yield Text()
    yield Text(title, "bold underline")


def _table(cells: list[list[str]], right_from: int) -> Iterator[Text]:
    header, *rows = cells
    table = [[Text(word, "dim") for word in header], *([Text(c) for c in row] for row in rows)]
    yield from aligned(table, right_from=right_from)


def _left_out(number: int) -> Iterator[Text]:
    if number:
        yield Text(f"  and {number:,} more; --json and `gpumatrix serve` have all", "dim")


def _entry(entry: Entry, with_log: bool) -> Iterator[Text]:
    yield Text(f"  {one_line(entry.headline)}", f"bold {STYLES[entry.tone]}")
    # The marks keep a test's words from starting a line, where a CI system would obey them.
    for line in excerpt(entry.message, head=4, tail=2):
        yield Text(f"    > {line}")
    for _, test in entry.tests:
        yield Text(f"    - {one_line(test)}")
    if entry.more_tests:
        yield Text(f"    - and {entry.more_tests:,} more", "dim")
    if entry.owners:
        yield Text(f"    owned by {one_line(', '.join(entry.owners))}")
    if entry.whole_log:
        for line in excerpt(entry.log, head=_WHOLE_LINES // 2, tail=_WHOLE_LINES // 2):
            yield Text(f"    | {line}".rstrip())
    elif with_log:
        for line in excerpt(entry.log, head=_LOG_LINES // 3, tail=_LOG_LINES * 2 // 3):
            yield Text(f"    | {line}".rstrip(), "dim")
    if entry.command:
        yield Text.assemble(("    $ ", "dim"), (entry.command, "cyan"))
    if entry.snippet:  # as it is to stand in the file
        yield Text(f"\n{entry.snippet}\n", "cyan")


def _grid(grid: Grid) -> Iterator[Text]:
    table = [[Text(), *(Text(one_line(name, 40), "bold") for name in grid.hardware)]]
    for grid_row in grid.rows:
        columns = [[Text(one_line(grid_row.label, 60), "bold")]]
        for hardware in grid.hardware:
            lines = grid.cell(grid_row.on(hardware)).lines()
            columns.append([Text(text, STYLES[tone]) for text, tone in lines] or [Text("-", "dim")])
        table += [list(row) for row in zip_longest(*columns, fillvalue=Text())]
    yield from aligned(table)


def aligned(table: Sequence[Sequence[Text]], right_from: int | None = None) -> Iterator[Text]:
    """Rows with their cells padded to columns; columns from ``right_from`` on hold numbers."""
    widths = [max(cell_len(cell.plain) for cell in column) for column in zip(*table, strict=True)]
    for row in table:
        line = Text()
        for index, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell.plain))
            right = right_from is not None and index >= right_from
            line += (
                Text.assemble("  ", padding, cell) if right else Text.assemble("  ", cell, padding)
            )
        line.rstrip()
        yield line
