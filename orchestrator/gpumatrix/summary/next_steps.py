"""What the author of a change can do about a gate that does not pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpumatrix.model import Finding, FindingKind, Incident, IncidentKind, Run, Verdict
from gpumatrix.model.findings import Comparison, Speed
from gpumatrix.store import Store
from gpumatrix.summary.run import Entry, Section, SectionKind
from gpumatrix.summary.slowdown_entries import entries_as_yaml

_NEW_FAILURES = Entry(
    "Mend the new failures; the command under each runs it again",
    message="If one is expected, add a rule for it to the matrix in this change.\n"
    "The gate shows reviewers every rule that a change adds.",
)
_SLOWER = Entry(
    "Win the speed back, or say in this change that the slowdown is intended",
    message="For that, add this to the matrix and write the `reason`, which reviewers will see.\n"
    "Leave out its first line if the file has that key. A new file begins with `version: 1`.",
)
_OPEN_FAILURES = Entry(
    "Give the reruns more time, with a larger --rerun-budget",
    message="If the test is a known flake, add a rule with `expect: flaky` to the matrix.",
)
_LOST_TESTS = Entry(
    "Make the tests run again that ran on the base",
    message="The matrix forbids losing any. To drop them on purpose, first merge a change\n"
    "that turns `gate.block_no_longer_run` off.",
)
_SESSION = Entry(
    "Mend what fails beside the tests",
    message="It is under Incidents, with its log. No rule can excuse it.",
)
_KERNELS = Entry(
    "Mend the kernels that are broken for another card",
    message="`gpumatrix compile` tries them again, and needs no GPU.",
)
_UNFINISHED = Entry(
    "Run the gate again, since it could not check everything",
    message="First remove the cause, if the report names one: missing hardware, a failed build.",
)


def next_steps(store: Store, run: Run, findings: Sequence[Finding]) -> Section:
    """It has no entries for a gate that passes, or has no verdict."""
    entries = []
    if run.verdict not in (None, Verdict.PASS):
        entries = list(_steps(run, findings, store.incidents(run.id), store.comparisons(run.id)))
        if run.interrupted or (run.verdict is Verdict.INCOMPLETE and not entries):
            entries.append(_UNFINISHED)
    return Section(SectionKind.NEXT_STEPS, "What to do next", entries)


def _steps(
    run: Run,
    findings: Sequence[Finding],
    incidents: Sequence[Incident],
    timed: Sequence[Comparison],
) -> Iterator[Entry]:
    if any(finding.kind is FindingKind.NEW_FAILURE for finding in findings):
        yield _NEW_FAILURES
    if any(each.verdict == Speed.SLOWER for each in timed):
        yield replace(_SLOWER, snippet=entries_as_yaml(run, timed))
    if any(f.kind is FindingKind.INCONCLUSIVE and not f.is_of_speed for f in findings):
        yield _OPEN_FAILURES
    failing = {incident.kind for incident in incidents if incident.effect is Verdict.FAIL}
    steps = {IncidentKind.NO_LONGER_RUN: _LOST_TESTS, IncidentKind.COMPILED: _KERNELS}
    yield from dict.fromkeys(steps.get(kind, _SESSION) for kind in sorted(failing))
