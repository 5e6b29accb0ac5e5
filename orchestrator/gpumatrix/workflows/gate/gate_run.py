"""A gate from start to end: run the head, then ask the base about whatever needs an answer."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence

from gpumatrix import defaults
from gpumatrix.analysis.compare import classify, finding
from gpumatrix.engine import Job, Session, last_steps
from gpumatrix.engine.branches import current_branch
from gpumatrix.engine.closing import verdict_of
from gpumatrix.engine.nearness import Ranking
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
from gpumatrix.model.findings import BLOCKING
from gpumatrix.model.messages import Planned
from gpumatrix.store.gate_queries import failed_in, recent_runs, results_for, timed_tests
from gpumatrix.store.spending_queries import reuse_saved
from gpumatrix.text import count
from gpumatrix.workflows.gate import notes
from gpumatrix.workflows.gate.base import Base
from gpumatrix.workflows.gate.compiled import KernelCheck
from gpumatrix.workflows.gate.failures import Allowance, FailureCheck
from gpumatrix.workflows.gate.heartbeat import Heartbeat
from gpumatrix.workflows.gate.lost import LostTests
from gpumatrix.workflows.gate.repetition import repeat_nearest
from gpumatrix.workflows.gate.reusing import Reusing
from gpumatrix.workflows.gate.sampling import sample_of
from gpumatrix.workflows.gate.selection import affordable, unaffected
from gpumatrix.workflows.gate.session_failures import SessionCheck
from gpumatrix.workflows.gate.speed import SpeedCheck
from gpumatrix.workflows.gate.tree import Tree
from gpumatrix.workflows.merge.expected import alpha_share

_PASSES = (Outcome.PASSED, Outcome.XPASSED)
_EAGER_RESTARTS = 8
_WHOLE_RESTARTS = 1


class GateRun:
    """``budget`` is for sampling speed on each hardware, ``rerun_budget`` for comparing failure
    rates, and ``fix_search`` for running tests on the base to see whether the change has fixed
    them; all are seconds. The tests nearest the change run ``repeat`` more times, and the changed
    kernels are compiled for the hardware in ``compile_for``."""

    def __init__(
        self,
        session: Session,
        tree: Tree,
        *,
        budget: float | None = None,
        fix_search: float = defaults.FIX_SEARCH,
        rerun_budget: float | None = None,
        repeat: int | None = None,
        compile_for: Sequence[str] | None = None,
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
        self._recent = recent_runs(self._store, Track.of(own)._replace(simulated=session.simulated))
        self._ranking = Ranking(root, self._changed, failed_in(self._store, self._recent))
        # A change cannot weaken its own gate: of the two matrices, the stricter one holds.
        matrices = session.matrix, tree.matrix
        profiles = filter(None, (matrix.profiles.get(request.profile or "") for matrix in matrices))
        usual = max((profile.repeat for profile in profiles), default=defaults.REPEAT)
        self._repeat = usual if repeat is None else repeat
        self._blocks_lost = any(matrix.gate.block_no_longer_run for matrix in matrices)
        seconds = session.matrix.gate.rerun_budget if rerun_budget is None else rerun_budget
        self._allowance = Allowance(session.matrix.gate.alpha, seconds)
        self._processes: dict[ResultKey, Sequence[Planned]] = {}
        self._others: list[Finding] = []  # those that are about no result of the head
        #: The suites that no changed path affects.
        self.left_out = self._unaffected()
        self._reusing: Reusing | None = None
        self._kernels = KernelCheck(session, tree, self._changed, compile_for, say)
        self._judged: dict[ResultKey, Finding | None] = {}
        self._heartbeat = Heartbeat(self._store)

    def run(self) -> Run:
        """The stored run of the head, with the gate's verdict."""
        try:
            return self._judge()
        finally:
            self._heartbeat.stop()

    def _judge(self) -> Run:
        kept = [name for name in self._session.suites if name not in self.left_out]
        job = Job(
            kind=RunKind.GATE,
            base_commit=self._tree.commit,
            suites=kept if self.left_out else None,
            first=self._order(),
            processes=self._processes,
        )
        if self._session.request.reuse:
            self._reusing = Reusing(self._session, self._tree, job, self._changed)
            job = dataclasses.replace(job, reuse=self._reusing.by_target)
        self._execute(job, patience=1)
        if self._reusing:
            self._reusing.keep(self._run)
        self._allowance.alpha *= alpha_share(self._session, self._run)
        self._base = Base(self._session, self._tree, self._run)
        self._failures = FailureCheck(
            self._session, self._base, self._allowance, self._processes, self._recent, self._say
        )
        self.speed = SpeedCheck(self._session, self._base, self._run.id, self._budget, self._say)
        try:
            self._compare(job)
            if not self._stopped:
                run_id = self._run.id
                self._tell(self._kernels.on_slowdowns(run_id, self._store.findings(run_id)))
                self._tell(self._kernels.on_other_cards(run_id))
        except KeyboardInterrupt:
            return self._close(interrupted=True)
        except GpumatrixError as error:
            self._tell([Incident(IncidentKind.STOPPED, str(error), Verdict.INCOMPLETE)])
        return self._close(interrupted=False)

    def _order(self) -> Callable[[ResultKey], object] | None:
        """A lone process keeps pytest's order, and so meets every pollution that pytest would."""
        session = self._session
        slots = Counter[str]()
        for device in session.devices:
            slots[device.hardware] += device.workers
        is_cut_short = session.request.fail_fast or any(v.check for v in session.variants.values())
        if max(slots.values(), default=0) == 1 and not is_cut_short:
            return None
        return lambda key: self._ranking(key.test)

    def _compare(self, job: Job) -> None:
        # Each failure that proves not to be new costs a restart, so in time they are let pile up.
        for restart in itertools.count(1):
            patience = 2 ** max(0, restart - _EAGER_RESTARTS)
            if self._run.interrupted:
                raise KeyboardInterrupt
            if not self._stopped:
                self._repeat_nearest(job)
            self._judge_failures()
            if not self._stopped or self._has(FindingKind.NEW_FAILURE):
                break
            # A target that ends in a check starts from its first test each time.
            again = any(step.is_check for step in last_steps.of(self._run).values())
            pauses = math.inf if again and restart > _WHOLE_RESTARTS else patience
            self._execute(dataclasses.replace(job, resume=self._run.id), pauses)
        if self._reusing and not self._reusing.needs_base(self._run):
            self._tell(notes.on_left_out(self.left_out))
            return
        self._tell(notes.on_scope(self._session, self._base, self._run, self.left_out))
        self._tell([*notes.on_the_base(self._base)])
        if self._stopped:
            return
        sessions = SessionCheck(self._session, self._base, self._allowance, self._say)
        self._others += sessions.judge(self._run)
        self._judged |= self._failures.old_teardowns(self._went_wrong(), self._judged)
        lost = LostTests(self._session, self._base, self._run, self._session.sharding.elsewhere)
        self._others += lost.findings(self.left_out)
        benchmarks = results_for(self._store, self._run.id, timed_tests(self._store, self._run.id))
        self.speed.compare([r for r in benchmarks if sample_of(r)], self._allowance.alpha)
        self._look_for_fixes(
            {result.key for result in benchmarks} - {result.key for result in self.speed.untimed}
        )
        if self.speed.rounds or self._has(FindingKind.BROKEN_ON_BASE, FindingKind.FLAKY):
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

    def _execute(self, job: Job, patience: float) -> None:
        """Under --fail-fast the head stops when ``patience`` failures wait to be judged."""
        waiting: set[ResultKey] = set()

        def stops(result: Result) -> bool:
            waiting.update({result.key} - self._judged.keys())
            return len(waiting) >= patience

        fail_fast = self._session.request.fail_fast and stops
        self._heartbeat.stop()
        run = self._session.execute(dataclasses.replace(job, fail_fast=fail_fast))
        self._stopped = len(waiting) >= patience
        # Should the driver die now, the head's own verdict must not pass for the gate's.
        self._run = dataclasses.replace(run, verdict=None, finished=None)
        self._store.update_run(self._run)
        self._heartbeat.start(run.id)

    def _judge_failures(self) -> None:
        heads = [h for h in self._went_wrong() if h.is_settled and h.key not in self._judged]
        if heads:
            self._say(f"comparing {count(len(heads), 'failure')} with the base {self._tree.short}")
            self._judged |= self._failures.judge(heads)

    def _went_wrong(self, with_attempts: bool = True) -> list[Result]:
        results = functools.partial(self._store.results, self._run.id, with_attempts=with_attempts)
        return [*results(fails_run=True), *results(outcomes=[Outcome.FLAKY])]

    def _repeat_nearest(self, job: Job) -> None:
        if self._repeat and self._changed:
            self._say(f"running the tests nearest the change {count(self._repeat, 'more time')}")
            how = self._ranking.nearness, self._repeat, self._allowance.budget
            self._tell(repeat_nearest(self._session, self._run.id, job, *how))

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
            elif self._changed and key in self._base.gpus and result.reused is None:
                others.append((self._ranking(result.test), result.duration, key))
        heads = results_for(
            self._store, self._run.id, [*chosen, *affordable(others, self._fix_search)]
        )
        pairs = list(zip(heads, self._base.glance(heads).values(), strict=True))
        fixes = [(head, base) for head, base in pairs if base and classify(head, base)]
        lucky = self._failures.lucky(fixes, self._session.matrix.gate.alpha)
        obstacles = set()
        for head, base in pairs:
            found = None if head.key in lucky else classify(head, base)
            if found and base and base.test != head.test:  # a whole file is one finding
                found = None if base.key in obstacles else finding(found.kind, base, found.message)
                obstacles.add(base.key)
            self._judged[head.key] = found

    def _findings(self) -> list[Finding]:
        return [*filter(None, self._judged.values()), *self._others]

    def _has(self, *kinds: FindingKind) -> bool:
        return any(found.kind in kinds for found in self._findings())

    def _tell(self, incidents: Sequence[Incident]) -> None:
        self._store.add_incidents(self._run.id, incidents)

    def _close(self, *, interrupted: bool) -> Run:
        self._heartbeat.stop()
        self._session.restore_reports()
        store, run = self._store, self._session.note_edits(self._run)
        findings = self._findings()
        store.add_findings(run.id, findings)
        self._tell([*notes.on_findings(findings, self._blocks_lost, self._allowance.budget)])
        blocking = sum(found.kind in BLOCKING for found in store.findings(run.id))
        unjudged = [r for r in self._went_wrong(with_attempts=False) if r.key not in self._judged]
        verdict = verdict_of(store, run.id, blocking, stopped=interrupted or bool(unjudged))
        now = time.time()
        saved = reuse_saved(store, run.id) if self._reusing else 0.0
        run = dataclasses.replace(
            run,
            verdict=verdict,
            interrupted=interrupted,
            finished=now,
            heartbeat=now,
            gpu_seconds=dataclasses.replace(self._session.gpu_seconds(), reuse_saved=saved),
            time_spent=self._session.time_spent,
        )
        store.update_run(run)
        return run
