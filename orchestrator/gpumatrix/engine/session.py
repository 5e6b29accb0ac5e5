"""One pool and one store, for one or many jobs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import logging
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gpumatrix import defaults
from gpumatrix.analysis.shards import Shard
from gpumatrix.engine import last_steps, resume
from gpumatrix.engine.autotuning import resolved
from gpumatrix.engine.beginning import new_run
from gpumatrix.engine.closing import abandon_run, close_run
from gpumatrix.engine.compiling import checked_mode
from gpumatrix.engine.device_registry import DeviceRegistry
from gpumatrix.engine.input_recorder import with_reuse_settings
from gpumatrix.engine.owners import record_owners
from gpumatrix.engine.plan import DEFAULT_SUITE, make_plan
from gpumatrix.engine.pool_state import PoolState
from gpumatrix.engine.progress import Progress
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.run_log import RunLog
from gpumatrix.engine.settings import JobSettings
from gpumatrix.engine.sharding import Sharding
from gpumatrix.engine.signals import on_stop_signal, raise_interrupt
from gpumatrix.engine.sinks import MemorySink, Probe, Sink, StoreSink, Tests
from gpumatrix.engine.snapshot import Snapshot, own_output
from gpumatrix.engine.targets import Targets, choose_targets
from gpumatrix.engine.tree_watch import TreeWatch
from gpumatrix.errors import GpumatrixError
from gpumatrix.matrix import DEFAULT_FILE, Matrix, Suite, Variant, load_matrix
from gpumatrix.model import Device, Run, RunKind, Target
from gpumatrix.model import messages as m
from gpumatrix.model.gpu_seconds import GpuSeconds
from gpumatrix.node.process.source import import_roots, within
from gpumatrix.pool.opening import Pool

if TYPE_CHECKING:
    from gpumatrix.engine.job_runner import JobRunner
    from gpumatrix.engine.rule_policy import RulePolicy
    from gpumatrix.store import Store

_log = logging.getLogger(__name__)


def run(request: Request) -> Run:
    """Run tests as ``gpumatrix run`` does, silently. The results are in ``request.store``."""
    with Session(request) as session:
        return session.execute()


def _matrix_of(request: Request) -> Matrix:
    if request.root == Path.cwd():
        return load_matrix(request.matrix)
    path = request.root / (request.matrix or DEFAULT_FILE)
    return load_matrix(path) if request.matrix or path.exists() else Matrix()


class Session:
    """An open pool and store, as a context manager. Jobs run in it one after another.

    Making one checks the request and raises ``UsageError``; nothing starts until it is entered.
    While it is open, Python's garbage collector runs less often.
    """

    store: Store

    def __init__(
        self, request: Request, progress: Progress | None = None, *, with_store: bool = True
    ) -> None:
        self._opened = time.monotonic()
        self.request = request = dataclasses.replace(request, root=request.root.resolve())
        self.matrix = _matrix_of(request)
        checked_mode(request)
        self._plan = make_plan(request, self.matrix)
        self.request = request = with_reuse_settings(resolved(request, self.matrix), self.matrix)
        self.sharding = Sharding(Shard.parse(request.shard), self.suites)
        self._progress = progress or Progress()
        self._with_store = with_store
        self._state = PoolState(DeviceRegistry(self.matrix, request.workers_per_device))
        self._sources: dict[Path, m.Source] = {}
        self._watches: dict[Path, TreeWatch] = {}
        self._own_runs: set[int] = set()
        self._cleanup = contextlib.ExitStack()
        self._run_log = RunLog()

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(on_stop_signal(raise_interrupt))
            stack.callback(gc.set_threshold, *gc.get_threshold())
            gc.set_threshold(defaults.GC_THRESHOLD)
            self._open_log(stack)
            pool = Pool(self.request.address, self._plan.simulate)
            stack.callback(self._close, pool)
            if self._with_store:
                self._watch(Job())  # the tree is read while Ray starts
            # The store opens while a private Ray starts, or while a joined one starts our agents.
            if self.request.address:
                self._connect(pool, stack)
                self._open_store(stack)
            else:
                self._open_store(stack)
                self._connect(pool, stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def suites(self) -> Mapping[str, Suite]:
        return self._plan.suites

    @property
    def variants(self) -> Mapping[str, Variant]:
        return self._plan.variants

    @property
    def devices(self) -> list[Device]:
        """The pool's devices, but for quarantined ones."""
        return [d for d in self.pool_state.registry if d.id not in self._state.quarantined]

    @functools.cached_property
    def pool_state(self) -> PoolState:
        """Its nodes are waited for on first use, so a caller can do other work meanwhile."""
        self._state.catch_up(0 if self._plan.hardware else self.request.wait)
        self._runner.startup = time.monotonic() - self._opened
        return self._state

    @property
    def simulated(self) -> bool:
        return any(device.simulated for device in self.devices)

    @property
    def snapshot(self) -> Snapshot:
        """The project's files, as they were when the session opened."""
        return self._watch(Job()).snapshot

    @property
    def time_spent(self) -> Mapping[str, float]:
        """Device seconds by use, of all jobs so far."""
        return self._runner.time_spent

    def gpu_seconds(self, restart: bool = False) -> GpuSeconds:
        """Of all jobs so far, stored or not. With ``restart``, the next call counts from here."""
        return self._state.gpu_seconds.total(time.monotonic(), restart)

    def execute(self, job: Job | None = None) -> Run:
        """Run a job and store it. After Ctrl-C the run comes back marked as interrupted."""
        job = job or Job()
        if job.fail_fast is None:
            job = dataclasses.replace(job, fail_fast=self.request.fail_fast)
        targets = self._targets(job)
        source = self._source(job)
        seen = None if job.resume is None else self.store.run(job.resume)
        done = self._kept_from(seen, job, targets) if seen else {}
        with on_stop_signal(self._interrupt):
            sink = StoreSink(self.store, self._begin(job, targets, seen), self._watch(job))
            self._own_runs.add(sink.run.id)
            self.store.plan_targets(sink.run.id, targets.planned)
            self._log_run(sink.run)
            try:
                policy, spent = self._carry_out(job, targets, source, sink, done, self._progress)
            except GpumatrixError as error:
                abandon_run(sink, error)
                raise
            whole = not (self.request.pytest_args or job.only is not None)
            optional = {DEFAULT_SUITE} if self._plan.leftover else set()
            required = {key.suite for key in targets.chosen if whole} - optional
            if any(rootdir != "." for rootdir in policy.rootdirs.values()):
                rootdirs = {**sink.run.request.get("rootdirs", {}), **policy.rootdirs}
                sink.update(request={**sink.run.request, "rootdirs": rootdirs})
            if job.kind is not RunKind.PROBE:
                record_owners(self.store, sink.run.id, self.request.root, policy.rootdirs)
            if self.request.record_inputs and job.kind is RunKind.RUN:
                from gpumatrix.engine.reuse_check import check_reuse

                found = check_reuse(self.store, sink.run, self.request, self.suites, self.snapshot)
                self.store.add_incidents(sink.run.id, list(found))
            interrupted, shared = self._state.interrupted, self.sharding.shared
            return close_run(self.store, sink, self.matrix, required, spent, interrupted, shared)

    def probe(self, job: Job) -> Probe:
        """Run a job and store nothing. Ctrl-C comes out as KeyboardInterrupt."""
        sink = MemorySink(job.in_sequence)
        self._carry_out_quietly(job, sink, None)
        return sink.probe

    def collect(self, job: Job | None = None) -> Tests:
        """The tests of each target, and what went wrong in collecting them."""
        sink, collected = MemorySink(), Tests()
        self._carry_out_quietly(job or Job(), sink, collected)
        collected.results, collected.incidents = sink.probe
        collected.fingerprints = sink.fingerprints
        return collected

    def launches(self, job: Job) -> list[tuple[m.Launch, Device]]:
        """How each of a job's targets would be started, on each node and kind of card."""
        from gpumatrix.engine.launches import Launches

        targets, registry = self._targets(job), self._state.registry
        settings = self._settings(job, targets)
        launches = Launches(self.request, job, settings, self._source(job), registry)
        devices = {(d.node, d.name, d.hardware): d for d in self.devices}.values()
        pairs = ((t, d) for t in targets.chosen for d in devices if d.hardware == t.hardware)
        return [(launches.of_target(target, device), device) for target, device in pairs]

    def restore_reports(self) -> None:
        """Put back the report files of the last stored job, where later jobs' plugins wrote."""
        from gpumatrix.engine.pytest_reports import write_reports

        write_reports(self._runner.reports, self.request.root)

    def note_edits(self, run: Run) -> Run:
        """Charge a stored run of the project with the edits since ``execute`` returned it."""
        sink = StoreSink(self.store, run, self._watch(Job()))
        sink.note_edits(look=True)
        return sink.run

    def forget(self, root: Path) -> None:
        """End the fork servers of a tree that no job will use again, or that is about to change."""
        if watch := self._watches.pop(root.resolve(), None):
            watch.close()
        if source := self._sources.pop(root.resolve(), None):
            self._runner.covered.pop(source.root, None)
            registry = self._state.registry
            for node in {device.node for device in registry}:
                registry.nodes[node].send([m.Forget(source.root)])

    @functools.cached_property
    def _runner(self) -> JobRunner:
        """Made on first use, so that its imports overlap with Ray's start."""
        from gpumatrix.engine.job_runner import JobRunner

        given = self.request, self.matrix, self.suites, self._state, self.sharding
        return JobRunner(*given, lambda: self.snapshot)

    def _open_log(self, stack: contextlib.ExitStack) -> None:
        stack.enter_context(self._run_log)
        if self.request.log:
            self._run_log.write_to_named(self.request.root / self.request.log)
        elif not self._with_store:
            self._run_log.write_to(None)

    def _log_run(self, run: Run) -> None:
        """The runs of a gate's base are part of the gate's log."""
        if run.kind is not RunKind.PROBE and not self.request.log:
            place = self.request.store_location
            folder = self.request.root / defaults.STORE if "://" in place else Path(place)
            self._run_log.write_for_run(folder / "logs", run.id)
        _log.info("%s %d (%s) of commit %s begins", run.kind, run.id, run.uuid, run.commit)

    def _open_store(self, stack: contextlib.ExitStack) -> None:
        if self._with_store:
            from gpumatrix.store import Store

            self.store = stack.enter_context(Store.open(self.request.store_location))
            self._runner.store = self.store

    def _connect(self, pool: Pool, stack: contextlib.ExitStack) -> None:
        self._state.cluster = pool.connect(self.request.priority, self._state.inbox.put)
        stack.enter_context(on_stop_signal(raise_interrupt))  # Ray has set its own

    def _interrupt(self) -> None:
        self._state.interrupt()
        if self._with_store:
            self.store.hurry()

    def _close(self, pool: Pool) -> None:
        with on_stop_signal(lambda: None):  # this is brief, and leaves no process behind
            for watch in self._watches.values():
                watch.close()
            pool.close()

    def _carry_out_quietly(self, job: Job, sink: Sink, collected: Tests | None) -> None:
        targets, source = self._targets(job), self._source(job)
        with on_stop_signal(self._interrupt):
            self._carry_out(job, targets, source, sink, {}, Progress(), collected)
        if self._state.interrupted:
            raise KeyboardInterrupt

    def _targets(self, job: Job) -> Targets:
        self.pool_state.catch_up()
        pinned = [d for d in self.devices if job.devices is None or d.id in job.devices]
        plan = self._plan
        if job.own_plan:
            plan = dataclasses.replace(plan, suites=dict(job.settings))
        targets = choose_targets(
            self.request, job, plan, self.matrix, {device.hardware for device in pinned}
        )
        self.sharding.narrow(targets)
        targets.incidents += self._state.troubles(named=bool(job.hardware or plan.hardware))
        targets.incidents += self._settings(job, targets).incidents
        return targets

    def _settings(self, job: Job, targets: Targets) -> JobSettings:
        return JobSettings(
            self.matrix,
            {**self.suites, **job.settings},
            {**self.variants, **(job.variants or {})},
            targets.chosen,
            self.devices,
            checkout=None if self.request.address else self.request.root,
            judged_by=job.matrix,
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        """The files and folders in the project that gpumatrix itself writes."""
        request = self.request
        return within(request.root, [*request.outputs, Path(request.store_location)])

    def _watch(self, job: Job) -> TreeWatch:
        root = (job.root or self.request.root).resolve()
        if root not in self._watches:
            self._watches[root] = TreeWatch(root, [*self.outputs, *own_output(root)])
        return self._watches[root]

    def _source(self, job: Job) -> m.Source:
        project = self.request.root
        root = (job.root or project).resolve()
        if root not in self._sources:
            outputs = self.outputs
            if self._with_store:
                self._watch(job).wait()  # before anything is shipped or built
            digest = self._state.cluster.digest_of(root, outputs)
            copied = digest or root != project or any(s.setup for s in self.suites.values())
            roots = import_roots(project) if copied else ()
            roots += tuple(job.import_roots)
            self._sources[root] = m.Source(
                str(root), str(project), roots, digest, outputs, repository=job.repository
            )
        return self._sources[root]

    def _simulates(self, targets: Targets) -> bool:
        """A cluster's simulated nodes matter only to the jobs that use their hardware."""
        used = (device for device in self.devices if device.hardware in targets.hardware)
        return bool(self._plan.simulate) or any(device.simulated for device in used)

    def _kept_from(self, run: Run, job: Job, targets: Targets) -> dict[Target, set[str]]:
        """The tests of a resumed run that need not run again."""

        def collect(chosen: list[Target]) -> Tests:
            suites, hardware = {t.suite for t in chosen}, {t.hardware for t in chosen}
            return self.collect(
                dataclasses.replace(job, suites=sorted(suites), hardware=sorted(hardware))
            )

        done = resume.settled(self.store, run.id)
        present = {device.hardware for device in self.devices}
        again = last_steps.to_run_again(self.store, run, present)
        targets.incidents += last_steps.notes(run, done, again)
        kept = {target: tests for target, tests in done.items() if target not in again}
        resume.adapt_targets(self.store, run.id, targets, kept, present)
        if run.id not in self._own_runs:
            done = resume.proven(self.store, run, self._watch(job), targets, done, collect)
        return {target: tests for target, tests in done.items() if target in kept}

    def _begin(self, job: Job, targets: Targets, resumed: Run | None) -> Run:
        simulated, watch = self._simulates(targets), self._watch(job)
        for last in self.store.runs(kind=(RunKind.RUN, RunKind.GATE), limit=1):
            watch.generated = last.request.get("written") or ()
        if resumed:
            return resume.take_over(self.store, resumed, targets, simulated)
        run = new_run(self.request, job, self._plan, self.matrix, targets)
        started = run.started - self._runner.startup
        return self.store.begin_run(dataclasses.replace(run, simulated=simulated, started=started))

    def _carry_out(
        self,
        job: Job,
        targets: Targets,
        source: m.Source,
        sink: Sink,
        done: Mapping[Target, Collection[str]],
        progress: Progress,
        collected: Tests | None = None,
    ) -> tuple[RulePolicy, dict[str, float]]:
        settings, simulated = self._settings(job, targets), self._simulates(targets)
        watch = self._watch(job) if self._with_store else None
        used = [device for device in self.devices if device.hardware in targets.hardware]
        given = job, targets, settings, watch, source, sink, done, progress, collected
        return self._runner.run(*given, simulated=simulated, used=used)
