"""A run as JUnit XML, written one result at a time: a test suite for each target.

CI systems read green from the absence of failures, so whatever else keeps a run from passing
appears as a test case of the suite "gpumatrix". An accepted slowdown is a skipped one there.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from gpumatrix.model import (
    BAD_OUTCOMES,
    Finding,
    FindingKind,
    Outcome,
    Result,
    ResultKey,
    Run,
    Target,
    Verdict,
)
from gpumatrix.store import Store, run_queries
from gpumatrix.store.gate_queries import results_for
from gpumatrix.summary import wording
from gpumatrix.summary.status import Grid, verdict_of
from gpumatrix.text import first_line, printable

_ENTITIES = {ord("&"): "&amp;", ord("<"): "&lt;", ord(">"): "&gt;"}
_IN_ATTRIBUTES = _ENTITIES | {ord('"'): "&quot;", ord("\n"): "&#10;", ord("\t"): "&#9;"}


class _Problem(NamedTuple):
    element: str
    name: str
    message: str
    log: str = ""


def render(store: Store, run_id: int) -> Iterator[str]:
    """The pieces of one XML document."""
    run = store.run(run_id)
    counts: dict[Target, Counter[str]] = defaultdict(Counter)
    seconds: dict[Target, float] = defaultdict(float)
    for t in [] if store.is_pruned(run_id) else Grid.load(store, run).tallies:
        counts[t.target][_element(t.outcome, t.fails_run)] += t.results
        seconds[t.target] += t.seconds
    findings = _decisive(store, run)
    for result, finding in findings.values():
        counts[result.target][_element(result.outcome, result.fails_run)] -= 1
        counts[result.target][_element_in_gate(result, finding)] += 1
    shared = run_queries.in_several_suites(store, run.id) if len(run.suites) > 1 else set()
    problems = _problems(store, run, shown=sum(counts.values(), Counter()))
    own = Counter(problem.element for problem in problems)
    mark = " (SIMULATED)" if run.simulated else ""
    total = _totals(sum(counts.values(), own))
    del total["skipped"]  # not an attribute of this element
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield _open("testsuites", name=f"gpumatrix{mark}", **total, time=f"{sum(seconds.values()):.3f}")
    results = store.results(run_id, by_hardware=True)
    for target, cases in groupby(results, lambda result: result.target):
        title = f"{target.suite} on {target.place}{mark}"
        yield _open_suite(title, run, counts[target], seconds[target])
        for result in cases:
            _, found = findings.get(result.key, (None, None))
            yield _case(run, result, found, with_suite=result.test in shared)
        yield "\n</testsuite>"
    if problems:
        yield _open_suite(f"gpumatrix{mark}", run, own, 0)
        for element, name, message, log in problems:
            yield "\n" + _open("testcase", classname="gpumatrix", name=name, time="0")
            yield _leaf(element, log or message, message=first_line(message)) + "</testcase>"
        yield "\n</testsuite>"
    yield "\n</testsuites>\n"


def _element(outcome: Outcome, fails_run: bool) -> str:
    if outcome in BAD_OUTCOMES and outcome is not Outcome.FAILED:
        return "error"
    if fails_run or outcome is Outcome.FAILED:
        return "failure"
    return "skipped" if outcome in (Outcome.SKIPPED, Outcome.XFAILED, Outcome.NOT_RUN) else ""


def _decisive(store: Store, run: Run) -> dict[ResultKey, tuple[Result, Finding]]:
    """The results of a gate that it has blocked or excused, whatever their own outcome."""
    kinds = (FindingKind.FLAKY, FindingKind.BROKEN_ON_BASE, FindingKind.NEW_FAILURE)
    findings = store.findings(run.id)
    weightiest = {f.key: f for kind in kinds for f in findings if f.kind is kind}
    return {r.key: (r, weightiest[r.key]) for r in results_for(store, run.id, weightiest)}


def _element_in_gate(result: Result, finding: Finding | None) -> str:
    own = _element(result.outcome, result.fails_run)
    if finding is None:
        return own
    if finding.kind is FindingKind.NEW_FAILURE:
        return own if own == "error" else "failure"
    return own and "skipped"


def _problems(store: Store, run: Run, shown: Counter[str]) -> list[_Problem]:
    problems = [
        _Problem("error", f"{i.kind} {wording.incident_place(i)}".strip(), i.message, i.log)
        for i in store.incidents(run.id)
        if i.effect is not Verdict.PASS
    ]
    problems += [
        _Problem("failure", f"slower: {f.test} on {f.key.target.place}", f.message)
        for f in store.findings(run.id)
        if f.kind is FindingKind.SLOWER
    ]
    verdict = verdict_of(run)
    if verdict is not Verdict.PASS and not (problems or shown["failure"] or shown["error"]):
        problems.append(_Problem("error", "verdict", f"the run's verdict is {verdict}"))
    return problems + [
        _Problem(
            "skipped",
            f"accepted slowdown: {f.test} on {f.key.target.place}",
            f.message.replace("\n", "; "),
        )
        for f in store.findings(run.id)
        if f.kind is FindingKind.ACCEPTED_SLOWDOWN
    ]


def _totals(counts: Counter[str]) -> dict[str, object]:
    return {
        "tests": counts.total(),
        "failures": counts["failure"],
        "errors": counts["error"],
        "skipped": counts["skipped"],
    }


def _open_suite(name: str, run: Run, counts: Counter[str], seconds: float) -> str:
    began = datetime.fromtimestamp(run.started, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    suite = _open("testsuite", name=name, **_totals(counts), time=f"{seconds:.3f}", timestamp=began)
    about = {"run": run.id, "verdict": verdict_of(run), "simulated": str(run.simulated).lower()}
    return f"\n{suite}{_properties(about | {'commit': run.commit})}"


def _case(run: Run, result: Result, finding: Finding | None, *, with_suite: bool) -> str:
    # As pytest names them, with the place in front: CI systems merge cases of equal name.
    path, bracket, parameters = result.test.partition("[")
    file, *scopes = path.split("::")
    name = (scopes.pop() if scopes else file) + bracket + parameters
    place = f"simulated-{result.target.place}" if run.simulated else result.target.place
    place += f".{result.suite}" if with_suite else ""
    classname = ".".join([place, file.removesuffix(".py").replace("/", "."), *scopes])
    parts = [_open("testcase", classname=classname, name=name, time=f"{result.duration:.3f}")]
    attempt = result.deciding
    properties = {"rule": result.rule, "polluter": result.polluter}
    if result.outcome in (Outcome.FLAKY, Outcome.XPASSED):
        properties["outcome"] = result.outcome
    parts.append(_properties({**attempt.properties, **properties} if attempt else properties))
    if element := _element_in_gate(result, finding):
        body, message = "", result.message
        if finding:
            message = f"{finding.kind}: {finding.message or message}"
        if element != "skipped":
            log = (attempt and attempt.log) or result.message
            body = f"{log}\n\nReproduce: {wording.reproduce(run, result)}"
        parts.append(_leaf(element, body, type=result.outcome, message=message))
    return f"\n{''.join(parts)}</testcase>"


def _properties(values: Mapping[str, object]) -> str:
    items = [_leaf("property", "", name=k, value=v) for k, v in values.items() if v is not None]
    return f"<properties>{''.join(items)}</properties>" if items else ""


def _open(tag: str, **attributes: object) -> str:
    pairs = (f' {k}="{printable(str(v)).translate(_IN_ATTRIBUTES)}"' for k, v in attributes.items())
    return f"<{tag}{''.join(pairs)}>"


def _leaf(tag: str, text: str, **attributes: object) -> str:
    return f"{_open(tag, **attributes)}{printable(text).translate(_ENTITIES)}</{tag}>"
