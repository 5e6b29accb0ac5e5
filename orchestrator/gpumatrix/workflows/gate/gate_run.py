"""A gate from start to end: run the head, then ask the base about whatever needs an answer."""

from __future__ import annotations

import dataclasses
import itertools
import os
import time
from collections.abc import Callable, Sequence

from gpumatrix import defaults
from gpumatrix.analysis.compare import classify, finding
from gpumatrix.engine import Job, Session
from gpumatrix.engine.branches import current_branch
from gpumatrix.engine.closing import verdict_of
from gpumatrix.errors import GpumatrixError
from gpumatrix.model import (
    Finding,
    FindingKind,
    Incident,
    IncidentKind,
    Outcome,
    Result,
    ResultKey,
    Run,
    RunKind,
    Track,
    Verdict,
)
from gpumatrix.store.gate_queries import failed_lately, results_for, timed_tests
from gpumatrix.text import count
from gpumatrix.workflows.gate import notes
from gpumatrix.workflows.gate.base import Base, by_target
from gpumatrix.workflows.gate.sampling import sample_of
from gpumatrix.workflows.gate.selection import Likelihood, Ranking, unaffected
from gpumatrix.workflows.gate.speed import SpeedCheck
from gpumatrix.workflows.gate.tree import Tree

_BLOCKING = (FindingKind.NEW_FAILURE, FindingKind.SLOWER)
_PASSES = (Outcome.PASSED, Outcome.XPASSED)
_EAGER_RESTARTS = 8
_MOST_CONFIRMED = 20  # more new failures than these are no coincidence
_MOST_GLANCED_AT = 2000


class GateRun:
    """``budget`` is for sampling speed on each hardware, and ``fix_search`` for running tests on
    the base to see whether the change has fixed them; both are seconds."""

    def __init__(
        self,
        session: Session,
        tree: Tree,
        *,
        budget: float | None = None,
        fix_search: float = defaults.FIX_SEARCH,
        say: Callable[[str], None] = lambda line: None,
    ) -> None:
        self._session, self._store, self._tree, self._say = session, session.store, tree, say
        self._budget = session.matrix.gate.budget if budget is None else budget
        self._fix_search = fix_search
        root = session.request.root
        changed = tree.repository.changed_files(tree.commit)
        self._changed = [os.path.relpath(path, root) for path in changed]
        request = session.request
        branch = request.branch or current_branch(root)
        own = Run(kind=RunKind.GATE, profile=request.profile, branch=branch)
        lately = failed_lately(self._store, Track.of(own)._replace(simulated=session.simulated))
        self._ranking = Ranking(root, self._changed, lately)
        self._left_out = self._unaffected()
        self._judged: dict[ResultKey, Finding | None] = {}

    def run(self) -> Run:
        """The stored run of the head, with the gate's verdict."""
        kept = [name for name in self._session.suites if name not in self._left_out]
        job = Job(
            kind=RunKind.GATE,
            base_commit=self._tree.commit,
            suites=kept if self._left_out else None,
            first=lambda key: self._ranking(key.test),
        )
        self._execute(job, patience=1)
        self._base = Base(self._session, self._tree, self._run)
        self.speed = SpeedCheck(self._session, self._base, self._run.id, self._budget, self._say)
        try:
            self._compare(job)
        except KeyboardInterrupt:
            return self._close(interrupted=True)
        except GpumatrixError as error:
            self._tell([Incident(IncidentKind.STOPPED, str(error), Verdict.INCOMPLETE)])
        return self._close(interrupted=False)

    def _compare(self, job: Job) -> None:
        # Each failure that proves not to be new costs a restart, so in time they are let pile up.
        for patience in (2 ** max(0, n - _EAGER_RESTARTS) for n in itertools.count(1)):
            if self._run.interrupted:
                raise KeyboardInterrupt
            self._judge_failures()
            if not self._stopped or self._has(FindingKind.NEW_FAILURE):
                break
            self._execute(dataclasses.replace(job, resume=self._run.id), patience)
        self._tell(notes.on_scope(self._session, self._base, self._run, self._left_out))
        self._tell([*notes.on_the_base(self._base)])
        if self._stopped:
            return
        benchmarks = results_for(self._store, self._run.id, timed_tests(self._store, self._run.id))
        self.speed.compare([result for result in benchmarks if sample_of(result)])
        self._look_for_fixes(
            {result.key for result in benchmarks} - {result.key for result in self.speed.untimed}
        )
        if self.speed.rounds or self._has(FindingKind.BROKEN_ON_BASE):
            self._tell([*notes.on_shared_code(self._base)])
        if not self._has(FindingKind.NEW_FAILURE):
            self._tell([*notes.on_unstarted(self._session, self._run)])

    def _unaffected(self) -> list[str]:
        request, matrix = self._session.request, self._session.matrix
        if request.profile is None or request.suites or request.paths:
            return []
        if (
            matrix.path
            and os.path.relpath(request.root / matrix.path, request.root) in self._changed
        ):
            return []
        affected = matrix.profiles[request.profile].affected
        return unaffected(self._session.suites.values(), affected, self._changed)

    def _execute(self, job: Job, patience: int) -> None:
        """Under --fail-fast the head stops when ``patience`` failures wait to be judged."""
        waiting: set[ResultKey] = set()

        def stops(result: Result) -> bool:
            waiting.update({result.key} - self._judged.keys())
            return len(waiting) >= patience

        fail_fast = self._session.request.fail_fast and stops
        run = self._session.execute(dataclasses.replace(job, fail_fast=fail_fast))
        self._stopped = len(waiting) >= patience
        # Should the driver die now, the head's own verdict must not pass for the gate's.
        self._run = dataclasses.replace(run, verdict=Verdict.INCOMPLETE)
        self._store.update_run(self._run)

    def _judge_failures(self) -> None:
        failing = self._store.results(self._run.id, fails_run=True)
        heads = [head for head in failing if head.is_settled and head.key not in self._judged]
        if heads:
            self._say(f"comparing {count(len(heads), 'failure')} with the base {self._tree.short}")
            answers = self._base.answers(heads)
            self._judged |= {head.key: classify(head, answers[head.key]) for head in heads}
            self._confirm(heads)

    def _confirm(self, heads: Sequence[Result]) -> None:
        """Run new failures once more: an outage may have ended before the base had its turn."""
        suspects = {
            key: head
            for head in heads
            if (found := self._judged[key := head.key])
            and found.kind is FindingKind.NEW_FAILURE
            and head.outcome in (Outcome.FAILED, Outcome.ERROR)
            and key in self._base.gpus
        }
        if not (self._session.request.retries and 0 < len(suspects) <= _MOST_CONFIRMED):
            return
        hardware = sorted({head.hardware for head in suspects.values()})
        job = Job(only=by_target(suspects), hardware=hardware, retries=0, fail_fast=False)
        for again in self._session.probe(job).results:
            head = suspects.get(again.key)
            if head and again.outcome is Outcome.PASSED:
                attempts = head.attempts + again.attempts
                flaky = dataclasses.replace(
                    head, outcome=Outcome.FLAKY, fails_run=False, cause="", attempts=attempts
                )
                self._store.record(self._run.id, [flaky])
                self._judged[head.key] = classify(flaky, None)

    def _look_for_fixes(self, passing_on_both: set[ResultKey]) -> None:
        known = self._base.known_to_fail() | {result.key for result in self.speed.untimed}
        passed = self._store.results(self._run.id, outcomes=_PASSES, with_attempts=False)
        chosen, others = [], []
        for result in passed:
            key = result.key
            if key in self._judged or key in passing_on_both:
                continue
            if key in known or (self._base.uncollected and self._base.obstacle(key)):
                chosen.append(key)
            elif self._changed and key in self._base.gpus:
                others.append((self._ranking(result.test), result.duration, key))
        heads = results_for(
            self._store, self._run.id, [*chosen, *_affordable(others, self._fix_search)]
        )
        obstacles = set()
        for head, base in zip(heads, self._base.glance(heads).values(), strict=True):
            found = classify(head, base)
            if found and base and base.test != head.test:  # a whole file is one finding
                found = None if base.key in obstacles else finding(found.kind, base, found.message)
                obstacles.add(base.key)
            self._judged[head.key] = found

    def _has(self, kind: FindingKind) -> bool:
        return any(found and found.kind is kind for found in self._judged.values())

    def _tell(self, incidents: Sequence[Incident]) -> None:
        self._store.add_incidents(self._run.id, incidents)

    def _close(self, *, interrupted: bool) -> Run:
        store, run = self._store, self._session.note_edits(self._run)
        flaky = store.results(run.id, outcomes=[Outcome.FLAKY])
        self._judged |= {result.key: classify(result, None) for result in flaky}
        store.add_findings(run.id, filter(None, self._judged.values()))
        blocking = sum(found.kind in _BLOCKING for found in store.findings(run.id))
        failing = store.results(run.id, fails_run=True, with_attempts=False)
        unjudged = [result for result in failing if result.key not in self._judged]
        verdict = verdict_of(store, run.id, blocking, stopped=interrupted or bool(unjudged))
        now = time.time()
        run = dataclasses.replace(
            run, verdict=verdict, interrupted=interrupted, finished=now, heartbeat=now
        )
        store.update_run(run)
        return run


def _affordable(
    tests: list[tuple[Likelihood, float, ResultKey]], seconds: float
) -> list[ResultKey]:
    """The likeliest, and of those the quickest, that together take less than ``seconds``."""
    chosen: list[ResultKey] = []
    for _, duration, key in sorted(tests):
        if duration < seconds and len(chosen) < _MOST_GLANCED_AT:
            chosen.append(key)
            seconds -= duration
    return chosen
