"""Applies the rules: to collected tests before they run, and to what the scheduler has settled."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import date

from gpumatrix.analysis.rules import Judge
from gpumatrix.engine.request import Job
from gpumatrix.engine.result_buffer import ResultBuffer
from gpumatrix.engine.reuse import Reuse
from gpumatrix.matrix import Hardware, Matrix
from gpumatrix.matrix.membership import holds
from gpumatrix.model import BAD_OUTCOMES, Attempt, Facts, Outcome, Result, ResultKey, Target
from gpumatrix.model.checks import KernelBugError
from gpumatrix.model.failure import FailureSignature, cause_of
from gpumatrix.model.messages import Collected, Planned
from gpumatrix.model.results import deciding_attempt
from gpumatrix.scheduler.state import Selection, Settled
from gpumatrix.text import file_of


def _failure_of(settled: Settled) -> FailureSignature | None:
    """That of the attempt which gave the outcome."""
    if settled.outcome not in BAD_OUTCOMES:
        return None
    fitting = (a for a in settled.attempts[::-1] if a.outcome is settled.outcome)
    bare = Attempt(settled.outcome, message=settled.message)
    return next((attempt for attempt in fitting if not attempt.discounted), bare).failure


def _in_order(tests: Sequence[Planned], paths: Sequence[str], rootdir: str) -> list[Planned]:
    """As one group, whatever order a plugin has given them."""

    def position(test: Planned) -> int:
        file, separator, name = test.id.partition("::")
        argument = os.path.normpath(os.path.join(rootdir, file)) + separator + name
        return next((n for n, path in enumerate(paths) if holds(path, argument)), len(paths))

    return [test._replace(group="in order", ordered=False) for test in sorted(tests, key=position)]


class RulePolicy:
    """The scheduler's ``Policy``: which tests run, and what their outcomes mean.

    Tests in ``done`` have a result from an earlier part of the run. Results go to ``buffer``.
    """

    def __init__(
        self,
        matrix: Matrix,
        job: Job,
        buffer: ResultBuffer,
        durations: Callable[[Target], Mapping[str, float]],
        done: Mapping[Target, Collection[str]],
    ) -> None:
        self._matrix, self._job, self._buffer = matrix, job, buffer
        self._durations, self._done = durations, done
        self._judge = Judge(matrix.rules, date.today())
        self._facts: dict[Target, Facts] = {}
        self._failures = 0
        self._maxfail = 0
        #: With this set, tests are kept here and none is run.
        self.collected: dict[Target, list[Planned]] | None = None
        #: With this set, only the tests that it returns belong to this run.
        self.own_part: Callable[[Target, list[Planned]], list[Planned]] | None = None
        #: With this set, a target's tests run in one process, in the order of these paths.
        self.order: Sequence[str] | None = None
        #: Is told the ids that are going to run on a target.
        self.on_selected: Callable[[Target, Collection[str]], None] | None = None
        #: May give the order of those ids, as a key to sort by.
        self.ranking: Callable[[Target, Sequence[str]], Callable[[str], object] | None] | None = (
            None
        )
        self.rootdirs: dict[str, str] = {}
        self._stop_reason: str | None = None

    @property
    def stop_reason(self) -> str | None:
        """Set once the run should stop."""
        deadline = self._job.deadline
        is_late = deadline is not None and time.monotonic() >= deadline
        return "its time was up" if is_late else self._stop_reason

    def select(self, target: Target, collected: Collected, facts: Facts | None) -> Selection:
        facts = self._facts[target] = facts or self._facts_of(target)
        self._maxfail = collected.maxfail
        self.rootdirs[target.suite] = collected.rootdir
        if self.collected is not None:
            self.collected[target] = collected.tests
            return Selection(())
        reuse = self._job.reuse.get(target, Reuse())
        collected = reuse.completed(collected)
        standing = reuse.results_for(collected.tests)
        tests = self.own_part(target, collected.tests) if self.own_part else collected.tests
        if self._job.only is not None and self._job.in_sequence:
            self._maxfail = 0
            joined = {t.id: t._replace(group="sequence", ordered=False) for t in tests}
            tests = [joined[test] for test in self._job.only[target] if test in joined]
        elif self._job.only is not None:
            only = set(self._job.only[target])
            tests = [t for t in tests if t.id in only or file_of(t.id) in only]
        if self.order is not None:
            tests = _in_order(tests, self.order, collected.rootdir)
        done = self._done.get(target, ())
        remaining = [test for test in tests if test.id not in done]
        self._buffer.plan(target, [test.id for test in tests], len(remaining))
        runnable = []
        for test in remaining:
            # A reused test may not have been collected, and then no rule can see its markers.
            if test.id in standing:
                self._buffer.add(standing[test.id])
            elif self._skips(test, facts):
                self.settle(Settled(target, test, Outcome.SKIPPED))
            else:
                runnable.append(test)
        if self.on_selected:
            self.on_selected(target, [test.id for test in runnable])
        first = self._job.first
        rank = (lambda test: first(ResultKey(target, test))) if first else None
        if self.ranking:
            rank = self.ranking(target, [test.id for test in runnable]) or rank
        ordered = [
            test for test in collected.tests if test.ordered and not self._skips(test, facts)
        ]
        return Selection(runnable, self._durations(target), rank, ordered)

    def reuse_whole(self, target: Target, reuse: Reuse) -> None:
        """Give a target all its results from an earlier run, with no process."""
        assert reuse.collected is not None
        self.select(target, reuse.collected._replace(tests=[]), None)
        for file in reuse.standing.keys() - {test.id for test in reuse.collected.tests}:
            self._buffer.add(reuse.standing[file])

    def _skips(self, test: Planned, facts: Facts) -> bool:
        marked = self._judge.marked(facts, test.markers)
        return self._judge.skip_rule(test.id, test.params, marked) is not None

    def wants_retry(self, test: Planned, attempt: Attempt) -> bool:
        if attempt.signature and attempt.signature.type == KernelBugError.__name__:
            return False
        facts = self._judge.marked(attempt.facts or Facts(""), test.markers)
        return self._judge.wants_retry(
            test.id, test.params, facts, attempt.outcome, attempt.message, attempt.signature
        )

    def settle(self, settled: Settled) -> None:
        """Judge an outcome, and pass its result on."""
        result = self._judged(settled)
        self._buffer.add(result)
        if self._job.processes is not None and settled.process:
            self._job.processes[result.key] = settled.process
        if result.fails_run and result.confirmed:
            self._on_failure(result)

    def _on_failure(self, result: Result) -> None:
        self._failures += 1
        stops = self._job.fail_fast
        if stops(result) if callable(stops) else stops:
            self._stop_reason = "the run stopped at its first failure (--fail-fast)"
        elif self._failures == self._maxfail:
            self._stop_reason = f"the run stopped, as pytest's --maxfail={self._maxfail} asks"

    def _facts_of(self, target: Target) -> Facts:
        return self._facts.get(target) or self._hardware(target.hardware).facts().on(target)

    def _hardware(self, name: str) -> Hardware:
        return self._matrix.hardware.get(name) or Hardware(name)

    def _judged(self, settled: Settled) -> Result:
        target, test, attempts = settled.target, settled.test, settled.attempts
        suite, variant, hardware = target
        deciding = deciding_attempt(attempts)
        facts = (deciding and deciding.facts) or self._facts_of(target)
        facts = self._judge.marked(facts, test.markers)
        failure = _failure_of(settled)
        judged = self._judge.judge(
            test.id, test.params, facts, settled.outcome, settled.message, failure
        )
        if deciding and deciding.measurements:
            attempts = tuple(self._with_rooflines(attempt, hardware) for attempt in attempts)
        return Result(
            test.id,
            suite,
            hardware,
            judged.outcome,
            judged.fails_run,
            judged.rule,
            f"{judged.message}\n{settled.note}".strip() if settled.note else judged.message,
            deciding.duration if deciding else 0.0,
            cause_of(judged.outcome, failure),
            test.params,
            settled.polluter,
            attempts,
            variant,
            settled.confirmed,
        )

    def _with_rooflines(self, attempt: Attempt, hardware: str) -> Attempt:
        """Only a real GPU's own timer says anything about its roofline."""
        roofline = self._hardware(hardware).roofline
        measurements = tuple(
            dataclasses.replace(m, roofline=roofline(m)) if m.timer == "events" else m
            for m in attempt.measurements
        )
        return dataclasses.replace(attempt, measurements=measurements)
