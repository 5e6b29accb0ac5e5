"""A run's summary in GitHub's Markdown, small enough for a comment on a pull request."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from gpumatrix.model import Target
from gpumatrix.summary import gpu_seconds
from gpumatrix.summary.run import SIMULATED, Entry, Summary
from gpumatrix.summary.status import Grid, describe
from gpumatrix.summary.wording import excerpt, one_line

#: GitHub takes 65,536 characters in a comment.
MOST_BYTES = 60_000
_CUT = "*The rest is left out for length; the JSON report has all.*"


def render(summary: Summary, history: str = "") -> str:
    """At most ``MOST_BYTES``. ``history`` is Markdown that is already escaped."""
    return bounded(_blocks(summary, history))


def bounded(blocks: Iterable[str]) -> str:
    """Join whole blocks, so that no cut leaves a fence or a table open."""
    kept, room, cut = [], MOST_BYTES - len(_CUT) - 2, False
    for block in filter(None, blocks):
        size = len(block.encode()) + 2
        if size <= room:
            kept.append(block)
            room -= size
        else:
            cut = True
    return "\n\n".join([*kept, _CUT] if cut else kept) + "\n"


def escape(text: str, limit: int = 300) -> str:
    """Text that stays text: no markup, link, mention or formula."""
    text = re.sub(r"[\\`*_\[\]<>|~&$#!]", r"\\\g<0>", one_line(text, limit))
    # GitHub links and mentions after it has read escapes; only an invisible joiner stops that.
    return re.sub(r"@(?=\w)|:(?=//)|(?<=www)\.", "\\g<0>\u2060", text)


def code(text: str) -> str:
    text = one_line(text)
    fence = "`" * (_longest_backticks(text) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def fenced(lines: Sequence[str], language: str = "text") -> str:
    body = "\n".join(lines)
    fence = "`" * max(3, _longest_backticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}" if lines else ""


def table(rows: Sequence[Sequence[str]], right_from: int | None = None) -> str:
    """A header and rows, of cells that are already escaped."""
    header, *body = rows
    rule = ["--:" if right_from and i >= right_from else "---" for i in range(len(header))]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *body])


def _longest_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def _blocks(summary: Summary, history: str) -> Iterator[str]:
    simulated = " (SIMULATED)" if summary.run.simulated else ""
    yield f"## gpumatrix: {summary.verdict.upper()}{simulated}"
    yield f"> **{SIMULATED}**" if simulated else ""
    yield f"{escape(summary.conclusion(), 1000)}  \n{escape(describe(summary.run))}"
    yield _grid(summary.grid)
    yield _bullets(summary.notes)
    for section in summary.sections:
        yield f"### {section.title}"
        yield from map(_entry, section.entries)
        yield f"And {section.left_out:,} more." if section.left_out else ""
    yield history.strip()
    if summary.benchmarks:
        yield f"### Benchmarks{simulated}"
        yield table([[escape(cell) for cell in row] for row in summary.benchmark_table()], 2)
        yield f"And {summary.benchmarks_left_out:,} more." if summary.benchmarks_left_out else ""
    if overview := gpu_seconds.overview(summary.run):
        yield f"### GPU seconds{simulated}"
        yield _bullets(overview)
    if kernels := gpu_seconds.kernel_table(summary.run):
        yield table([[escape(cell) for cell in row] for row in kernels], 1)
    spent = [f"Device time: {summary.time_spent()}"] if summary.time_spent() else []
    yield _details("Devices, versions and time", _bullets([*summary.versions, *spent]))


def _bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def _details(title: str, body: str) -> str:
    return f"<details><summary>{title}</summary>\n\n{body}\n\n</details>" if body else ""


def _grid(grid: Grid) -> str:
    def cell(target: Target) -> str:
        lines = grid.cell(target).lines()
        return "<br>".join(f"**{t}**" if tone in ("bad", "warn") else t for t, tone in lines) or "-"

    rows = [[escape(row.label), *(cell(row.on(h)) for h in grid.hardware)] for row in grid.rows]
    return table([["suite", *map(escape, grid.hardware)], *rows]) if rows else ""


def _entry(entry: Entry) -> str:
    tests = [f"- {code(test)}" for _, test in entry.tests]
    if entry.more_tests:
        tests.append(f"- and {entry.more_tests:,} more")
    parts = [
        f"**{escape(entry.headline).strip()}**",
        fenced(excerpt(entry.message, head=4, tail=2)),
        "\n".join(tests),
        f"Owned by {', '.join(map(code, entry.owners))}" if entry.owners else "",
        fenced([entry.command], "sh") if 0 < len(entry.command) < 2000 else "",
        fenced(entry.snippet.splitlines(), "yaml"),
        _details("Log", fenced(excerpt(entry.log, head=6, tail=14))),
    ]
    return "\n\n".join(filter(None, parts))
