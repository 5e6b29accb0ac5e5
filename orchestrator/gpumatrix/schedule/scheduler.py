"""Events in, commands and outcomes out. Each planned test ends with exactly one outcome."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterator

from gpumatrix import messages as m
from gpumatrix.records import Attempt, Incident, IncidentKind, Outcome, Verdict
from gpumatrix.schedule import docket
from gpumatrix.schedule.crew import Crew
from gpumatrix.schedule.fleet import Fleet
from gpumatrix.schedule.inquiry import is_bad
from gpumatrix.schedule.placement import place, widest
from gpumatrix.schedule.starts import Starts, attempt_of, incidents_of
from gpumatrix.schedule.state import (
    Case,
    Device,
    Kind,
    Lane,
    LaneKey,
    Limits,
    Output,
    Policy,
    Settled,
    Trial,
    Worker,
    width_of,
)
from gpumatrix.verdict.causes import is_out_of_memory

# A test that took this much longer than thought has its batch taken back, for idle devices.
_OVERRUN_SECONDS = 2.0
_EXCUSE_OF = {m.End.KILLED: docket.KILLED, m.End.LOST: docket.NODE_LOST}


class Scheduler:
    """Tell it what happened, then call ``advance`` and carry out what that returns."""

    def __init__(self, limits: Limits, policy: Policy, ids: Iterator[int] | None = None) -> None:
        ids = ids or itertools.count(1)
        self._policy = policy
        self._outputs: list[Output] = []
        self._emit = self._outputs.append
        self._kinds: dict[str, Kind] = {}
        self._changed: dict[str, Kind] = {}
        self._fleet = Fleet(limits, self._emit, ids)
        self._crew = Crew(limits, self._emit, ids)
        self._starts = Starts(self._emit)
        self._docket = docket.Docket(limits, policy, self._emit, self._request, self._accuse)
        self._accused: deque[tuple[str, str]] = deque()
        self._stopped = False
        self._now = 0.0
        self.quarantined: set[str] = set()

    @property
    def done(self) -> bool:
        if self._crew.workers or self._changed or any(k.has_work for k in self._kinds.values()):
            return False
        return self._stopped or not any(d.inspecting for _, d in self._fleet.devices.values())

    def has_work(self, hardware: str) -> bool:
        """Whether anything waits for a device of this kind."""
        return self._kinds[hardware].has_work

    def add_lane(self, key: LaneKey, exclusive: bool = False, opening: int = 1 << 30) -> None:
        kind = self._kinds.setdefault(key.hardware, Kind(key.hardware))
        kind.lanes.append(Lane(key, exclusive, opening))
        self._changed[kind.name] = kind

    def add_device(self, hardware: str, device: Device) -> None:
        if hardware in self._kinds and device.id not in self.quarantined:
            self._fleet.add(self._kinds[hardware], device)
            self._changed[hardware] = self._kinds[hardware]

    def remove_node(self, node: str) -> None:
        workers = [w for w in self._crew.workers.values() if w.devices[0].node == node]
        for kind, device in list(self._fleet.devices.values()):
            if device.node == node:
                self._remove_device(kind, device)
        for worker in workers:
            running = worker.batch[0].planned.id if worker.batch else None
            stage = m.Stage.TEST if running else m.Stage.WAIT
            message = f"crashed: its node {node} was lost while it ran"
            self._on_exit(worker, m.Exited(worker.id, m.End.LOST, stage, running, message))

    def drop_unrunnable(self, hardware: str) -> None:
        """No more devices of this kind are to be waited for."""
        kind = self._changed[hardware] = self._kinds[hardware]
        for lane in kind.lanes:
            stuck = [trial for trial in kind.trials if trial.case.lane is lane]
            if lane.has_work or stuck:
                self._drop(kind, lane, stuck)

    def drop_all(self, hardware: str, reason: str) -> None:
        """Give up on what waits for this kind of hardware."""
        kind = self._changed[hardware] = self._kinds[hardware]
        while kind.trials:
            self._docket.answer(kind.trials.popleft(), None)
        for lane in kind.lanes:
            self._give_up(lane, reason, IncidentKind.MISSING_HARDWARE)

    def stop(self, reason: str) -> None:
        """Settle everything now, and end the workers."""
        if self._stopped:
            return
        self._stopped = True
        self._docket.stop()
        for worker in self._crew.workers.values():
            if worker.trial is None:
                worker.lane.put_back(worker.batch)
            worker.batch.clear()
            self._crew.kill(worker)
        for kind in self._kinds.values():
            self._changed[kind.name] = kind
            kind.trials.clear()
            for lane in kind.lanes:
                self._give_up(lane, reason, IncidentKind.STOPPED)

    def handle(self, event: m.Event, now: float) -> None:
        self._now = now
        if isinstance(event, m.Leased | m.Contested | m.Inspected):
            if event.device in self._fleet.devices:
                self._on_device_event(*self._fleet.devices[event.device], event)
        elif worker := self._crew.workers.get(event.worker):
            if isinstance(event, m.Exited):
                self._on_exit(worker, event)
            elif not self._stopped:
                self._on_worker_event(worker, event)
        self._act_on_accusations()

    def advance(self, now: float) -> list[Output]:
        self._now = now
        while self._changed:
            self._tend(self._changed.pop(next(iter(self._changed))))
            self._act_on_accusations()
        outputs = self._outputs.copy()
        self._outputs.clear()
        return outputs

    def _on_device_event(
        self, kind: Kind, device: Device, event: m.Leased | m.Contested | m.Inspected
    ) -> None:
        self._changed[kind.name] = kind
        if isinstance(event, m.Leased):
            self._fleet.leased(kind, device, event.ticket)
        elif isinstance(event, m.Contested):
            self._fleet.contested(kind, device, event.claim)
            if device.claim is m.Claim.HIGHER:
                for worker in device.workers.values():
                    self._crew.recall(worker)
        else:
            device.inspecting = False
            if event.problem:
                self._accuse(device.id, event.problem)

    def _on_worker_event(
        self, worker: Worker, event: m.Finished | m.Hungry | m.Ready | m.Collected | m.Returned
    ) -> None:
        kind = self._kinds[worker.lane.key.hardware]
        if isinstance(event, m.Finished):
            self._on_attempt(worker, event.attempt(worker.devices[0].id, worker.facts))
        elif isinstance(event, m.Collected):
            self._plan(kind, worker, event)
        elif isinstance(event, m.Returned):
            self._crew.returned(worker, event.number)
            self._changed[kind.name] = kind
        else:
            if isinstance(event, m.Ready):
                worker.facts = event.facts
            self._crew.serve(kind, worker)
            if worker.leaving:
                self._changed[kind.name] = kind

    def _plan(self, kind: Kind, worker: Worker, collected: m.Collected) -> None:
        lane = worker.lane
        if lane.planned or worker.leaving:
            return
        lane.planned = True
        self._changed[kind.name] = kind
        self._crew.retry_early |= bool(collected.maxfail)
        tests, durations, rank = self._policy.select(lane.key, collected, worker.facts)
        for file in collected.files:
            attempt = file.attempt(worker.devices[0].id, worker.facts)
            self._emit(
                Settled(lane.key, m.Planned(file.test), file.outcome, (attempt,), file.message)
            )
        by_width: dict[int, list[Case]] = {}
        lone_groups = {test.group for test in tests if test.exclusive} - {None}
        for test in tests:
            alone = lane.exclusive or test.exclusive or test.gpus > 1 or test.group in lone_groups
            case = Case(lane, test, durations.get(test.id), alone)
            by_width.setdefault(width_of(case), []).append(case)
        for width, cases in by_width.items():
            lane.backlog(width).fill(
                cases, max(1, len(kind.devices) if width else kind.slots), rank
            )

    def _on_attempt(self, worker: Worker, attempt: Attempt, excuse: str | None = None) -> None:
        case, lane, trial = worker.batch.popleft(), worker.lane, worker.trial
        if not worker.ran and not excuse:
            self._starts.succeeded(worker)
        if is_bad(attempt):
            worker.went_wrong = True
            excuse = self._excuse(worker, attempt) or excuse
            self._changed[lane.key.hardware] = self._kinds[lane.key.hardware]
        if trial is not None:
            if case is trial.case:
                self._end_trial(worker, trial, attempt, excuse)
        elif excuse and self._docket.excuse(case, attempt, excuse):
            lane.put_back([case])
        else:
            self._docket.first_attempt(case, attempt, worker.ran, worker.seconds)
            lane.backlog(worker.width).observe(attempt.duration)
            if attempt.duration > (case.estimate or 0) + _OVERRUN_SECONDS:
                self._crew.recall(worker)
        worker.ran.append(case.planned)
        worker.seconds += attempt.duration

    def _excuse(self, worker: Worker, attempt: Attempt) -> str | None:
        if any(device.id in self.quarantined for device in worker.devices):
            return docket.BAD_CARD
        shared = not worker.alone and worker.devices[0].slots > 1
        return docket.SHARED_DEVICE if shared and is_out_of_memory(attempt.message) else None

    def _end_trial(
        self, worker: Worker, trial: Trial, attempt: Attempt, excuse: str | None
    ) -> None:
        worker.answered = True
        self._changed[worker.lane.key.hardware] = self._kinds[worker.lane.key.hardware]
        if excuse and not trial.cancelled and self._docket.excuse(trial.case, attempt, excuse):
            self._request(trial)
        else:
            self._docket.answer(trial, attempt)

    def _on_exit(self, worker: Worker, exited: m.Exited) -> None:
        kind = self._kinds[worker.lane.key.hardware]
        self._changed[kind.name] = kind
        self._crew.remove(kind, worker)
        self._outputs += incidents_of(worker, exited)
        for device in worker.devices:
            if device.held:
                kind.vacant[device.id] = device
        if self._stopped:
            return
        blameless = exited.end in (m.End.STOPPED, m.End.CLEAN)
        if exited.stage is m.Stage.TEST and worker.batch and not blameless:
            outcome = Outcome.TIMEOUT if exited.end is m.End.TIMEOUT else Outcome.CRASHED
            self._on_attempt(
                worker, attempt_of(worker, exited, outcome), _EXCUSE_OF.get(exited.end)
            )
        elif not (
            blameless or worker.ran or exited.end is m.End.LOST or exited.stage is m.Stage.EXIT
        ):
            self._starts.failed(kind, worker, exited)
        if worker.trial is None:
            worker.lane.put_back(worker.batch)
        else:
            self._after_trial(worker, worker.trial, exited)
        if worker.went_wrong and worker.trial is None:
            for device in worker.devices:
                self._fleet.inspect(device)

    def _after_trial(self, worker: Worker, trial: Trial, exited: m.Exited) -> None:
        if trial.whole_collection:
            self._docket.hunts.seconds_left -= self._now - worker.began
        if worker.answered:
            return
        if worker.ran and exited.end not in (m.End.KILLED, m.End.LOST, m.End.STOPPED):
            self._docket.answer(trial, None)  # a test before it ended the process
        else:
            self._request(trial)

    def _request(self, trial: Trial) -> None:
        kind = self._changed[trial.case.lane.key.hardware] = self._kinds[
            trial.case.lane.key.hardware
        ]
        # An inquiry that is under way goes first: it may show a bad card.
        under_way = trial.on is not None
        kind.trials.insert(0 if under_way else len(kind.trials), trial)

    def _accuse(self, device: str, problem: str) -> None:
        self._accused.append((device, problem))

    def _act_on_accusations(self) -> None:
        while self._accused:
            name, problem = self._accused.popleft()
            if name not in self.quarantined and not self._stopped:
                self._quarantine(name, problem)

    def _quarantine(self, name: str, problem: str) -> None:
        self.quarantined.add(name)
        hardware = None
        if name in self._fleet.devices:
            kind, device = self._fleet.devices[name]
            hardware = kind.name
            for worker in device.workers.values():
                self._crew.kill(worker)
            self._remove_device(kind, device)  # still leased, so that no other run gets it
        self._docket.pardon(name)
        self._changed |= self._kinds
        message = f"bad card {name} is quarantined for this run: {problem}"
        self._emit(Incident(IncidentKind.BAD_CARD, message, hardware=hardware, device=name))

    def _remove_device(self, kind: Kind, device: Device) -> None:
        self._fleet.remove(kind, device)
        self._changed[kind.name] = kind

    def _tend(self, kind: Kind) -> None:
        self._clear_dead_trials(kind)
        for lane in kind.lanes:
            self._crew.serve_waiting(kind, lane)
            if lane.planned and not lane.has_work and not lane.stealable and lane.unfed.total():
                for worker in [w for w in lane.workers.values() if not w.fed and w.facts is None]:
                    self._crew.kill(worker)  # it would start up only to find nothing left
        if kind.has_work:
            self._fill(kind)
        self._fleet.tend(kind)

    def _fill(self, kind: Kind) -> None:
        """Round by round, so that workers spread over the devices."""
        devices = list(kind.vacant.values())
        while devices and (kind.trials or any(lane.needs_any for lane in kind.lanes)):
            filling = []
            for device in devices:
                if not device.has_room:
                    del kind.vacant[device.id]
                elif placement := place(kind, device):
                    self._crew.begin(kind, placement, self._now)
                    filling.append(device)
            devices = filling

    def _clear_dead_trials(self, kind: Kind) -> None:
        def is_dead(trial: Trial) -> bool:
            gone = trial.on not in kind.devices or trial.on in trial.case.lane.barred
            hopeless = trial.before and self._docket.hunts.seconds_left <= 0
            return trial.cancelled or bool(hopeless) or (trial.on is not None and gone)

        for trial in [trial for trial in kind.trials if is_dead(trial)]:
            kind.trials.remove(trial)
            self._docket.answer(trial, None)

    def _drop(self, kind: Kind, lane: Lane, trials: list[Trial]) -> None:
        for trial in trials:
            if trial.case.planned.gpus > widest(kind, lane, trial.on):
                kind.trials.remove(trial)
                self._docket.answer(trial, None)
        if most := widest(kind, lane):
            for width in [width for width in lane.backlogs if width > most]:
                reason = f"needs {width} {kind.name} on one node; the pool has at most {most}"
                for case in lane.backlog(width).drain():
                    self._docket.give_up(case, reason)
        elif lane.workers or not lane.has_work:
            pass  # what they were given comes back first
        elif kind.devices:
            self._give_up(lane, self._starts.abandon(lane), None)
        else:
            reason = f"the pool has no usable {kind.name}"
            self._give_up(lane, reason, IncidentKind.MISSING_HARDWARE)

    def _give_up(self, lane: Lane, reason: str, kind: IncidentKind | None) -> None:
        for backlog in lane.backlogs.values():
            for case in backlog.drain():
                self._docket.give_up(case, reason)
        if not lane.planned and kind is not None:
            suite, hardware = lane.key
            message = f"suite {suite} was not collected on {hardware}: {reason}"
            self._emit(Incident(kind, message, Verdict.INCOMPLETE, hardware, suite))
        lane.planned = True
