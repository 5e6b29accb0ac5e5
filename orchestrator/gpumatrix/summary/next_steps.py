"""What the author of a change can do about a gate that does not pass."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpumatrix.model import Finding, FindingKind, Incident, IncidentKind, Outcome, Run, Verdict
from gpumatrix.model.findings import Speed
from gpumatrix.model.keys import SESSION
from gpumatrix.store import Store
from gpumatrix.summary.reproduce import shell_word
from gpumatrix.summary.run import Entry, Section, SectionKind
from gpumatrix.summary.slowdown_entries import entries_as_yaml

_NEW_FAILURES = Entry(
    "Mend the new failures; the command under each runs it again",
    message="If one is expected, add a rule for it to the matrix in this change.\n"
    "The gate shows reviewers every rule that a change adds.",
)
_STALE_RULES = Entry(
    "Remove or narrow the rules that expect a failure of tests that now pass",
    message="`except` leaves some tests out of a rule, and `strict: false` lets them all pass.",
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
    message="`gpumatrix compile` tries them again, and needs no GPU. It reads the kernels that\n"
    "this gate or any run has recorded, so add `--store` if that is not the default one.",
)
_UNFINISHED = Entry(
    "Run the gate again, since it could not check everything",
    message="First remove the cause, if the report names one: missing hardware, a failed build.",
)


def next_steps(store: Store, run: Run, findings: Sequence[Finding]) -> Section:
    """It has no entries for a gate that passes, or has no verdict."""
    entries = []
    if run.verdict not in (None, Verdict.PASS):
        entries = list(_steps(store, run, findings))
        if run.interrupted or (run.verdict is Verdict.INCOMPLETE and not entries):
            entries.append(_UNFINISHED)
    return Section(SectionKind.NEXT_STEPS, "What to do next", entries)


def _steps(store: Store, run: Run, findings: Sequence[Finding]) -> Iterator[Entry]:
    new = {f.key for f in findings if f.kind is FindingKind.NEW_FAILURE and f.test != SESSION}
    passing = store.results(run.id, outcomes=[Outcome.XPASSED], with_attempts=False) if new else ()
    stale = new & {result.key for result in passing if result.rule}
    if new - stale:
        yield _NEW_FAILURES
    if stale:
        yield _STALE_RULES
    timed = store.comparisons(run.id)
    if any(each.verdict == Speed.SLOWER for each in timed):
        yield replace(_SLOWER, snippet=entries_as_yaml(run, timed))
    unsure = {f.test for f in findings if f.kind is FindingKind.INCONCLUSIVE and not f.is_of_speed}
    if unsure:
        yield _OPEN_FAILURES if unsure - {SESSION} else replace(_OPEN_FAILURES, message="")
    failing = [each for each in store.incidents(run.id) if each.effect is Verdict.FAIL]
    kernels = replace(_KERNELS, command=_compile_command(run, failing))
    steps = {IncidentKind.NO_LONGER_RUN: _LOST_TESTS, IncidentKind.COMPILED: kernels}
    yield from dict.fromkeys(steps.get(kind, _SESSION) for kind in sorted(f.kind for f in failing))


def _compile_command(run: Run, failing: Sequence[Incident]) -> str:
    """Empty unless the incidents name the cards."""
    cards = {i.hardware for i in failing if i.kind is IncidentKind.COMPILED and i.hardware}
    words = ["gpumatrix", "compile", "--hardware", ",".join(sorted(cards))]
    for flag, value in (("--base", run.base_commit), ("--matrix", run.request.get("matrix"))):
        words += [flag, value] if value else []
    return " ".join(map(shell_word, words)) if cards else ""
