"""One pool and one store, for one or many jobs."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Self

from gpumatrix import messages as m
from gpumatrix.engine import resume
from gpumatrix.engine.beginning import new_run
from gpumatrix.engine.closing import abandon_run, close_run
from gpumatrix.engine.execution import Execution
from gpumatrix.engine.lanes import Lanes, choose_lanes
from gpumatrix.engine.launches import Launches
from gpumatrix.engine.ledger import Ledger
from gpumatrix.engine.plan import DEFAULT_SUITE, make_plan
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.roster import Roster
from gpumatrix.engine.signals import on_stop_signal, raise_interrupt
from gpumatrix.engine.sinks import MemorySink, Probe, Sink, StoreSink, Tests
from gpumatrix.engine.site import Site
from gpumatrix.engine.source import import_roots, within
from gpumatrix.errors import GpumatrixError
from gpumatrix.matrix import DEFAULT_FILE, Matrix, Suite, load_matrix
from gpumatrix.pool.opening import Pool
from gpumatrix.records import Device, Incident, IncidentKind, Run
from gpumatrix.report.progress import Progress
from gpumatrix.schedule.state import LaneKey

if TYPE_CHECKING:
    from gpumatrix.store import Store

# A process is worth starting for about this much work.
_SECONDS_PER_WORKER = 0.5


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
    store: Store

    def __init__(
        self, request: Request, progress: Progress | None = None, *, with_store: bool = True
    ) -> None:
        self._opened = time.monotonic()
        self.request = request = dataclasses.replace(request, root=request.root.resolve())
        self.matrix = _matrix_of(request)
        self._plan = make_plan(request, self.matrix)
        self._progress = progress or Progress()
        self._with_store = with_store
        self._site = Site(Roster(self.matrix, request.workers_per_device))
        self._sources: dict[Path, m.Source] = {}
        self._cleanup = contextlib.ExitStack()
        self._startup = 0.0

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            stack.enter_context(on_stop_signal(raise_interrupt))
            pool = Pool(self.request.address, self._plan.simulate)
            stack.callback(self._close, pool)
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
    def devices(self) -> list[Device]:
        """The pool's devices, but for quarantined ones."""
        return [m.device for m in self.site.roster if m.device.id not in self._site.quarantined]

    @functools.cached_property
    def site(self) -> Site:
        """Its nodes are waited for on first use, so a caller can do other work meanwhile."""
        self._site.catch_up(0 if self._plan.hardware else self.request.wait)
        self._startup = time.monotonic() - self._opened
        return self._site

    @property
    def simulated(self) -> bool:
        return any(device.simulated for device in self.devices)

    def execute(self, job: Job | None = None) -> Run:
        """Run a job and store it. After Ctrl-C the run comes back marked as interrupted."""
        job = job or Job()
        if job.fail_fast is None:
            job = dataclasses.replace(job, fail_fast=self.request.fail_fast)
        lanes = self._lanes(job)
        source = self._source(job)
        with on_stop_signal(self._site.interrupt):
            sink = StoreSink(self.store, self._begin(job, lanes))
            done = {} if job.resume is None else resume.reopen(self.store, sink.run)
            try:
                ledger, spent = self._carry_out(job, lanes, source, sink, done, self._progress)
            except GpumatrixError as error:
                abandon_run(sink, error)
                raise
            whole = not (self.request.pytest_args or job.only is not None)
            optional = {DEFAULT_SUITE} if self._plan.leftover else set()
            required = {key.suite for key in lanes.keys if whole} - optional
            if any(rootdir != "." for rootdir in ledger.rootdirs.values()):
                sink.update(request={**sink.run.request, "rootdirs": ledger.rootdirs})
            return close_run(self.store, sink, self.matrix, required, spent, self._site.interrupted)

    def probe(self, job: Job) -> Probe:
        """Run a job and store nothing. Ctrl-C comes out as KeyboardInterrupt."""
        sink = MemorySink()
        self._carry_out_quietly(job, sink, None)
        return sink.probe

    def collect(self, job: Job | None = None) -> Tests:
        """The tests of each suite on each hardware, and what went wrong in collecting them."""
        sink, collected = MemorySink(), Tests()
        self._carry_out_quietly(job or Job(), sink, collected)
        collected.results, collected.incidents = sink.probe
        return collected

    def forget(self, root: Path) -> None:
        """End the fork servers of a tree that no job will use again, or that is about to change."""
        if source := self._sources.pop(root.resolve(), None):
            for send in {member.send for member in self._site.roster}:
                send([m.Forget(source.root)])

    def _open_store(self, stack: contextlib.ExitStack) -> None:
        if self._with_store:
            from gpumatrix.store import Store

            self.store = stack.enter_context(Store.open(self.request.store_location))

    def _connect(self, pool: Pool, stack: contextlib.ExitStack) -> None:
        self._site.cluster = pool.connect(self.request.priority, self._site.inbox.put)
        stack.enter_context(on_stop_signal(raise_interrupt))  # Ray has set its own

    def _close(self, pool: Pool) -> None:
        with on_stop_signal(lambda: None):  # this is brief, and leaves no process behind
            pool.close()

    def _carry_out_quietly(self, job: Job, sink: Sink, collected: Tests | None) -> None:
        lanes, source = self._lanes(job), self._source(job)
        with on_stop_signal(self._site.interrupt):
            self._carry_out(job, lanes, source, sink, {}, Progress(), collected)
        if self._site.interrupted:
            raise KeyboardInterrupt

    def _lanes(self, job: Job) -> Lanes:
        self.site.catch_up()
        pinned = [d for d in self.devices if job.devices is None or d.id in job.devices]
        lanes = choose_lanes(
            self.request, job, self._plan, self.matrix, {device.hardware for device in pinned}
        )
        for node in self._site.down.values():
            message = f"node {node.name} is not in use: {node.reason}"
            lanes.incidents.append(Incident(IncidentKind.NODE_LOST, message, log=node.log))
        return lanes

    def _source(self, job: Job) -> m.Source:
        project = self.request.root
        root = (job.root or project).resolve()
        if root not in self._sources:
            outputs = within(project, [*self.request.outputs, Path(self.request.store_location)])
            digest = self._site.cluster.digest_of(root, outputs)
            roots = import_roots(project) if digest or root != project else ()
            roots += tuple(job.import_roots)
            self._sources[root] = m.Source(str(root), str(project), roots, digest, outputs)
        return self._sources[root]

    def _simulates(self, lanes: Lanes) -> bool:
        """A cluster's simulated nodes matter only to the jobs that use their hardware."""
        used = (device for device in self.devices if device.hardware in lanes.hardware)
        return bool(self._plan.simulate) or any(device.simulated for device in used)

    def _begin(self, job: Job, lanes: Lanes) -> Run:
        simulated = self._simulates(lanes)
        if job.resume is not None:
            return resume.take_over(self.store, job.resume, lanes.hardware, simulated)
        run = new_run(self.request, job, self._plan, self.matrix, lanes)
        started = run.started - self._startup
        return self.store.begin_run(dataclasses.replace(run, simulated=simulated, started=started))

    def _carry_out(
        self,
        job: Job,
        lanes: Lanes,
        source: m.Source,
        sink: Sink,
        done: Mapping[LaneKey, Collection[str]],
        progress: Progress,
        collected: Tests | None = None,
    ) -> tuple[Ledger, dict[str, float]]:
        simulated = self._simulates(lanes)

        @functools.lru_cache(1)
        def durations(lane: LaneKey) -> Mapping[str, float]:
            return self.store.durations(*lane, simulated) if self._with_store else {}

        ledger = Ledger(job.matrix or self.matrix, job, sink, durations, done)
        ledger.collected = collected
        for incident in lanes.incidents:
            ledger.tell(incident)
        launches = Launches(self.request, job, {**self.suites, **job.settings}, source)
        execution = Execution(self._site, self.request, job, ledger, sink, launches, progress)
        used = [d for d in self.devices if d.hardware in lanes.hardware]
        execution.timesheet.add_startup(self._startup * len(used))
        self._startup = 0.0
        known = self.matrix.hardware
        accelerators = {name: known[name].ray_accelerator for name in known}
        shapes = [
            (
                key,
                job.exclusive or self.suites[key.suite].kind == "benchmark",
                1 if collected is not None else self._opening(job, key, durations),
            )
            for key in lanes.keys
        ]
        with progress.shown(simulated, lanes.incidents):
            execution.run(shapes, accelerators)
        return ledger, execution.timesheet.totals(time.monotonic())

    def _opening(
        self, job: Job, lane: LaneKey, durations: Callable[[LaneKey], Mapping[str, float]]
    ) -> int:
        """How many workers to start at once: all, unless there is known to be little to do."""
        if job.only is not None:
            return len(job.only[lane])
        paths = self.suites[lane.suite].paths
        if paths and all("::" in path for path in paths):
            return len(paths)
        seconds = sum(durations(lane).values())
        return math.ceil(seconds / _SECONDS_PER_WORKER) if seconds else 1 << 30
