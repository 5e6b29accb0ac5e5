"""Events in, commands and outcomes out. Each planned test ends with exactly one outcome."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from gpumatrix.model import Attempt, Device, Incident, IncidentKind, Outcome, Target
from gpumatrix.model import messages as m
from gpumatrix.model.failure import FailureKind
from gpumatrix.model.results import Discount
from gpumatrix.scheduler import retries
from gpumatrix.scheduler.demand import requests_for
from gpumatrix.scheduler.devices import DeviceTable
from gpumatrix.scheduler.diagnosis import is_bad
from gpumatrix.scheduler.placement import place
from gpumatrix.scheduler.sequences import Sequences
from gpumatrix.scheduler.startup_failures import StartupFailures, attempt_of, incidents_of
from gpumatrix.scheduler.state import (
    DeviceState,
    Form,
    HardwareGroup,
    Limits,
    Output,
    Policy,
    Rerun,
    ScheduledTest,
    Settled,
    TargetQueue,
    Worker,
    width_of,
)
from gpumatrix.scheduler.unrunnable import UnrunnableWork
from gpumatrix.scheduler.workers import WorkerTable

# A test that took this much longer than thought has its batch taken back, for idle devices.
_OVERRUN_SECONDS = 2.0
_DISCOUNT_OF = {m.End.KILLED: Discount.KILLED, m.End.LOST: Discount.NODE_LOST}

_DeviceEvent = m.Leased | m.Contested | m.Inspected


class Scheduler:
    """Tell it what happened, then call ``advance`` and carry out what that returns."""

    def __init__(self, limits: Limits, policy: Policy, ids: Iterator[int] | None = None) -> None:
        ids = ids or itertools.count(1)
        self._policy = policy
        self._outputs: list[Output] = []
        self._emit = self._outputs.append
        self._groups: dict[str, HardwareGroup] = {}
        self._changed: dict[str, HardwareGroup] = {}
        self._devices = DeviceTable(limits, self._emit, ids)
        self._workers = WorkerTable(limits, self._emit, ids)
        self._startups = StartupFailures(self._emit)
        self._retries = retries.RetryTracker(
            limits, policy, self._emit, self._request, self._suspect
        )
        self._unrunnable = UnrunnableWork(self._emit, self._retries, self._startups)
        self._suspects: deque[tuple[str, str]] = deque()
        self._stopped = False
        self._now = 0.0
        self.quarantined: set[str] = set()

    @property
    def done(self) -> bool:
        if self._workers.by_id or self._changed or any(k.has_work for k in self._groups.values()):
            return False
        return self._stopped or not any(d.inspecting for _, d in self._devices.by_id.values())

    @property
    def workers(self) -> Iterable[Worker]:
        """Those that have not exited. A caller only reads them."""
        return self._workers.by_id.values()

    def has_work(self, hardware: str) -> bool:
        """Whether anything waits for a device of this kind."""
        return self._groups[hardware].has_work

    def demand(self, hardware: str, expected: Mapping[Target, float]) -> list[int]:
        """The further devices that would pay, as ``demand.requests_for`` gives them."""
        return requests_for(self._groups[hardware], expected)

    def add_target(
        self,
        target: Target,
        exclusive: bool = False,
        opening: int = 1 << 30,
        form: Form | None = None,
    ) -> None:
        """At most ``opening`` workers start before the target's tests are known."""
        group = self._groups.setdefault(target.hardware, HardwareGroup(target.hardware))
        group.queues.append(TargetQueue(target, exclusive, 1 if form else opening, form=form))
        self._changed[group.name] = group

    def add_device(self, device: Device, inspected: bool = False) -> None:
        """``inspected`` says that an earlier job has checked its health."""
        group = self._groups.get(device.hardware)
        if group and device.id not in self.quarantined:
            self._devices.add(group, DeviceState(device, inspected))
            self._changed[group.name] = group

    def remove_node(self, node: str) -> None:
        workers = [w for w in self._workers.by_id.values() if w.devices[0].node == node]
        for group, device in list(self._devices.by_id.values()):
            if device.node == node:
                self._remove_device(group, device)
        for worker in workers:
            running = worker.batch[0].planned.id if worker.batch else None
            stage = m.Stage.TEST if running else m.Stage.WAIT
            message = f"crashed: its node {node} was lost while it ran"
            self._on_exit(worker, m.Exited(worker.id, m.End.LOST, stage, running, message))

    def drop_unrunnable(self, hardware: str) -> None:
        """No more devices of this kind are to be waited for."""
        group = self._changed[hardware] = self._groups[hardware]
        for queue in group.queues:
            stuck = [rerun for rerun in group.reruns if rerun.case.queue is queue]
            if queue.has_work or stuck:
                self._unrunnable.drop(group, queue, stuck)

    def drop_all(self, hardware: str, reason: str) -> None:
        """Give up on what waits for this kind of hardware."""
        group = self._changed[hardware] = self._groups[hardware]
        while group.reruns:
            self._retries.answer(group.reruns.popleft(), None)
        for queue in group.queues:
            self._unrunnable.give_up(queue, reason, IncidentKind.MISSING_HARDWARE)

    def leave_out(self, target: Target, reason: str) -> None:
        """Skip the target's tests that no worker has been given."""
        group = self._groups[target.hardware]
        backlogs = (b for q in group.queues if q.target == target for b in q.backlogs.values())
        for case in [case for backlog in backlogs for case in backlog.drain()]:
            self._changed[group.name] = group
            self._emit(Settled(target, case.planned, Outcome.SKIPPED, case.attempts, reason))

    def stop(self, reason: str) -> None:
        """Settle everything now, and end the workers."""
        if self._stopped:
            return
        self._stopped = True
        self._retries.stop()
        for worker in self._workers.by_id.values():
            if worker.rerun is None:
                worker.queue.put_back(worker.batch)
            worker.batch.clear()
            self._workers.kill(worker)
        for group in self._groups.values():
            self._changed[group.name] = group
            group.reruns.clear()
            for queue in group.queues:
                self._unrunnable.give_up(queue, reason, IncidentKind.STOPPED)

    def handle(self, event: m.Event, now: float) -> None:
        self._now = now
        if isinstance(event, _DeviceEvent):
            if event.device in self._devices.by_id:
                self._on_device_event(*self._devices.by_id[event.device], event)
        elif worker := self._workers.by_id.get(event.worker):
            if isinstance(event, m.Exited):
                self._on_exit(worker, event)
            elif not self._stopped and not isinstance(event, (m.Recorded, m.Told)):
                self._on_worker_event(worker, event)
        self._quarantine_suspects()

    def advance(self, now: float) -> list[Output]:
        self._now = now
        while self._changed:
            self._update(self._changed.pop(next(iter(self._changed))))
            self._quarantine_suspects()
        outputs = self._outputs.copy()
        self._outputs.clear()
        return outputs

    def _on_device_event(
        self, group: HardwareGroup, device: DeviceState, event: _DeviceEvent
    ) -> None:
        self._changed[group.name] = group
        if isinstance(event, m.Leased):
            self._devices.leased(group, device, event.ticket)
        elif isinstance(event, m.Contested):
            self._devices.contested(group, device, event.claim)
            if device.claim is m.Claim.HIGHER:
                for worker in device.workers.values():
                    self._workers.recall(worker)
        else:
            device.inspecting = False
            if event.problem:
                self._suspect(device.id, event.problem)

    def _on_worker_event(
        self, worker: Worker, event: m.Finished | m.BatchWanted | m.Ready | m.Collected | m.Returned
    ) -> None:
        group = self._groups[worker.queue.target.hardware]
        if isinstance(event, m.Finished):
            self._on_attempt(worker, event.attempt(worker.devices[0].id, worker.facts))
        elif isinstance(event, m.Collected):
            self._plan(group, worker, event)
        elif isinstance(event, m.Returned):
            self._workers.returned(worker, event.number)
            self._changed[group.name] = group
        else:
            if isinstance(event, m.Ready):
                worker.facts = event.facts
            self._workers.serve(group, worker)
            if worker.leaving:
                self._changed[group.name] = group

    def _plan(self, group: HardwareGroup, worker: Worker, collected: m.Collected) -> None:
        queue = worker.queue
        if queue.planned or worker.leaving:
            return
        queue.planned = True
        self._changed[group.name] = group
        self._workers.retry_early |= bool(collected.maxfail)
        tests, durations, rank, ordered = self._policy.select(queue.target, collected, worker.facts)
        queue.sequences = Sequences(ordered)
        for file in collected.files:
            attempt = file.attempt(worker.devices[0].id, worker.facts)
            self._emit(
                Settled(queue.target, m.Planned(file.test), file.outcome, (attempt,), file.message)
            )
        by_width: dict[int, list[ScheduledTest]] = {}
        lone_groups = {test.group for test in tests if test.exclusive} - {None}
        for test in tests:
            alone = queue.exclusive or test.exclusive or test.gpus > 1 or test.group in lone_groups
            case = ScheduledTest(queue, test, durations.get(test.id), alone)
            by_width.setdefault(width_of(case), []).append(case)
        for width, cases in by_width.items():
            queue.backlog(width).fill(
                cases, max(1, len(group.devices) if width else group.slots), rank
            )

    def _on_attempt(
        self, worker: Worker, attempt: Attempt, discount: Discount | None = None
    ) -> None:
        case, queue, rerun = worker.batch.popleft(), worker.queue, worker.rerun
        if not worker.ran and not discount:
            self._startups.succeeded(worker)
        if is_bad(attempt):
            worker.went_wrong = True
            discount = self._discount(worker, attempt) or discount
            self._changed[queue.target.hardware] = self._groups[queue.target.hardware]
            if case.replay or not discount:
                queue.sequences.note(case.planned, attempt.outcome)
        if rerun is not None:
            if case is rerun.case:
                self._end_rerun(worker, rerun, attempt, discount)
        elif case.replay:
            pass
        elif discount and self._retries.discount(case, attempt, discount):
            queue.put_back([case])
        else:
            self._retries.first_attempt(case, attempt, worker.ran, worker.seconds)
            queue.backlog(worker.width).observe(attempt.duration)
            if attempt.duration > (case.estimate or 0) + _OVERRUN_SECONDS:
                self._workers.recall(worker)
        worker.ran.append(case.planned)
        worker.seconds += attempt.duration

    def _discount(self, worker: Worker, attempt: Attempt) -> Discount | None:
        if any(device.id in self.quarantined for device in worker.devices):
            return Discount.BAD_CARD
        shared = not worker.alone and worker.devices[0].slots > 1
        failure = attempt.failure if shared else None
        out_of_memory = failure and failure.kind is FailureKind.OUT_OF_MEMORY
        return Discount.SHARED_DEVICE if out_of_memory else None

    def _end_rerun(
        self, worker: Worker, rerun: Rerun, attempt: Attempt, discount: Discount | None
    ) -> None:
        worker.answered = True
        self._changed[worker.queue.target.hardware] = self._groups[worker.queue.target.hardware]
        if (
            discount
            and not rerun.cancelled
            and self._retries.discount(rerun.case, attempt, discount)
        ):
            self._request(rerun)
        else:
            self._retries.answer(rerun, attempt)

    def _on_exit(self, worker: Worker, exited: m.Exited) -> None:
        group = self._groups[worker.queue.target.hardware]
        self._changed[group.name] = group
        self._workers.remove(group, worker)
        self._outputs += incidents_of(worker, exited)
        for device in worker.devices:
            if device.held:
                group.vacant[device.id] = device
        if self._stopped:
            return
        blameless = exited.end in (m.End.STOPPED, m.End.CLEAN)
        if exited.stage is m.Stage.TEST and worker.batch and not blameless:
            outcome = Outcome.TIMEOUT if exited.end is m.End.TIMEOUT else Outcome.CRASHED
            self._on_attempt(
                worker, attempt_of(worker, exited, outcome), _DISCOUNT_OF.get(exited.end)
            )
        elif not (
            blameless or worker.ran or exited.end is m.End.LOST or exited.stage is m.Stage.EXIT
        ):
            self._startups.failed(group, worker, exited)
        if worker.rerun is None:
            worker.queue.put_back(worker.batch)
        else:
            self._after_rerun(worker, worker.rerun, exited)
        if worker.went_wrong and worker.rerun is None:
            for device in worker.devices:
                self._devices.inspect(device)

    def _after_rerun(self, worker: Worker, rerun: Rerun, exited: m.Exited) -> None:
        if rerun.whole_collection:
            self._retries.search.seconds_left -= self._now - worker.began
        if worker.answered:
            return
        if worker.ran and exited.end not in (m.End.KILLED, m.End.LOST, m.End.STOPPED):
            self._retries.answer(rerun, None)  # a test before it ended the process
        else:
            self._request(rerun)

    def _request(self, rerun: Rerun) -> None:
        group = self._changed[rerun.case.queue.target.hardware] = self._groups[
            rerun.case.queue.target.hardware
        ]
        # A diagnosis that is under way goes first: it may show a bad card.
        under_way = rerun.on is not None
        group.reruns.insert(0 if under_way else len(group.reruns), rerun)

    def _suspect(self, device: str, problem: str) -> None:
        self._suspects.append((device, problem))

    def _quarantine_suspects(self) -> None:
        while self._suspects:
            name, problem = self._suspects.popleft()
            if name not in self.quarantined and not self._stopped:
                self._quarantine(name, problem)

    def _quarantine(self, name: str, problem: str) -> None:
        self.quarantined.add(name)
        hardware = None
        if name in self._devices.by_id:
            group, device = self._devices.by_id[name]
            hardware = group.name
            for worker in device.workers.values():
                self._workers.kill(worker)
            self._remove_device(group, device)  # still leased, so that no other run gets it
        self._retries.discount_device(name)
        self._changed |= self._groups
        message = f"bad card {name} is quarantined for this run: {problem}"
        self._emit(Incident(IncidentKind.BAD_CARD, message, hardware=hardware, device=name))

    def _remove_device(self, group: HardwareGroup, device: DeviceState) -> None:
        self._devices.remove(group, device)
        self._changed[group.name] = group

    def _update(self, group: HardwareGroup) -> None:
        self._unrunnable.drop_dead_reruns(group)
        for queue in group.queues:
            self._workers.serve_waiting(group, queue)
            if (
                queue.planned
                and not queue.has_work
                and not queue.stealable
                and queue.starting.total()
            ):
                for worker in [
                    w for w in queue.workers.values() if not w.has_had_batch and w.facts is None
                ]:
                    self._workers.kill(worker)  # it would start up only to find nothing left
        if group.has_work:
            self._fill(group)
        self._devices.update_leases(group)

    def _fill(self, group: HardwareGroup) -> None:
        """Round by round, so that workers spread over the devices."""
        devices = list(group.vacant.values())
        while devices and (group.reruns or any(queue.needs_any for queue in group.queues)):
            filling = []
            for device in devices:
                if not device.has_room:
                    del group.vacant[device.id]
                elif placement := place(group, device):
                    self._workers.begin(group, placement, self._now)
                    filling.append(device)
            devices = filling
