"""The loop of one job: the pool's events into the scheduler, and its decisions out again."""

from __future__ import annotations

import copy
import functools
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from gpumatrix.engine import last_steps
from gpumatrix.engine.activities import ActivityTracker
from gpumatrix.engine.autoscaling import Autoscaling
from gpumatrix.engine.check_budget import CheckBudget
from gpumatrix.engine.compiling import Compiling
from gpumatrix.engine.controllers import Controllers, Scope
from gpumatrix.engine.decisions import log_event, log_outputs
from gpumatrix.engine.device_time import DeviceTimeTracker
from gpumatrix.engine.fingerprinting import Fingerprinter
from gpumatrix.engine.launches import Launches
from gpumatrix.engine.pool_state import PoolState
from gpumatrix.engine.progress import Progress
from gpumatrix.engine.pytest_reports import Reports, write_reports
from gpumatrix.engine.recorders import Recorder
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.result_buffer import ResultBuffer
from gpumatrix.engine.rule_policy import RulePolicy
from gpumatrix.engine.sinks import Sink, SoFar, StoreSink
from gpumatrix.errors import UsageError
from gpumatrix.model import Device, Incident, IncidentKind, Target, Verdict
from gpumatrix.model import messages as m
from gpumatrix.model.controller import LastStep
from gpumatrix.pool.events import NodeDown
from gpumatrix.scheduler import state
from gpumatrix.scheduler.scheduler import Scheduler

_log = logging.getLogger(__name__)

_TICK = 0.2
_STOP_SECONDS = 15.0
_QUEUED_AFTER = 3.0


class Execution:
    """Runs one job to its end. It is used once, and only by the thread that made it."""

    #: Its maker sets these before ``run``.
    compiling: Compiling
    check_budget: CheckBudget | None = None

    def __init__(
        self,
        pool_state: PoolState,
        request: Request,
        job: Job,
        policy: RulePolicy,
        buffer: ResultBuffer,
        sink: Sink,
        launches: Launches,
        progress: Progress,
        fingerprinter: Fingerprinter | None = None,
    ) -> None:
        self._fingerprinter = fingerprinter
        self._state, self._request, self._job = pool_state, request, job
        self._policy, self._buffer, self._sink = policy, buffer, sink
        self._launches, self._progress = launches, progress
        limits = state.Limits(
            retries=request.retries if job.retries is None else job.retries,
            hunt_seconds=request.hunt_seconds if job.hunt_seconds is None else job.hunt_seconds,
            retry_early=bool(job.fail_fast),
            keep_leases=job.devices is not None,
        )
        self._scheduler = Scheduler(limits, policy, pool_state.ids)
        self._scheduler.quarantined = pool_state.quarantined
        self.device_time = DeviceTimeTracker()
        self._activities = ActivityTracker()
        if isinstance(sink, StoreSink):
            sink.so_far = self._so_far
        self.recorders: Sequence[Recorder] = ()
        self._devices: dict[str, Device] = {}
        self._workers: dict[int, Device] = {}
        self._held: set[str] = set()
        self._outbox: dict[Callable[[list[m.Command]], None], list[m.Command]] = defaultdict(list)
        self._autoscaling: Autoscaling | None = None
        # For each hardware: when it last had a device in the pool, and when we last held one.
        self._present: dict[str, float] = {}
        self._served: dict[str, float] = {}
        self._now = time.monotonic()
        self._stop_deadline: float | None = None
        self._refusals: list[state.Refused] = []
        scope = Scope.of(request, job, stored=isinstance(sink, StoreSink))
        self._controllers = Controllers(
            scope, pool_state.ids, self._send, buffer.tell, self._note_last_step
        )
        #: What the controllers have written, once the job has run.
        self.reports: Reports = []
        buffer.watchers.append(self._controllers.settled)

    def run(
        self,
        targets: Sequence[tuple[Target, bool, int, state.Form | None]],
        autoscaling: Autoscaling | None,
    ) -> None:
        """``targets`` holds the arguments of ``Scheduler.add_target``."""
        self._autoscaling = autoscaling
        for target in targets:
            _log.info("%s is planned", target[0])
            self._scheduler.add_target(*target)
            self._controllers.add_target(target[0])
            self._present[target[0].hardware] = self._served[target[0].hardware] = self._now
        self._join(list(self._state.registry))
        for name in self._state.leased - self._devices.keys() - self._state.quarantined:
            self._release(self._state.registry.devices[name])  # kept from an earlier job
        try:
            self._loop()
            self._conclude()
            self._carry_out()
        except BaseException:
            for worker, device in (self._workers | self._controllers.running).items():
                self._state.registry.nodes[device.node].send([m.Kill(worker)])
            raise
        finally:
            self.compiling.stop()
            self._state.cluster.demand({})
        for recorder in self.recorders:
            recorder.close()
        self._report_refusals()
        self._flush()
        if isinstance(self._sink, StoreSink):
            self._sink.job_ended(self._activities.latest if self._stop_deadline else [])

    def _so_far(self) -> SoFar:
        # Taking a tracker's totals closes its books, so these are taken from copies.
        spent = copy.deepcopy(self.device_time).totals(self._now)
        seconds = copy.deepcopy(self._state.gpu_seconds).book(spent, self._now)
        return SoFar(self._activities.latest, spent, seconds)

    def _note_last_step(self, target: Target, step: LastStep) -> None:
        if isinstance(self._sink, StoreSink):
            self._sink.update(request=last_steps.with_step(self._sink.run, target, step))

    def _conclude(self) -> None:
        run = self._sink.run if isinstance(self._sink, StoreSink) else None
        stopped, earlier = self._stop_deadline is not None, last_steps.of(run) if run else ()
        reports = self._controllers.conclude(stopped, self._buffer.incomplete, earlier)
        self.reports = reports if run else []
        for incident in write_reports(self.reports, self._job.root or self._request.root):
            self._buffer.tell(incident)

    def _loop(self) -> None:
        next_tick = 0.0
        while True:
            if self._now >= next_tick:
                next_tick = self._now + _TICK
                self._tick()
            if self._state.interrupted:
                self._stop("the run was interrupted")
            self._carry_out()
            if self._policy.stop_reason and self._stop(self._policy.stop_reason):
                self._carry_out()
            if self._now > (self._stop_deadline or self._now):
                return
            if self._scheduler.done:
                if self._controllers.close():
                    return
                self._carry_out()
            for event in self._state.events(_TICK):
                self._now = time.monotonic()
                if isinstance(event, list):
                    self._join(event)
                elif isinstance(event, NodeDown):
                    self._lose(event)
                elif isinstance(event, m.Recorded):
                    self._take(event)
                else:
                    self._handle(event)
            self._now = time.monotonic()

    @functools.cached_property
    def _amending(self) -> list[Recorder]:
        """Most recorders change no event, and are spared a call for each."""
        return [one for one in self.recorders if type(one).amend is not Recorder.amend]

    def _handle(self, event: m.Event) -> None:
        passed_on = self._controllers.take(event)
        if self._controllers.stop_reason:
            self._stop(self._controllers.stop_reason)
        if passed_on is not None:
            for recorder in self._amending:
                passed_on = recorder.amend(passed_on)
            self._note(passed_on)
            for target, reason in self.check_budget.spent() if self.check_budget else ():
                self._scheduler.leave_out(target, reason)
            self._scheduler.handle(passed_on, self._now)

    def _stop(self, reason: str) -> bool:
        if self._stop_deadline is not None:
            return False
        self._stop_deadline = self._now + _STOP_SECONDS
        _log.info("stopping: %s", reason)
        self._activities.look(self._scheduler.workers, time.time())
        self._scheduler.stop(reason)
        return True

    def _join(self, devices: list[Device]) -> None:
        wanted = self._job.devices
        for device in devices:
            if device.hardware in self._present and (wanted is None or device.id in wanted):
                self._devices[device.id] = device
                self._scheduler.add_device(device, device.id in self._state.inspected)
        self._launches.slots = sum(device.workers for device in self._devices.values())
        self._sink.used(self._devices.values())

    def _lose(self, node: NodeDown) -> None:
        if self._remove(node.name):
            message = f"node {node.name} was lost ({node.reason}); its unfinished work was moved"
            self._buffer.tell(Incident(IncidentKind.NODE_LOST, message, log=node.log))

    def _remove(self, node: str) -> list[Device]:
        """Returns the node's devices that this job had."""
        self._carry_out()  # what was decided for this node goes nowhere, not to its next agent
        lost = [device for device in self._devices.values() if device.node == node]
        for worker in [w for w, device in self._workers.items() if device.node == node]:
            self._worker_ended(worker)
        for device in lost:
            del self._devices[device.id]
            self._held.discard(device.id)
            self.device_time.device(device.id, None, self._now)
        self._scheduler.remove_node(node)
        self._controllers.lose(node)
        self.compiling.lose(node)
        return lost

    def _note(self, event: m.Event) -> None:
        if isinstance(event, m.Finished):
            return
        log_event(event)
        if isinstance(event, m.Ready):
            self.device_time.worker_ready(event.worker, event.collection_seconds, self._now)
            if self._fingerprinter and (device := self._workers.get(event.worker)):
                self._fingerprinter.add(self._launches.of_worker[event.worker], device, event)
        elif isinstance(event, m.Exited) and event.worker in self._workers:
            self._worker_ended(event.worker)
        elif isinstance(event, m.Leased) and event.device in self._state.leased:
            self._held.add(event.device)
            self._state.gpu_seconds.leased(event.device, self._now)
            self.device_time.device(event.device, "idle", self._now)
        elif isinstance(event, m.Inspected):
            if event.unchecked and event.device not in self._state.inspected:
                message = (
                    f"on {event.device} it was not possible to check {'; '.join(event.unchecked)}"
                )
                self._buffer.tell(Incident(IncidentKind.NOTE, message, device=event.device))
            self._state.inspected.add(event.device)

    def _take(self, event: m.Recorded) -> None:
        if device := self._workers.get(event.worker):
            launch = self._launches.of_worker[event.worker]
            for record in event.records:
                for recorder in self.recorders:
                    recorder.take(launch, device, record)
        else:
            self.compiling.hear(event)

    def _worker_ended(self, worker: int) -> None:
        del self._workers[worker]
        self._launches.ended(worker)
        self.device_time.worker_ended(worker, self._now)

    def _carry_out(self) -> None:
        settled = []
        outputs = self._scheduler.advance(self._now)
        log_outputs(outputs)
        for output in outputs:
            if isinstance(output, state.Settled):
                settled.append(output)
            elif isinstance(output, Incident):
                self._buffer.tell(output)
            elif isinstance(output, state.Refused):
                self._refusals.append(output)
            else:
                self._command(output)
        for acquire in self.compiling.advance(self._now):
            self._acquire(acquire)
        for send, commands in self._outbox.items():  # first, so that no device waits for the store
            send(commands)
        self._outbox.clear()
        for one in settled:
            self._policy.settle(one)

    def _command(self, output: state.Begin | m.Command) -> None:
        if isinstance(output, state.Begin):
            device = self._workers[output.worker] = self._devices[output.devices[0]]
            share = len(output.devices) if output.alone else 1 / device.workers
            self.device_time.worker_began(output.worker, share, output.is_retry, self._now)
            start = self._launches.start(output, device)
            for recorder in self.recorders:
                recorder.begin(start)
            given = [i for one in self.recorders for i in one.instructions(start.launch, device)]
            start = self._controllers.begin(start, device, output.is_retry)
            self._send(device, start._replace(instructions=tuple(given)))
        elif isinstance(output, m.Release):
            self.compiling.give_up(output.device)
            self._release(self._devices[output.device])
        elif isinstance(output, m.Acquire):
            if not self.compiling.puts_off(self._devices[output.device], output, self._now):
                self._acquire(output)
        elif isinstance(output, m.Inspect):
            device = self._devices[output.device]
            self._send(device, self._launches.inspection(device))
        elif not isinstance(output, m.Forget | m.Compile) and output.worker in self._workers:
            self._send(self._workers[output.worker], output)

    def _send(self, device: Device, command: m.Command) -> None:
        self._outbox[self._state.registry.nodes[device.node].send].append(command)

    def _acquire(self, acquire: m.Acquire) -> None:
        self._state.leased.add(acquire.device)
        self.device_time.device(acquire.device, "queue", self._now)
        self._send(self._devices[acquire.device], acquire)

    def _release(self, device: Device) -> None:
        self._state.leased.discard(device.id)
        self._state.gpu_seconds.released(device.id, self._now)
        self._held.discard(device.id)
        self.device_time.device(device.id, None, self._now)
        self._send(device, m.Release(device.id))

    def _tick(self) -> None:
        usable = {
            name: d for name, d in self._devices.items() if name not in self._state.quarantined
        }
        present = {device.hardware for device in usable.values()}
        served = {usable[device].hardware for device in self._held & usable.keys()}
        waiting = self.compiling.waiting()
        served |= waiting.keys()
        for hardware in self._present:
            busy = self._scheduler.has_work(hardware)
            if hardware in present:
                self._present[hardware] = self._now
            if hardware in served or hardware not in present or not busy:
                self._served[hardware] = self._now
            queued = self._now - self._served[hardware]
            if not busy:
                continue
            if hardware not in present and self._now < self._present[hardware] + self._request.wait:
                waiting[hardware] = "waiting for a node to join"
            elif queued > self._request.max_queue:
                reason = f"other work kept every {hardware} for {queued:.0f} s (--max-queue)"
                self._scheduler.drop_all(hardware, reason)
            elif not self._state.is_returning(hardware):
                self._scheduler.drop_unrunnable(hardware)
            if queued > _QUEUED_AFTER:
                waiting[hardware] = "waiting for a device that other work holds"
        if self._autoscaling:
            # While a lease is on its way, a request would only compete with it.
            settled = {usable[device].hardware for device in self._held & usable.keys()}
            self._scale(self._autoscaling, settled | (waiting.keys() - served))
        if self._stop_deadline is None:
            self._activities.look(self._scheduler.workers, time.time())
        self._controllers.flush()
        self._flush(waiting)

    def _scale(self, scaling: Autoscaling, may_grow: Collection[str]) -> None:
        registry, cluster = self._state.registry, self._state.cluster
        busy = [hardware for hardware in self._present if self._scheduler.has_work(hardware)]
        requests = defaultdict[str, list[int]](list)
        for hardware in busy:
            if hardware in may_grow and (name := scaling.accelerators.get(hardware)):
                requests[name] += self._scheduler.demand(hardware, scaling.expected)
        cluster.demand(requests)
        if again := scaling.to_return_to(busy):
            cluster.return_to(again)
        nodes = {device.node: registry.kinds[device.node] for device in registry}
        occupied = {device.node for device in (self._workers | self._controllers.running).values()}
        for node in scaling.to_leave(nodes, occupied, busy, self._now):
            _log.info("leaving the idle node %s to the autoscaler", node)
            self._remove(node)
            self._state.leave(node)

    def _flush(self, waiting: Mapping[str, str] = {}) -> None:
        buffer = self._buffer
        buffer.flush()
        planned = dict.fromkeys(self._present, 0)
        for target, number in buffer.planned.items():
            planned[target.hardware] = planned.get(target.hardware, 0) + number
        self._progress.update(planned, buffer.counts, buffer.failing, waiting)
        buffer.failing = []

    def _report_refusals(self) -> None:
        for target, message in self._refusals:
            text = f"pytest refused to run {target}:\n{message}"
            if not self._buffer.executed and self._job.root is None:
                raise UsageError(text)
            self._buffer.tell(
                Incident.on(target, IncidentKind.CANNOT_START, text, Verdict.INCOMPLETE)
            )
