"""A history summary as plain text and as Markdown."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gpumatrix.analysis.history import Change, Series
from gpumatrix.model import DEFAULT_VARIANT
from gpumatrix.model.bisections import CommitSearch
from gpumatrix.report.markdown import fenced
from gpumatrix.summary.wording import duration, one_line
from gpumatrix.text import count, printable
from gpumatrix.workflows.history.outcomes import Turn
from gpumatrix.workflows.history.rule_maintenance import StaleRule, Suggestion
from gpumatrix.workflows.history.summary import Summary

_MORE = "`gpumatrix history --all`"
_LONGEST_RULE = 30  # lines


def text(summary: Summary | None, limit: int | None = 5) -> str:
    """At most ``limit`` entries a section; empty if there is nothing to tell."""
    return "\n\n".join(f"{title}\n{body}" for title, body in _sections(summary, limit))


def markdown(summary: Summary | None, limit: int | None = 10) -> str:
    sections = _sections(summary, limit)
    return "\n".join(f"### {title}\n\n{fenced([body])}\n" for title, body in sections)


def _sections(summary: Summary | None, limit: int | None) -> Iterator[tuple[str, str]]:
    if summary is None:
        return
    runs = f"the last {count(summary.runs, 'run')}"
    changes = [(one, change) for one in summary.changed for change in one.changes]
    changes.sort(key=lambda entry: -entry[1].run_id)
    sections: dict[str, Sequence[str]] = {
        "Newly failing": _turns(summary.newly_failing),
        "Newly fixed": _turns(summary.newly_fixed),
        "Open speed regressions": [_regression(one) for one in summary.regressions],
        "Bisected": _bisected(summary.bisections, limit),
        "Slow in this run, not yet confirmed": [
            _line(f"{_where(one)}: {_shift(one.level, one.seconds)}") for one in summary.unconfirmed
        ],
        f"Changes of speed in {runs}": [
            _line(f"{_where(one)}: {change.ratio - 1:+.1%} {_change(change)}")
            + _accepted(one, change)
            for one, change in changes
        ],
        f"Flake rates in {runs}": [
            _line(f"{one.hardware}: {one.rate:.2%} ({one.flaky:,} of {one.executed:,} results)")
            for one in summary.flake_rates
            if any(rate.flaky for rate in summary.flake_rates)
        ],
        "Flaky tests": [
            _line(f"{one.test} on {one.target.place}: in {count(one.runs, 'run')}")
            for one in summary.flaky_tests
        ],
        "Skipped on every hardware": _skipped(summary, limit),
        "Stale rules": [_stale(one, limit) for one in summary.stale_rules],
        "Rules that would cover the failures, if they are expected": [
            _suggestion(one, limit) for one in summary.suggestions
        ],
    }
    for title, entries in sections.items():
        if entries:
            mark = " (simulated)" if summary.simulated else ""
            yield title + mark, "\n".join(_limited(entries, limit))


def _limited(entries: Sequence[str], limit: int | None, indent: int = 2) -> Iterator[str]:
    yield from entries[:limit]
    if limit is not None and len(entries) > limit:
        yield _line(f"... and {len(entries) - limit:,} more: {_MORE}", indent)


def _line(content: str, indent: int = 2) -> str:
    return " " * indent + printable(content).replace("\n", "\\n")


def _turns(turns: Iterable[Turn]) -> list[str]:
    grouped: dict[tuple[str, str], list[str]] = defaultdict(list)
    for turn in turns:
        before = f"{turn.previous} in" if turn.previous else "not in"
        detail = f"{turn.outcome}, {before} run {turn.previous_run}"
        grouped[turn.test, detail].append(turn.target.place)
    return [
        _line(f"{test} on {', '.join(dict.fromkeys(hardware))}: {detail}")
        for (test, detail), hardware in grouped.items()
    ]


def _bisected(searches: Iterable[CommitSearch], limit: int | None) -> list[str]:
    """Named commits first, each with its tests."""
    grouped: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for one in sorted(searches, key=lambda one: one.commit is None):
        label = f"{one.test} ({one.name})" if one.name else one.test
        grouped[one.finding][label].append(one.target.place)
    entries = []
    for found, tests in grouped.items():
        lines = [_line(f"{test} on {', '.join(places)}", 4) for test, places in tests.items()]
        entries.append("\n".join([_line(found), *_limited(lines, limit, 4)]))
    return entries


def _where(series: Series) -> str:
    return f"{series.label} on {series.target.place}"


def _shift(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%} ({duration(before)} to {duration(after)})"


def _change(change: Change) -> str:
    parts = [f"at run {change.run_id}"]
    if change.commit and change.commit == change.previous_commit:
        parts.append(f"on the same commit {change.commit[:10]}")
    elif change.commit and change.previous_commit:
        parts.append(f"commits {change.previous_commit[:10]}..{change.commit[:10]}")
    for key, (old, new) in change.environment.items():
        parts.append(f"{key} {old or 'none'} to {new or 'none'}")
    return ", ".join(parts)


def _accepted(series: Series, change: Change) -> str:
    steps = [one for one in series.accepted if one.run_id == change.run_id]
    return "".join(
        "\n" + _line(f"accepted {one.ratio - 1:+.1%}: {one.reason}", 4)
        for one in steps
        if one.ratio
    )


def _regression(series: Series) -> str:
    how = f"by drift since run {series.since_run}"
    if series.regression == "step":
        how = _change(next(one for one in series.changes if one.run_id == series.since_run))
        if later := [one for one in series.changes if one.run_id > (series.since_run or 0)]:
            how += f", and {count(len(later), 'later change')}"
    return _line(f"{_where(series)}: {_shift(series.baseline, series.level)} {how}")


def _skipped(summary: Summary, limit: int | None) -> list[str]:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for one in summary.skipped_everywhere:
        variant = "" if one.variant == DEFAULT_VARIANT else f" ({one.variant})"
        by_reason[one.reason or "no reason given"].append(one.test + variant)
    entries = []
    for reason, tests in sorted(by_reason.items(), key=lambda entry: -len(entry[1])):
        head = _line(f"{count(len(tests), 'test')}: {one_line(reason, 100)}")
        shown = tests if limit is None else [tests[0] + (", ..." if tests[1:] else "")]
        entries.append("\n".join([head, *(_line(test, 4) for test in shown)]))
    return entries


def _stale(stale: StaleRule, limit: int | None) -> str:
    total = stale.passing + stale.still_failing
    advice = "narrow it" if stale.still_failing else "this run's hardware no longer needs it"
    head = f"{stale.rule}: {stale.passing:,} of {count(total, 'result')} passed; {advice}"
    places = [f"on {one.place}: {one.selection}" for one in stale.where]
    lines = [_line(place if limit is None else one_line(place), 4) for place in places]
    return "\n".join([_line(head), *_limited(lines, limit, 4)])


def _suggestion(suggestion: Suggestion, limit: int | None) -> str:
    head = _line(f"# {count(suggestion.failures, 'failure')}: {one_line(suggestion.message, 100)}")
    lines = suggestion.yaml.splitlines()
    if limit is not None and len(lines) > _LONGEST_RULE:
        lines = [_line(f"# the rule has {len(lines):,} lines: {_MORE}")]
    return "\n".join([head, *lines])
