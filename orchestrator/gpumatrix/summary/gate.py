"""A gate's summary: that of its run, with findings in the place of failures."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpumatrix.analysis.timing_rounds import interval
from gpumatrix.model import (
    Comparison,
    Finding,
    FindingKind,
    IncidentKind,
    Result,
    Run,
    Verdict,
)
from gpumatrix.model.compiled import LABEL
from gpumatrix.model.findings import Speed
from gpumatrix.model.masking import mask
from gpumatrix.store import Store
from gpumatrix.store.run_queries import SuiteTest
from gpumatrix.summary import wording
from gpumatrix.summary.next_steps import next_steps
from gpumatrix.summary.run import Entry, Section, SectionKind, Summary, log_of
from gpumatrix.summary.status import Tone
from gpumatrix.text import by_number, count

_NAMED_TESTS = 5
_MOST_ROWS = 60
_MOST_REMARKS = 50
_SECTIONS: dict[FindingKind, tuple[str, Tone]] = {
    FindingKind.NEW_FAILURE: ("New failures", "bad"),
    FindingKind.SLOWER: ("Slower", "bad"),
    FindingKind.NO_LONGER_RUN: ("No longer run", "warn"),
    FindingKind.ACCEPTED_SLOWDOWN: ("Accepted slowdowns (do not block)", "warn"),
    FindingKind.BROKEN_ON_BASE: ("Broken on the base too (does not block)", "warn"),
    FindingKind.FLAKY: ("Flaky (does not block)", "warn"),
    FindingKind.INCONCLUSIVE: ("Inconclusive (does not block)", "warn"),
    FindingKind.FIXED: ("Fixed", "good"),
    FindingKind.FASTER: ("Faster", "good"),
}
_UNDECIDED = "Inconclusive failures, which may be new (the gate cannot pass)"
_MAY_BE_NEW = (FindingKind.NEW_FAILURE, FindingKind.INCONCLUSIVE)
_REPLACED = (SectionKind.FAILURES, SectionKind.STALE_RULES, SectionKind.FLAKY)


@dataclass(frozen=True)
class GateSummary(Summary):
    """A summary whose table of benchmarks sets the base against the head."""

    comparisons: Sequence[Comparison] = ()

    def benchmark_table(self) -> list[list[str]]:
        if not self.comparisons:
            return super().benchmark_table()
        header = ["benchmark", "hardware", "base", "head", "change", "interval", "pairs", "verdict"]
        return [header, *map(_row, self.comparisons)]


def of_gate(summary: Summary, store: Store, limit: int) -> Summary:
    """The run's own failures stay only if the gate ended before it had judged any."""
    run = summary.run
    findings = store.findings(run.id)
    by_kind: dict[FindingKind, list[Finding]] = defaultdict(list)
    for finding in findings:
        by_kind[finding.kind].append(finding)
    sections = _sections(store, run, by_kind, limit)
    judged = findings and run.verdict is not None  # those on speed are stored before the others
    sections += [each for each in summary.sections if not (judged and each.kind in _REPLACED)]
    sections.append(next_steps(store, run, findings))
    order = list(Speed)
    timed = sorted(
        store.comparisons(run.id), key=lambda c: (order.index(c.verdict), by_number(c.test))
    )
    tally = Counter({kind: len(by_kind[kind]) for kind in _SECTIONS})
    told = [_how_many(kind, number) for kind, number in tally.items() if number]
    if same := sum(each.verdict == Speed.SAME for each in timed):
        told.append(f"{count(same, 'benchmark')} unchanged")
    changes: dict[str, Any] = {
        "sections": [section for section in sections if section.entries],
        "reasons": [*filter(None, [", ".join(told)]), *summary.reasons],
        "comparisons": timed[:_MOST_ROWS],
    }
    if timed:
        changes["benchmarks_left_out"] = max(0, len(timed) - _MOST_ROWS)
    return GateSummary(**vars(summary) | changes)


def finding_tone(finding: Finding) -> Tone:
    is_open = finding.kind is FindingKind.INCONCLUSIVE and not finding.is_of_speed
    return "bad" if is_open else _SECTIONS[finding.kind][1]


def result_of(store: Store, run: Run, finding: Finding) -> Result | None:
    """The head's result that a finding is about."""
    found = store.results(run.id, **finding.key.target._asdict(), test=finding.test)
    return next(iter(list(found)), None)


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that tell the same story together, the largest group first."""
    groups: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        story = finding if finding.is_of_speed else (finding.cause, mask(finding.message).text)
        groups[story].append(finding)
    return sorted(groups.values(), key=len, reverse=True)


def _how_many(kind: FindingKind, number: int) -> str:
    words = kind.value.replace("_", " ")
    is_noun = kind in (FindingKind.NEW_FAILURE, FindingKind.ACCEPTED_SLOWDOWN)
    return count(number, words) if is_noun else f"{number:,} {words}"


def _sections(
    store: Store, run: Run, by_kind: Mapping[FindingKind, Sequence[Finding]], limit: int
) -> list[Section]:
    """What bears on the verdict, or on how much it is worth, comes first."""
    titles = dict(_SECTIONS)
    if any(each.kind is IncidentKind.NO_LONGER_RUN for each in store.incidents(run.id)):
        titles[FindingKind.NO_LONGER_RUN] = ("No longer run (blocks)", "bad")
    unsure = by_kind[FindingKind.INCONCLUSIVE]
    shown = {**by_kind, FindingKind.INCONCLUSIVE: [each for each in unsure if each.is_of_speed]}
    sections = [_section(store, run, *titles[k], shown.get(k, ()), limit) for k in titles]
    undecided = [each for each in unsure if not each.is_of_speed]
    sections.insert(2, _section(store, run, _UNDECIDED, "bad", undecided, limit))
    sections.insert(5, _remarks(store, run))
    sections.insert(2, _compiled(store, run))
    return sections


def _section(
    store: Store, run: Run, title: str, tone: Tone, findings: Sequence[Finding], limit: int
) -> Section:
    groups = grouped(findings)
    entries = [_entry(store, run, group, tone) for group in groups[:limit]]
    return Section(SectionKind.FINDINGS, title, entries, len(groups) - len(entries))


def _entry(store: Store, run: Run, group: Sequence[Finding], tone: Tone) -> Entry:
    first = group[0]
    where = wording.listed(wording.places(finding.key.target for finding in group))
    tests = list(dict.fromkeys(SuiteTest(finding.suite, finding.test) for finding in group))
    if first.kind is FindingKind.NO_LONGER_RUN:  # the run may have no page for them
        tests = [SuiteTest("", test) for _, test in tests]
    if first.is_of_speed:
        figures, _, remark = first.message.partition("\n")
        return Entry(f"On {where}: {figures}", tone, remark, tests)
    wants_detail = first.kind in (*_MAY_BE_NEW, FindingKind.FLAKY)
    result = result_of(store, run, first) if wants_detail else None
    log = command = ""
    if result and result.polluter:
        command = wording.reproduce(run, result)
    elif result and first.kind in _MAY_BE_NEW:
        log, command = log_of(result), wording.reproduce(run, result)
    headline = f"{count(len(tests), 'test')} on {where}"
    named = tests[:_NAMED_TESTS]
    return Entry(headline, tone, first.message, named, len(tests) - len(named), log, command)


def _remarks(store: Store, run: Run) -> Section:
    remarks = [each.message for each in store.incidents(run.id) if each.kind is IncidentKind.SCOPE]
    entries = []
    for remark in remarks[:_MOST_REMARKS]:
        headline, *details = remark.split("\n")
        entries.append(Entry(headline, "warn", tests=[SuiteTest("", detail) for detail in details]))
    return Section(SectionKind.SCOPE, "What is checked", entries, len(remarks) - len(entries))


def _compiled(store: Store, run: Run) -> Section:
    tones: dict[Verdict, Tone] = {Verdict.FAIL: "bad", Verdict.INCOMPLETE: "warn"}
    remarks = [each for each in store.incidents(run.id) if each.kind is IncidentKind.COMPILED]
    entries = []
    for remark in remarks[:_MOST_REMARKS]:
        headline, _, details = remark.message.removeprefix(f"{LABEL}: ").partition("\n")
        lines = [SuiteTest("", line) for line in (remark.test, *details.split("\n")) if line]
        entries.append(Entry(headline, tones.get(remark.effect, "plain"), tests=lines))
    return Section(SectionKind.FINDINGS, f"Kernels ({LABEL})", entries, len(remarks) - len(entries))


def _row(each: Comparison) -> list[str]:
    cells = [
        f"{wording.without_folders(each.test)} {each.name}".strip(),
        each.key.target.place,
        wording.duration(each.base_seconds),
        wording.duration(each.head_seconds),
        wording.change(each.ratio),
        interval(each),
        str(each.pairs),
        ", ".join([each.verdict.replace("_", " "), *each.flags]),
    ]
    return [wording.one_line(cell, 120) for cell in cells]
