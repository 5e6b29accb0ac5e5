"""The loop of one job: the pool's news into the scheduler, and its decisions out again."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from gpumatrix import messages as m
from gpumatrix.engine.launches import Launches
from gpumatrix.engine.ledger import Ledger
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.roster import Member
from gpumatrix.engine.sinks import Sink
from gpumatrix.engine.site import Site
from gpumatrix.engine.timesheet import Timesheet
from gpumatrix.errors import UsageError
from gpumatrix.pool.news import NodeDown
from gpumatrix.records import Incident, IncidentKind, Verdict
from gpumatrix.report.progress import Progress
from gpumatrix.schedule import state
from gpumatrix.schedule.scheduler import Scheduler

_TICK = 0.2
_STOP_SECONDS = 15.0
_QUEUED_AFTER = 3.0


class Execution:
    def __init__(
        self,
        site: Site,
        request: Request,
        job: Job,
        ledger: Ledger,
        sink: Sink,
        launches: Launches,
        progress: Progress,
    ) -> None:
        self._site, self._request, self._job = site, request, job
        self._ledger, self._sink, self._launches, self._progress = ledger, sink, launches, progress
        limits = state.Limits(
            retries=request.retries if job.retries is None else job.retries,
            hunt_seconds=request.hunt_seconds,
            retry_early=bool(job.fail_fast),
            keep_leases=job.devices is not None,
        )
        self._scheduler = Scheduler(limits, ledger, site.ids)
        self._scheduler.quarantined = site.quarantined
        self.timesheet = Timesheet()
        self._members: dict[str, Member] = {}
        self._workers: dict[int, Member] = {}
        self._held: set[str] = set()
        self._outbox: dict[Callable[[list[m.Command]], None], list[m.Command]] = defaultdict(list)
        self._accelerators: Mapping[str, str | None] = {}
        # For each hardware: when it last had a device in the pool, and when we last held one.
        self._present: dict[str, float] = {}
        self._served: dict[str, float] = {}
        self._now = time.monotonic()
        self._stop_deadline: float | None = None
        self._refusals: list[state.Refused] = []

    def run(
        self,
        lanes: Sequence[tuple[state.LaneKey, bool, int]],
        accelerators: Mapping[str, str | None],
    ) -> None:
        """``lanes`` says of each whether it is exclusive, and with how many workers it opens."""
        self._accelerators = accelerators
        for lane in lanes:
            self._scheduler.add_lane(*lane)
            self._present[lane[0].hardware] = self._served[lane[0].hardware] = self._now
        self._join(list(self._site.roster))
        for device in self._site.leased - self._members.keys() - self._site.quarantined:
            self._release(self._site.roster.members[device])  # kept from an earlier job
        try:
            self._loop()
        except BaseException:
            for worker, member in self._workers.items():
                member.send([m.Kill(worker)])
            raise
        finally:
            self._site.cluster.demand(())
        self._report_refusals()
        self._flush()

    def _loop(self) -> None:
        next_tick = 0.0
        while True:
            if self._now >= next_tick:
                next_tick = self._now + _TICK
                self._tick()
            if self._site.interrupted:
                self._stop("the run was interrupted")
            self._carry_out()
            if self._ledger.stop_reason and self._stop(self._ledger.stop_reason):
                self._carry_out()
            if self._scheduler.done or self._now > (self._stop_deadline or self._now):
                return
            for news in self._site.news(_TICK):
                self._now = time.monotonic()
                if isinstance(news, list):
                    self._join(news)
                elif isinstance(news, NodeDown):
                    self._lose(news)
                else:
                    self._note(news)
                    self._scheduler.handle(news, self._now)
            self._now = time.monotonic()

    def _stop(self, reason: str) -> bool:
        if self._stop_deadline is not None:
            return False
        self._stop_deadline = self._now + _STOP_SECONDS
        self._scheduler.stop(reason)
        return True

    def _join(self, members: list[Member]) -> None:
        wanted = self._job.devices
        for member in members:
            device = member.device
            if device.hardware in self._present and (wanted is None or device.id in wanted):
                self._members[device.id] = member
                known = device.id in self._site.inspected
                slot = state.Device(device.id, device.node, member.slots, known)
                self._scheduler.add_device(device.hardware, slot)
        self._launches.slots = sum(member.slots for member in self._members.values())
        self._sink.used(member.device for member in self._members.values())

    def _lose(self, node: NodeDown) -> None:
        self._carry_out()  # what was decided for this node goes nowhere, not to its next agent
        lost = [member for member in self._members.values() if member.device.node == node.name]
        for worker in [w for w, member in self._workers.items() if member.device.node == node.name]:
            self._worker_ended(worker)
        for member in lost:
            del self._members[member.device.id]
            self._held.discard(member.device.id)
            self.timesheet.device(member.device.id, None, self._now)
        self._scheduler.remove_node(node.name)
        if lost:
            message = f"node {node.name} was lost ({node.reason}); its unfinished work was moved"
            self._ledger.tell(Incident(IncidentKind.NODE_LOST, message, log=node.log))

    def _note(self, event: m.Event) -> None:
        if isinstance(event, m.Finished):
            return
        if isinstance(event, m.Ready):
            self.timesheet.worker_ready(event.worker, event.collection_seconds, self._now)
        elif isinstance(event, m.Exited) and event.worker in self._workers:
            self._worker_ended(event.worker)
        elif isinstance(event, m.Leased) and event.device in self._site.leased:
            self._held.add(event.device)
            self.timesheet.device(event.device, "idle", self._now)
        elif isinstance(event, m.Inspected):
            self._site.inspected.add(event.device)

    def _worker_ended(self, worker: int) -> None:
        del self._workers[worker]
        self._launches.ended(worker)
        self.timesheet.worker_ended(worker, self._now)

    def _carry_out(self) -> None:
        settled = []
        for output in self._scheduler.advance(self._now):
            if isinstance(output, state.Settled):
                settled.append(output)
            elif isinstance(output, Incident):
                self._ledger.tell(output)
            elif isinstance(output, state.Refused):
                self._refusals.append(output)
            else:
                self._command(output)
        for send, commands in self._outbox.items():  # first, so that no device waits for the store
            send(commands)
        self._outbox.clear()
        for one in settled:
            self._ledger.settle(one)

    def _command(self, output: state.Begin | m.Command) -> None:
        if isinstance(output, state.Begin):
            member = self._workers[output.worker] = self._members[output.devices[0]]
            share = len(output.devices) if output.alone else 1 / member.slots
            self.timesheet.worker_began(output.worker, share, output.is_retry, self._now)
            self._outbox[member.send].append(self._launches.start(output, member))
        elif isinstance(output, m.Release):
            self._release(self._members[output.device])
        elif isinstance(output, m.Acquire):
            self._site.leased.add(output.device)
            self.timesheet.device(output.device, "queue", self._now)
            self._outbox[self._members[output.device].send].append(output)
        elif isinstance(output, m.Inspect):
            member = self._members[output.device]
            self._outbox[member.send].append(self._launches.inspection(member))
        elif not isinstance(output, m.Forget) and output.worker in self._workers:
            self._outbox[self._workers[output.worker].send].append(output)

    def _release(self, member: Member) -> None:
        device = member.device.id
        self._site.leased.discard(device)
        self._held.discard(device)
        self.timesheet.device(device, None, self._now)
        self._outbox[member.send].append(m.Release(device))

    def _tick(self) -> None:
        usable = {
            name: m for name, m in self._members.items() if name not in self._site.quarantined
        }
        present = {member.hardware.name for member in usable.values()}
        served = {usable[device].hardware.name for device in self._held & usable.keys()}
        waiting = {}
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
            elif not self._site.is_returning(hardware):
                self._scheduler.drop_unrunnable(hardware)
            if queued > _QUEUED_AFTER:
                waiting[hardware] = "waiting for a device that other work holds"
        absent = (self._accelerators.get(hardware) for hardware in waiting.keys() - present)
        self._site.cluster.demand({name for name in absent if name})
        self._flush(waiting)

    def _flush(self, waiting: Mapping[str, str] = {}) -> None:
        ledger = self._ledger
        ledger.flush()
        planned = dict.fromkeys(self._present, 0)
        for lane, number in ledger.planned.items():
            planned[lane.hardware] += number
        self._progress.update(planned, ledger.counts, ledger.failing, waiting)
        ledger.failing = []

    def _report_refusals(self) -> None:
        for (suite, hardware), message in self._refusals:
            text = f"pytest refused to run suite {suite} on {hardware}:\n{message}"
            if not self._ledger.executed and self._job.root is None:
                raise UsageError(text)
            self._ledger.tell(
                Incident(IncidentKind.CANNOT_START, text, Verdict.INCOMPLETE, hardware, suite)
            )
