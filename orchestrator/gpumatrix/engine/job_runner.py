"""Puts together the parts that one job needs, and runs it."""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from gpumatrix.engine.autoscaling import autoscaling_for
from gpumatrix.engine.autotuning import AutotuneRecorder, RecordedWinners
from gpumatrix.engine.check_budget import CheckBudget
from gpumatrix.engine.compiling import Compiling, Covered
from gpumatrix.engine.execution import Execution
from gpumatrix.engine.fingerprinting import Fingerprinter
from gpumatrix.engine.importing import Importing
from gpumatrix.engine.input_recorder import InputRecorder
from gpumatrix.engine.job_recorders import recorders_for
from gpumatrix.engine.launches import Launches, form_of
from gpumatrix.engine.pool_state import PoolState
from gpumatrix.engine.progress import Progress
from gpumatrix.engine.pytest_reports import Reports
from gpumatrix.engine.recorders import JobContext
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.result_buffer import ResultBuffer
from gpumatrix.engine.rule_policy import RulePolicy
from gpumatrix.engine.settings import JobSettings
from gpumatrix.engine.sharding import Sharding
from gpumatrix.engine.sinks import Sink, StoreSink, Tests
from gpumatrix.engine.snapshot import Snapshot
from gpumatrix.engine.targets import Targets
from gpumatrix.engine.tree_watch import TreeWatch
from gpumatrix.matrix import Matrix, Suite
from gpumatrix.model import Device, Target
from gpumatrix.model import messages as m
from gpumatrix.model.gpu_seconds import GpuSeconds

if TYPE_CHECKING:
    from gpumatrix.store import Store

# A process is worth starting for about this much work.
_SECONDS_PER_WORKER = 0.5


class JobRunner:
    """Runs the jobs of one session, one after another, and keeps what they hand on."""

    def __init__(
        self,
        request: Request,
        matrix: Matrix,
        suites: Mapping[str, Suite],
        state: PoolState,
        sharding: Sharding,
        snapshot: Callable[[], Snapshot],
    ) -> None:
        self._request, self._matrix, self._suites = request, matrix, suites
        self._state, self._sharding, self._snapshot = state, sharding, snapshot
        self._winners = RecordedWinners()
        #: Set once it is open, if the session has one.
        self.store: Store | None = None
        #: What has been compiled ahead, by a source's root.
        self.covered: dict[str, Covered] = {}
        #: The seconds that the pool took to open. The first job is charged with them.
        self.startup = 0.0
        #: The report files of the project's last job that wrote any.
        self.reports: Reports = []
        #: Device seconds by use, over all jobs.
        self.time_spent: dict[str, float] = {}

    def run(
        self,
        job: Job,
        targets: Targets,
        settings: JobSettings,
        watch: TreeWatch | None,
        source: m.Source,
        sink: Sink,
        done: Mapping[Target, Collection[str]],
        progress: Progress,
        collected: Tests | None = None,
        *,
        simulated: bool,
        used: Sequence[Device],
    ) -> tuple[RulePolicy, dict[str, float]]:
        """Gives the job's policy, and the device seconds by use. ``used`` are its devices."""
        store = self.store
        self._state.gpu_seconds.begin_job(job)

        @functools.lru_cache(1)
        def durations(target: Target) -> Mapping[str, float]:
            suite, variant, hardware = target
            return store.durations(suite, hardware, simulated, variant) if store else {}

        buffer = ResultBuffer(sink)
        policy = RulePolicy(job.matrix or self._matrix, job, buffer, durations, done)
        policy.collected = collected
        if self._request.in_order:
            policy.order = [path for suite in self._suites.values() for path in suite.paths]
        if store and self._request.shard and job.only is None and job.root is None:
            policy.own_part = functools.partial(self._sharding.select, store, simulated)
        for incident in targets.incidents:
            buffer.tell(incident)
        launches = Launches(self._request, job, settings, source, self._state.registry)
        fingerprinter = None
        if watch:
            if source.digest:
                watch.shipped()
            watch.expect(settings.builds_in_place())
            fingerprinter = Fingerprinter(watch, job.matrix or self._matrix, sink.fingerprinted)
        execution = Execution(
            self._state, self._request, job, policy, buffer, sink, launches, progress, fingerprinter
        )
        context = JobContext(
            request=self._request,
            job=job,
            suites={**self._suites, **job.settings},
            store=store,
            run_id=sink.run.id if isinstance(sink, StoreSink) else None,
            simulated=simulated,
            tell=buffer.tell,
            show=progress.printed,
        )
        tuning = AutotuneRecorder(context, self._winners, self._state.registry)
        inputs = InputRecorder(context, self._snapshot)
        execution.recorders = [*recorders_for(context), tuning, inputs, self._state.gpu_seconds]
        spared = {t: {*done.get(t, ()), *reuse.standing} for t, reuse in job.reuse.items()}
        ahead = targets.chosen if collected is None else []
        covered = self.covered.setdefault(source.root, {})
        importing = Importing(context, self._state, targets.chosen, launches.of_target)
        settled = {**done, **spared}
        execution.compiling = Compiling(
            context, self._state, ahead, launches.of_target, durations, settled, covered, importing
        )
        policy.on_selected = execution.compiling.selected
        checks = [target for target in targets.chosen if settings.of(target).check]
        execution.recorders = [*execution.recorders, execution.compiling]
        if checks:
            budget = execution.check_budget = CheckBudget(context, self._matrix, checks)
            policy.ranking = budget.rank
            buffer.watchers.append(budget.settled)
            execution.recorders = [*execution.recorders, budget]
        buffer.label = tuning.labelled
        if fingerprinter:
            fingerprinter.sources.append(tuning.fingerprint)
        execution.device_time.add_startup(self.startup * len(used))
        self.startup = 0.0
        idle = [t for t in targets.chosen if t in job.reuse and job.reuse[t].is_whole]
        for target in idle:
            policy.reuse_whole(target, job.reuse[target])
            sink.used(device for device in used if device.hardware == target.hardware)
        scaling = autoscaling_for(self._request, job, self._matrix, targets.chosen, durations)
        shapes = [
            (
                key,
                job.exclusive or {**job.settings, **self._suites}[key.suite].kind == "benchmark",
                1 if collected is not None else self._opening(job, key, durations),
                form_of(settings.of(key).suite, key),
            )
            for key in targets.chosen
            if key not in idle
        ]
        with progress.shown(simulated, targets.incidents):
            execution.run(shapes, scaling)
        if job.root is None and execution.reports:
            self.reports = execution.reports
        spent = execution.device_time.totals(time.monotonic())
        self.time_spent = {use: s + self.time_spent.get(use, 0.0) for use, s in spent.items()}
        seconds = self._state.gpu_seconds.book(spent, time.monotonic())
        if isinstance(sink, StoreSink):
            sink.update(gpu_seconds=(sink.run.gpu_seconds or GpuSeconds()) + seconds)
        return policy, spent

    def _opening(
        self, job: Job, target: Target, durations: Callable[[Target], Mapping[str, float]]
    ) -> int:
        """How many workers to start at once: all, unless there is known to be little to do."""
        if job.only is not None:
            return 1 if job.in_sequence else len(job.only[target])
        if (reuse := job.reuse.get(target)) and reuse.standing:
            seconds = sum(durations(target).get(test, math.inf) for test in reuse.to_run)
            return max(1, math.ceil(min(len(reuse.to_run), seconds / _SECONDS_PER_WORKER)))
        paths = self._suites[target.suite].paths
        if paths and all("::" in path for path in paths):
            return len(paths)
        seconds = sum(durations(target).values())
        return math.ceil(seconds / _SECONDS_PER_WORKER) if seconds else 1 << 30
