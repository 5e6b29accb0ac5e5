"""What a reader of a gate should know beside its findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from gpumatrix.analysis.compare_scope import (
    name_tests,
    removed_tests,
    rule_changes,
    threshold_changes,
)
from gpumatrix.engine import Session
from gpumatrix.model import Finding, FindingKind, Incident, IncidentKind, Run, Verdict
from gpumatrix.model.failure import FailureKind
from gpumatrix.text import count, first_line
from gpumatrix.workflows.gate.base import Base
from gpumatrix.workflows.gate.slowdowns import on_entries


def on_scope(session: Session, base: Base, run: Run, left_out: Collection[str]) -> list[Incident]:
    """The ways in which less is checked than on the base, or than there is."""
    old, new = base.tree.matrix, session.matrix
    changes = [*rule_changes(old.rules, new.rules), *threshold_changes(old.gate, new.gate)]
    changes += [f"removes suite '{name}'" for name in old.suites if name not in new.suites]
    if removed := _removed(session, base, run):
        changes.append("\n".join([f"removes {count(len(removed), 'test')}", *name_tests(removed)]))
    changed = [Incident(IncidentKind.SCOPE, f"This change {change}") for change in changes]
    return [*changed, *on_entries(old, new), *on_left_out(left_out)]


def on_left_out(suites: Collection[str]) -> list[Incident]:
    lines = (f"Suite '{name}' was left out: no changed path affects it" for name in suites)
    return [Incident(IncidentKind.SCOPE, line) for line in lines]


def on_findings(
    findings: Collection[Finding], blocks_lost: bool, budget: float
) -> Iterator[Incident]:
    """What the findings on tests mean for the verdict, beside new failures."""
    kinds = Counter(found.kind for found in findings)
    if undecided := kinds[FindingKind.INCONCLUSIVE]:
        message = (
            f"the reruns ended with {count(undecided, 'failure')} not shown to be old or new; "
            f"--rerun-budget or `gate.rerun_budget` gives them more than {budget:g} s, and a rule "
            "with `expect: flaky` accepts a known flake"
        )
        yield Incident(IncidentKind.UNDECIDED, message, Verdict.INCOMPLETE)
    if blocks_lost and kinds[FindingKind.NO_LONGER_RUN]:
        message = "tests that ran on the base no longer run, and `gate.block_no_longer_run` is set"
        yield Incident(IncidentKind.NO_LONGER_RUN, message, Verdict.FAIL)


def on_the_base(base: Base) -> Iterator[Incident]:
    """Why the base could not be run, or not as it was."""
    tree = base.tree
    for problem in {each.message: each for each in base.problems.values()}.values():
        message = (
            f"the base {tree.short} does not build or start, so that every failure of suite "
            f"{problem.suite} counts as new:\n{problem.message}"
        )
        yield Incident(problem.kind, message, suite=problem.suite, log=problem.log)
    if tree.matrix_problem:
        message = f"the base's matrix is invalid, so this one judges both:\n{tree.matrix_problem}"
        yield Incident(IncidentKind.NOTE, message)
    for result in base.uncollected.values():
        unbuilt = result.fails_run and not tree.suites[result.suite].setup
        kinds = {part.kind for a in result.failures if a.failure for part in a.failure.parts}
        if unbuilt and FailureKind.IMPORT in kinds:
            message = (
                f"the base cannot import {result.test}: {first_line(result.message)}\n"
                "it has only the files that git tracks; a suite's `setup` can build the rest"
            )
            yield Incident(IncidentKind.NOTE, message)
            break


def on_shared_code(base: Base) -> Iterator[Incident]:
    """For a gate that has excused a failure, or compared speed, by running the base."""
    if any(suite.setup for suite in base.tree.suites.values()):
        return
    for install in base.tree.installs:
        if install.editable:
            message = (
                f"the compiled extensions of {install.name} are installed outside the checkout, so "
                "the base may have run this tree's; give the suite a `setup` that builds in place"
            )
            yield Incident(IncidentKind.NOTE, message, Verdict.INCOMPLETE)


def on_unstarted(session: Session, run: Run) -> Iterator[Incident]:
    """A suite that cannot be imported on either side blocks nothing, but has checked nothing."""
    store = session.store
    for target, outcomes in store.counts_by_target(run.id).items():
        failing = store.results(run.id, **target._asdict(), fails_run=True, with_attempts=False)
        if sum("::" not in result.test for result in failing) == outcomes.total() > 0:
            message = f"no test of suite {target.suite} could be collected on {target.place}"
            yield Incident.on(target, IncidentKind.NOTHING_EXECUTED, message, Verdict.INCOMPLETE)


def _removed(session: Session, base: Base, run: Run) -> list[str]:
    if any("::" in path for path in session.request.paths):
        return []  # the base was collected by whole files
    ours = [result.key for result in session.store.results(run.id, with_attempts=False)]
    # Where the head stopped before or while collecting, nothing is known of what it has.
    unknown = {
        each.target
        for each in session.store.incidents(run.id)
        if each.effect is not Verdict.PASS and each.kind is not IncidentKind.NOTHING_EXECUTED
    }
    unknown |= {target for target, test in ours if test.endswith("conftest.py")}
    theirs = {test for target, test in base.gpus if target not in unknown}
    return removed_tests(theirs, {key.test for key in (*ours, *session.sharding.elsewhere)})
