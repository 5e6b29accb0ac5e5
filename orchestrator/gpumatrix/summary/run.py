"""What there is to tell about a run. The terminal, Markdown and the pages each lay it out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from gpumatrix.model import (
    DEFAULT_VARIANT,
    TIME_USES,
    Incident,
    IncidentKind,
    Outcome,
    Result,
    Run,
    RunKind,
    Target,
    Verdict,
)
from gpumatrix.model.compiled import LABEL
from gpumatrix.store import Store, run_queries
from gpumatrix.store.run_queries import Group, Groups, Measured, SuiteTest
from gpumatrix.summary import wording
from gpumatrix.summary.reuse import reuse_notes
from gpumatrix.summary.status import Grid, Tone, is_running, verdict_of
from gpumatrix.summary.versions import versions_of
from gpumatrix.text import count, first_line

SIMULATED = "SIMULATED: the devices were declared, not real; this says nothing about real hardware"
_MOST_BENCHMARKS = 60


@dataclass(frozen=True)
class Entry:
    """One thing to tell. Every text may come from a test."""

    headline: str
    tone: Tone = "plain"
    message: str = ""
    tests: Sequence[SuiteTest] = ()  # one with an empty suite is a line of text, and gets no link
    more_tests: int = 0
    log: str = ""
    command: str = ""
    cause: str | None = None  # finds the whole group of failures
    rule: str | None = None
    whole_log: bool = False  # it is there to be read, and no excerpt will do
    owners: Sequence[str] = ()  # of the named tests
    example: Result | None = None  # the one of a group of failures whose message and log these are
    snippet: str = ""  # printable YAML to paste into the matrix, never shortened


class SectionKind(Enum):
    """What a section tells of. Code asks this, and never the title."""

    FAILURES = auto()
    STALE_RULES = auto()
    FLAKY = auto()
    INCIDENTS = auto()
    NOT_RUN = auto()
    PYTEST_OUTPUT = auto()
    FINDINGS = auto()  # a gate's, of one kind
    SCOPE = auto()  # what a gate checked
    NEXT_STEPS = auto()  # for the author of a change that a gate does not let pass


@dataclass(frozen=True)
class Section:
    """Entries under one title, the weightiest first, and the number that did not fit."""

    kind: SectionKind
    title: str
    entries: list[Entry]
    left_out: int = 0


@dataclass(frozen=True)
class Summary:
    """All that a report tells of one stored run, in a size that does not grow with the run.

    No section is empty. The texts are not escaped: each format does that for itself.
    """

    run: Run
    grid: Grid
    sections: list[Section]
    notes: list[str]  # labels of cells, and rules at work
    versions: list[str]
    benchmarks: list[Measured] = field(default_factory=list)
    benchmarks_left_out: int = 0
    reasons: Sequence[str] = ()  # for the verdict

    @classmethod
    def load(cls, store: Store, run_id: int, limit: int = 10) -> Summary:
        """``limit`` is the most entries in a section. With 0, only the heading can be told."""
        run = store.run(run_id)
        grid = Grid.load(store, run)
        incidents = [i for i in store.incidents(run_id) if i.kind is not IncidentKind.SCOPE]
        printed = [i for i in incidents if i.kind is IncidentKind.PYTEST_OUTPUT]
        incidents = [i for i in incidents if i.kind is not IncidentKind.PYTEST_OUTPUT]
        if not limit:
            return cls(
                run, grid, [], [], versions_of(store, run), [], 0, _reasons(run, grid, incidents)
            )
        has = grid.total.counts
        sections = [
            _failures(store, run, grid, limit),
            *([_stale_rules(store, run, limit)] if has[Outcome.XPASSED] else []),
            _flaky(store, run, grid, limit),
            _incidents(incidents, limit),
            *([_not_run(store, run, limit)] if has[Outcome.NOT_RUN] else []),
            _pytest_output(printed, limit),
        ]
        notes = reuse_notes(store, run) + _labels(store, run, limit) + _rules_at_work(grid, limit)
        if store.is_pruned(run_id):
            sections = [_incidents(incidents, limit)]
            notes.insert(0, "This run was pruned: its counts and measurements remain.")
        benchmarks = run_queries.measured(store, run_id, _MOST_BENCHMARKS)
        return cls(
            run,
            grid,
            [section for section in sections if section.entries],
            notes,
            versions_of(store, run),
            benchmarks,
            run_queries.count_measured(store, run_id) - len(benchmarks),
            _reasons(run, grid, incidents),
        )

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.run)

    def conclusion(self) -> str:
        """What follows the verdict on the last line."""
        text = "; ".join([self.grid.total.text() or "no results", *self.reasons])
        if self.run.finished:
            text += f" ({wording.duration(round(self.run.seconds, 1))})"
        return text

    def time_spent(self) -> str:
        spent = self.run.time_spent
        total = sum(spent.values())
        uses = [use for use in dict.fromkeys([*TIME_USES, *spent]) if spent.get(use, 0) >= 0.05]
        parts = (f"{use} {_rounded(spent[use])} ({spent[use] / total:.0%})" for use in uses)
        return ", ".join(parts).replace("startup", "start-up")

    def benchmark_table(self) -> list[list[str]]:
        """A header and rows, without columns that nothing fills."""
        rows = [
            [
                f"{wording.without_folders(one.test)} {m.name}".strip(),
                one.target.place,
                wording.duration(m.seconds),
                wording.figure(m.tflops),
                wording.figure(m.gbps),
                wording.percent(m.roofline),
                ", ".join(m.flags),
            ]
            for one in self.benchmarks
            for m in [one.measurement]
        ]
        header = ["benchmark", "hardware", "time", "TFLOP/s", "GB/s", "roofline", "doubts"]
        filled = [i for i in range(len(header)) if any(row[i] for row in rows)]
        return [[wording.one_line(row[i], 120) for i in filled] for row in [header, *rows]]


def _rounded(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 120 else wording.duration(seconds)


def _where(group: Group, grid: Grid) -> str:
    """ "B200 only" is said only where the suite ran elsewhere too."""
    named = grid.variants != [DEFAULT_VARIANT]

    def places(targets: Iterable[Target]) -> list[str]:
        ordered = sorted(
            targets, key=lambda t: (grid.hardware.index(t.hardware), grid.variants.index(t.variant))
        )
        # Beside other variants, a bare "H100 only" would seem to cover them all.
        names = (f"{t.hardware} ({t.variant})" if named else t.hardware for t in ordered)
        return list(dict.fromkeys(names))

    suites = {target.suite for target in group.targets}
    ran = places(
        target
        for target, cell in grid.cells.items()
        if target.suite in suites and cell.counts.total() > cell.counts[Outcome.NOT_RUN]
    )
    # A running run may have gained a target since the grid was read.
    failed = places(t for t in group.targets if t in grid.cells) or wording.places(group.targets)
    names = wording.listed(failed)
    if set(ran) - set(failed):
        return f"{names} only"
    if len(ran) <= 1:
        return f"on {names}"
    return f"everywhere: {names}" if named else f"all hardware ({names})"


def _section(kind: SectionKind, title: str, groups: Groups, entries: Iterable[Entry]) -> Section:
    return Section(kind, title, list(entries), groups.total - len(groups.largest))


def _failures(store: Store, run: Run, grid: Grid, limit: int) -> Section:
    def entry(group: Group) -> Entry:
        kinds = wording.listed(sorted(group.outcomes))
        what = "one error" if set(group.outcomes) == {Outcome.FAILED} else f"one cause: {kinds}"
        example = group.example
        return Entry(
            f"{count(group.tests, 'test')}, {_where(group, grid)}, "
            + (what if group.tests > 1 else kinds),
            "bad",
            example.message,
            group.named,
            group.tests - len(group.named),
            log_of(example),
            wording.reproduce(run, example),
            group.key,
            example=example,
        )

    groups = run_queries.failures(store, run.id, limit)
    return _section(SectionKind.FAILURES, "Failures", groups, map(entry, groups.largest))


def log_of(result: Result) -> str:
    """That of the last attempt that went wrong and left one."""
    return next((attempt.log for attempt in reversed(result.failures) if attempt.log), "")


def _stale_rules(store: Store, run: Run, limit: int) -> Section:
    def entry(group: Group) -> Entry:
        strict = group.example.fails_run
        where = wording.listed(wording.places(group.targets))
        return Entry(
            f"{group.key}: {count(group.tests, 'test')} passed on {where}"
            + ("" if strict else " (not strict)"),
            "bad" if strict else "warn",
            group.example.message,
            group.named,
            group.tests - len(group.named),
            command=wording.reproduce(run, group.example),
            rule=group.key,
        )

    groups = run_queries.stale_rules(store, run.id, limit)
    return _section(SectionKind.STALE_RULES, "Stale rules", groups, map(entry, groups.largest))


def _flaky(store: Store, run: Run, grid: Grid, limit: int) -> Section:
    def entry(result: Result) -> Entry:
        message = first_line(result.failures[0].message if result.failures else result.message)
        tests = [SuiteTest(result.suite, result.test)]
        if result.polluter:
            headline = f"On {result.target.place}, fails after {result.polluter}"
            return Entry(headline, "warn", message, tests, command=wording.reproduce(run, result))
        known = f" (rule {result.rule})" if result.rule else ""
        headline = f"On {result.target.place}, failed and then passed{known}"
        return Entry(headline, "warn", message, tests)

    total = grid.total.counts[Outcome.FLAKY]
    flaky = list(store.results(run.id, outcomes=[Outcome.FLAKY], limit=200)) if total else []
    flaky.sort(key=lambda result: (result.polluter is None, result.rule is not None))
    entries = [entry(result) for result in flaky[:limit]]
    return Section(SectionKind.FLAKY, "Flaky", entries, max(0, total - limit))


def _incidents(incidents: Sequence[Incident], limit: int) -> Section:
    alike: dict[tuple[object, ...], list[Incident]] = defaultdict(list)
    for incident in (each for each in incidents if each.kind is not IncidentKind.COMPILED):
        alike[incident.kind, incident.message, incident.effect].append(incident)
    worst_first = [Verdict.FAIL, Verdict.INCOMPLETE, Verdict.PASS]
    ordered = sorted(alike.values(), key=lambda same: worst_first.index(same[0].effect))
    entries = [_incident(same) for same in ordered[:limit]]
    return Section(SectionKind.INCIDENTS, "Incidents", entries, len(ordered) - len(entries))


def _incident(same: Sequence[Incident]) -> Entry:
    first = same[0]
    places = list(dict.fromkeys(filter(None, map(wording.incident_place, same))))
    headline = first.kind.replace("_", " ").capitalize()
    if places:
        more = [f"{len(places) - 4} more"] if len(places) > 4 else []
        headline += f": {wording.listed(places[:4] + more)}"
    if len(same) > max(1, len(places)):
        headline += f" ({len(same):,} times)"
    tests = list(dict.fromkeys(SuiteTest(i.suite or "", i.test) for i in same if i.test))
    tone: Tone = "bad" if first.effect is Verdict.FAIL else "warn"
    if first.kind is IncidentKind.NOTE and first.effect is Verdict.PASS:
        tone = "plain"
    return Entry(headline, tone, first.message, tests[:3], max(0, len(tests) - 3), first.log)


def _pytest_output(printed: Sequence[Incident], limit: int) -> Section:
    """Targets that printed the same share an entry."""
    places: dict[str, list[str]] = defaultdict(list)
    for incident in printed:
        places[incident.log].append(str(incident.target).removeprefix("suite "))
    entries = [
        Entry(wording.listed(where), log=text, whole_log=True) for text, where in places.items()
    ]
    left_out = max(0, len(entries) - limit)
    return Section(SectionKind.PYTEST_OUTPUT, "From pytest", entries[:limit], left_out)


def _not_run(store: Store, run: Run, limit: int) -> Section:
    def entry(group: Group) -> Entry:
        where = wording.listed(wording.places(group.targets))
        headline = f"{count(group.tests, 'test')} on {where}"
        named = group.named if group.tests == len(group.named) else []
        return Entry(headline, "warn", group.key or "no reason was recorded", named)

    groups = run_queries.by_message(store, run.id, Outcome.NOT_RUN, limit)
    return _section(SectionKind.NOT_RUN, "Not run", groups, map(entry, groups.largest))


def _capped(lines: list[str], limit: int, noun: str) -> list[str]:
    more = [f"and {count(len(lines) - limit, f'more {noun}')}"] if len(lines) > limit else []
    return lines[:limit] + more


def _labels(store: Store, run: Run, limit: int) -> list[str]:
    lines = [
        f"{target.suite} on {target.place}: {label} ({count(tests, 'test')})"
        for (target, label), tests in sorted(run_queries.labels(store, run.id).items())
    ]
    return _capped(lines, 2 * limit, "label")


def _rules_at_work(grid: Grid, limit: int) -> list[str]:
    fired: dict[tuple[str, Outcome], Counter[str]] = defaultdict(Counter)
    for tally in grid.tallies:
        if tally.rule and tally.outcome is not Outcome.XPASSED:
            fired[tally.rule, tally.outcome][tally.target.place] += tally.results
    lines = [
        f"rule {rule}: {where.total():,} {outcome} on {wording.listed(sorted(where))}"
        for (rule, outcome), where in sorted(fired.items())
    ]
    return _capped(lines, limit, "rule")


def _reasons(run: Run, grid: Grid, incidents: Sequence[Incident]) -> list[str]:
    """What bears on the verdict and does not show in the counts."""
    reasons = []
    if stale := {t.rule for t in grid.tallies if t.fails_run and t.outcome is Outcome.XPASSED}:
        reasons.append(count(len(stale), "stale rule"))
    if run.interrupted:
        reasons.append("interrupted")
    elif is_running(run):
        reasons.append("still running, or its driver has just died")
    elif run.verdict is None:
        advice = "; `gpumatrix run --resume` runs what is missing"
        reasons.append("its driver died" + (advice if run.kind is RunKind.RUN else ""))
    serious = (_kind(i) for i in incidents if i.effect is not Verdict.PASS)
    return [*reasons, *dict.fromkeys(serious)]


def _kind(incident: Incident) -> str:
    if incident.kind is IncidentKind.COMPILED:
        what = "broken for another card" if incident.effect is Verdict.FAIL else "not checked"
        return f"kernels {what} ({LABEL})"
    return incident.kind.replace("_", " ")
