"""Workers: starting them, giving them batches, and taking tests back from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gpumatrix import messages as m
from gpumatrix.schedule.placement import Placement, suits
from gpumatrix.schedule.state import SHARED, Begin, Case, Kind, Lane, Limits, Output, Worker

# With so many retries waiting, a card may be bad: better to know before it has had every test.
_MANY_TRIALS = 20


class Crew:
    def __init__(self, limits: Limits, emit: Callable[[Output], None], ids: Iterator[int]) -> None:
        self._emit, self._ids = emit, ids
        self.retry_early = limits.retry_early
        self.workers: dict[int, Worker] = {}

    def begin(self, kind: Kind, placement: Placement, now: float) -> None:
        lane, devices, alone, trial = placement
        worker = Worker(next(self._ids), lane, devices, alone, trial, now)
        self.workers[worker.id] = kind.workers[worker.id] = worker
        for device in devices:
            device.workers[worker.id] = worker
        files = None
        if trial is None:
            lane.workers[worker.id] = worker
            lane.unfed[worker.width] += 1
        else:
            kind.trials.remove(trial)
            files = None if trial.whole_collection else frozenset({trial.case.file})
        ids = tuple(device.id for device in devices)
        self._emit(Begin(worker.id, lane.key, ids, alone, files, lane.skip_files, bool(trial)))

    def remove(self, kind: Kind, worker: Worker) -> None:
        lane = worker.lane
        self._no_longer_unfed(worker)
        places = (lane.workers, lane.waiting, lane.stealable, *(d.workers for d in worker.devices))
        for place in (self.workers, kind.workers, *places):
            place.pop(worker.id, None)
        lane.recalled.discard(worker.id)
        if lane.describer is worker:
            lane.describer = None

    def kill(self, worker: Worker) -> None:
        self._no_longer_unfed(worker)
        worker.leaving = True
        worker.lane.waiting.pop(worker.id, None)
        self._emit(m.Kill(worker.id))

    def recall(self, worker: Worker) -> None:
        lane = worker.lane
        if lane.stealable.pop(worker.id, None) and len(worker.batch) > 1:
            lane.recalled.add(worker.id)
            self._emit(m.Recall(worker.id))

    def returned(self, worker: Worker, number: int) -> None:
        worker.lane.recalled.discard(worker.id)
        cases = [worker.batch.pop() for _ in range(min(number, len(worker.batch)))]
        worker.lane.put_back(cases[::-1])

    def serve_waiting(self, kind: Kind, lane: Lane) -> None:
        for worker in list(lane.waiting.values()):
            self.serve(kind, worker)

    def serve(self, kind: Kind, worker: Worker) -> None:
        """Answer a worker that asks for tests, or leave it waiting."""
        lane = worker.lane
        lane.waiting[worker.id] = worker
        batch = self._next_batch(kind, worker)
        if batch is None:
            return
        del lane.waiting[worker.id]
        self._no_longer_unfed(worker)
        worker.batch.extend(batch)
        worker.leaving = not batch
        if batch:
            worker.file = batch[-1].file
        if len(worker.batch) > 1 and batch and not (worker.trial or batch[0].planned.group):
            lane.stealable[worker.id] = worker
        else:
            lane.stealable.pop(worker.id, None)
        tests = tuple((case.planned.id, case.planned.fingerprint) for case in batch)
        self._emit(m.Assign(worker.id, tests))

    def _next_batch(self, kind: Kind, worker: Worker) -> list[Case] | None:
        lane, trial = worker.lane, worker.trial
        if not lane.planned:
            if lane.describer is None:
                lane.describer = worker
                self._emit(m.Describe(worker.id))
            return None
        if worker.leaving or (trial and worker.fed):
            return []
        self._promote(worker)
        if worker.alone and any(device.inspecting for device in worker.devices):
            return None  # the canary is on its device
        if trial:
            return [*(Case(lane, test) for test in trial.before), trial.case]
        if self._must_make_room(kind, worker):
            return []
        if backlog := lane.backlog(worker.width):
            return backlog.take(worker.file, max(1, len(lane.workers)))
        return None if self._steal(worker) else []

    def _promote(self, worker: Worker) -> None:
        """The last worker on a device goes on with the tests that need it for themselves."""
        lane = worker.lane
        if worker.alone or worker.trial or lane.backlog(SHARED) or not lane.backlogs.get(1):
            return
        if len(worker.devices[0].workers) == 1 and not worker.batch:
            self._no_longer_unfed(worker)
            worker.alone = True

    def _must_make_room(self, kind: Kind, worker: Worker) -> bool:
        if any(device.claim is m.Claim.HIGHER for device in worker.devices):
            return True
        device = worker.devices[0]
        if len(kind.trials) < (1 if self.retry_early else _MANY_TRIALS) or not worker.fed:
            return False
        if any(other.trial or other.leaving for other in device.workers.values()):
            return False
        trial = kind.trials[0]
        fits = not trial.case.alone or (len(device.workers) == trial.case.planned.gpus == 1)
        return fits and suits(kind, trial, device)

    def _steal(self, thief: Worker) -> bool:
        """Whether tests may yet come back from other workers."""
        lane = thief.lane
        while not lane.recalled:
            alike = (w for w in lane.stealable.values() if w.width == thief.width)
            victim = next(alike, None)  # the one that has had its batch the longest
            if victim is None:
                return False
            self.recall(victim)
        return True

    def _no_longer_unfed(self, worker: Worker) -> None:
        if not worker.fed and worker.trial is None:
            worker.lane.unfed[worker.width] -= 1
        worker.fed = True
