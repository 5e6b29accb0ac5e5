"""The report of ``gpumatrix compile`` for a terminal, as Markdown and as JSON."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from rich.text import Text

from gpumatrix.analysis.compiled.judging import Compiled, Remark, trouble, worst
from gpumatrix.model import Verdict
from gpumatrix.model.compiled import LABEL, Build, Card, Config, Status
from gpumatrix.model.kernels import KernelId
from gpumatrix.report import markdown
from gpumatrix.report.terminal import aligned
from gpumatrix.summary.wording import one_line
from gpumatrix.text import count, size
from gpumatrix.workflows.compile.check import CompileReport

FORMAT = 1
_HEADER = ["kernel", "result", "cases", "shared", "registers", "spills", "matrix"]
_TITLES = {Verdict.FAIL: "Findings", Verdict.INCOMPLETE: "Not checked", Verdict.PASS: "Advice"}
_STYLES = {Verdict.FAIL: "red", Verdict.INCOMPLETE: "yellow", Verdict.PASS: ""}
_LONGEST_LINE = 900


def terminal(report: CompileReport) -> Iterator[Text]:
    yield Text(_heading(report), "bold")
    for card, rows in _rows(report).items():
        yield from (Text(), Text(_card(card), "bold"))
        cells = [[Text(one_line(cell)) for cell in _cells(report, *row)] for row in rows]
        yield from aligned([[Text(word, "dim") for word in _HEADER], *cells], right_from=2)
        yield from (Text(f"  {one_line(line, _LONGEST_LINE)}") for line in _details(report, rows))
    for effect, title in _TITLES.items():
        if remarks := [each for each in report.remarks if each.effect is effect]:
            yield from (Text(), Text(title, "bold"))
            for each in remarks:
                yield Text(f"  {one_line(each.message, _LONGEST_LINE)}", _STYLES[effect])
                yield from [Text(f"    {one_line(each.test)}", "dim")] if each.test else []
    yield from (Text(), Text(_coverage(report), "dim"), Text(_conclusion(report), "bold"))


def as_markdown(report: CompileReport) -> str:
    def blocks() -> Iterator[str]:
        yield f"## gpumatrix compile: {markdown.escape(_conclusion(report), _LONGEST_LINE)}"
        yield markdown.escape(f"{_heading(report)}. {_coverage(report)}", _LONGEST_LINE)
        for effect, title in _TITLES.items():
            if lines := [each.message for each in report.remarks if each.effect is effect]:
                yield from (f"### {title}", _bullets(lines))
        for card, rows in _rows(report).items():
            yield f"### {markdown.escape(_card(card))}"
            cells = [[*map(markdown.escape, _cells(report, *row))] for row in rows]
            yield markdown.table([_HEADER, *cells], 2)
            yield _bullets(list(_details(report, rows)))

    return markdown.bounded(blocks())


def as_json(report: CompileReport) -> str:
    """Within a ``FORMAT``, keys are only ever added."""
    whole = {
        "format": FORMAT,
        "label": LABEL,
        "verdict": report.verdict,
        "base": report.base,
        "triton": report.triton,
        "recorded_on": report.recorded_on,
        "simulated": report.simulated,
        "every_config": report.every_config,
        "hardware": [card._asdict() for card in report.cards],
        "recorded": [
            {"hardware": card.name, "kernel": str(kernel), "cases": cases}
            for (card, kernel), cases in report.recorded.items()
        ],
        "remarks": list(map(_remark, report.remarks)),
        "results": list(map(_result, report.results)),
        "base_results": list(map(_result, report.base_results)),
    }
    return json.dumps(whole, indent=1) + "\n"


def _remark(remark: Remark) -> dict[str, Any]:
    return remark._asdict() | {"effect": remark.effect}


def _result(result: Compiled) -> dict[str, Any]:
    def built(config: Config, build: Build) -> dict[str, Any]:
        return {"config": dict(config), **build._asdict()}

    return {
        "label": LABEL,
        "hardware": result.card.name,
        "kernel": str(result.case.kernel),
        **built(result.config, result.build),
        "tests": sorted(result.case.tests),
        "configs": len(result.case.configs),
        "builds": list(map(built, result.case.configs, result.builds)),
    }


def _rows(report: CompileReport) -> dict[Card, list[tuple[Compiled, int]]]:
    """Each kernel's worst case, and the number of its cases that were compiled."""
    groups: dict[tuple[Card, KernelId], list[Compiled]] = defaultdict(list)
    for result in report.results:
        groups[result.card, result.case.kernel].append(result)
    rows = defaultdict(list)
    for (card, _), results in groups.items():
        rows[card].append((worst(results) or results[0], len(results)))
    return rows


def _cells(report: CompileReport, result: Compiled, cases: int) -> list[str]:
    build, kernel = result.build, result.case.kernel
    is_ambiguous = any(k.name == kernel.name and k != kernel for _, k in report.recorded)
    return [
        str(kernel) if is_ambiguous else kernel.name,
        build.status.replace("_", " "),
        f"{cases} of {report.recorded[result.card, kernel]}",
        "" if build.shared_memory is None else size(build.shared_memory),
        "" if build.registers is None else str(build.registers),
        size(build.spills) if build.spills else "",
        {True: "yes", False: "NO", None: ""}[build.matrix_instructions],
    ]


def _details(report: CompileReport, rows: list[tuple[Compiled, int]]) -> Iterator[str]:
    for result, _ in rows:
        name = result.case.kernel.name
        if trouble(result) and not report.base:  # or else a remark tells it
            yield f"`{name}` {trouble(result)}"
        same = (
            r for r in report.results if (r.card, r.case.kernel) == (result[0], result[1].kernel)
        )
        for how in dict.fromkeys(how for each in same for how in each.build.translated):
            yield f"`{name}` was compiled {how}"


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {markdown.escape(each.replace('`', ''), _LONGEST_LINE)}" for each in lines)


def _card(card: Card) -> str:
    return one_line(f"{card.name} ({card.arch}, {size(card.shared_memory)} of shared memory)")


def _heading(report: CompileReport) -> str:
    kernels = count(len({kernel for _, kernel in report.recorded}), "kernel")
    where = ("SIMULATED " if report.simulated else "") + ", ".join(report.recorded_on)
    base = f", against the base {report.base[:10]}" if report.base else ""
    return one_line(f"{LABEL.upper()}: {kernels} recorded on {where}, Triton {report.triton}{base}")


def _coverage(report: CompileReport) -> str:
    builds = [build for r in (*report.results, *report.base_results) for build in r.builds]
    which = "Each case" if report.every_config else "Each kernel's largest case"
    which = "Each case that differs from the base's" if report.base else which
    far = "in every config" if report.every_config else "until a config fitted (--all does more)"
    if report.every_config and any(build.ends_tuning for build in builds):
        far += ", up to an error at which the autotuner would stop"
    cached = sum(build.cached for build in builds)
    return f"{which} was compiled {far}: {count(len(builds), 'build')}, {cached:,} from the cache."


def _conclusion(report: CompileReport) -> str:
    if verdict := report.verdict:
        effects = Counter(remark.effect for remark in report.remarks)
        changed = count(len({result.case.kernel for result in report.results}), "changed kernel")
        parts = [changed, count(effects[Verdict.FAIL], "finding")]
        parts += [f"{n:,} not checked" for n in [effects[Verdict.INCOMPLETE]] if n]
        return f"{verdict.upper()} ({LABEL}): {', '.join(parts)}"
    parts = []
    for card, rows in _rows(report).items():
        tally = Counter(result.build.status for result, _ in rows)
        told = (f"{tally[each]:,} {each.replace('_', ' ')}" for each in Status if tally[each])
        parts.append(f"{one_line(card.name)}: {', '.join(told)}")
    parts += [f"{len(report.remarks):,} not rebuilt"] if report.remarks else []
    return f"ADVICE ({LABEL}): {'; '.join(parts)}"
