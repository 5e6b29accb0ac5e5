"""Workers: starting them, giving them batches, and taking tests back from them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice

from gpumatrix.model import messages as m
from gpumatrix.scheduler.placement import Placement, suits
from gpumatrix.scheduler.state import (
    SHARED,
    Begin,
    HardwareGroup,
    Limits,
    Output,
    ScheduledTest,
    TargetQueue,
    Worker,
)

# With so many retries waiting, a card may be bad: better to know before it has had every test.
_MANY_RERUNS = 20
_OLDEST_CONSIDERED = 32


class WorkerTable:
    """The live workers. Its commands for them go to ``emit``."""

    def __init__(self, limits: Limits, emit: Callable[[Output], None], ids: Iterator[int]) -> None:
        self._emit, self._ids = emit, ids
        self.retry_early = limits.retry_early
        self.by_id: dict[int, Worker] = {}

    def begin(self, group: HardwareGroup, placement: Placement, now: float) -> None:
        queue, devices, alone, rerun = placement
        worker = Worker(next(self._ids), queue, devices, alone, rerun, now)
        self.by_id[worker.id] = group.workers[worker.id] = worker
        for device in devices:
            device.workers[worker.id] = worker
        files = None
        if rerun is None:
            queue.workers[worker.id] = worker
            queue.starting[worker.width] += 1
        else:
            group.reruns.remove(rerun)
            whole = rerun.whole_collection or rerun.case.planned.ordered
            files = None if whole else frozenset({rerun.case.file})
        reason = _reason_to_start(worker)
        ids = tuple(device.id for device in devices)
        self._emit(
            Begin(worker.id, queue.target, ids, alone, files, queue.skip_files, bool(rerun), reason)
        )

    def remove(self, group: HardwareGroup, worker: Worker) -> None:
        queue = worker.queue
        self._no_longer_starting(worker)
        places = (
            queue.workers,
            queue.waiting,
            queue.stealable,
            *(d.workers for d in worker.devices),
        )
        for place in (self.by_id, group.workers, *places):
            place.pop(worker.id, None)
        queue.recalled.discard(worker.id)
        if queue.describer is worker:
            queue.describer = None

    def kill(self, worker: Worker) -> None:
        self._no_longer_starting(worker)
        worker.leaving = True
        worker.queue.waiting.pop(worker.id, None)
        self._emit(m.Kill(worker.id))

    def recall(self, worker: Worker) -> None:
        queue = worker.queue
        if queue.stealable.pop(worker.id, None) and len(worker.batch) > 1:
            queue.recalled.add(worker.id)
            self._emit(m.Recall(worker.id))

    def returned(self, worker: Worker, number: int) -> None:
        worker.queue.recalled.discard(worker.id)
        cases = [worker.batch.pop() for _ in range(min(number, len(worker.batch)))]
        worker.queue.put_back(cases[::-1])

    def serve_waiting(self, group: HardwareGroup, queue: TargetQueue) -> None:
        for worker in list(queue.waiting.values()):
            self.serve(group, worker)

    def serve(self, group: HardwareGroup, worker: Worker) -> None:
        """Answer a worker that asks for tests, or leave it waiting."""
        queue = worker.queue
        queue.waiting[worker.id] = worker
        batch, reason = self._next_batch(group, worker)
        if batch is None:
            return
        del queue.waiting[worker.id]
        self._no_longer_starting(worker)
        if batch and batch[-1].planned.ordered:
            batch = _with_earlier_tests(worker, batch)
        worker.batch.extend(batch)
        worker.leaving = not batch
        if batch:
            worker.file = batch[-1].file
        if len(worker.batch) > 1 and batch and not (worker.rerun or batch[0].planned.group):
            queue.stealable[worker.id] = worker
        else:
            queue.stealable.pop(worker.id, None)
        tests = tuple((case.planned.id, case.planned.params_hash) for case in batch)
        self._emit(m.Assign(worker.id, tests, reason))

    def _next_batch(
        self, group: HardwareGroup, worker: Worker
    ) -> tuple[list[ScheduledTest] | None, str]:
        """The tests, and why these. No tests end the worker, and None leaves it waiting."""
        queue, rerun = worker.queue, worker.rerun
        if not queue.planned:
            if queue.describer is None:
                queue.describer = worker
                self._emit(m.Describe(worker.id))
            return None, ""
        if worker.leaving or (rerun and worker.has_had_batch):
            return [], ""
        self._promote(worker)
        if worker.alone and any(device.inspecting for device in worker.devices):
            return None, ""  # the canary is on its device
        if rerun:
            return [
                *(ScheduledTest(queue, test) for test in rerun.before),
                rerun.case,
            ], rerun.reason
        if self._must_make_room(group, worker):
            return [], ""
        if backlog := queue.backlog(worker.width):
            reason = backlog.reason(worker.file)
            queue.workers[worker.id] = queue.workers.pop(worker.id)
            oldest = islice(queue.workers.values(), _OLDEST_CONSIDERED)
            slow = (other.file for other in oldest if other.batch)
            return backlog.take(worker.file, len(queue.workers), slow), reason
        return None if self._steal(worker) else [], ""

    def _promote(self, worker: Worker) -> None:
        """The last worker on a device goes on with the tests that need it for themselves."""
        queue = worker.queue
        if worker.alone or worker.rerun or queue.backlog(SHARED) or not queue.backlogs.get(1):
            return
        if len(worker.devices[0].workers) == 1 and not worker.batch:
            self._no_longer_starting(worker)
            worker.alone = True

    def _must_make_room(self, group: HardwareGroup, worker: Worker) -> bool:
        if any(device.claim is m.Claim.HIGHER for device in worker.devices):
            return True
        device = worker.devices[0]
        if (
            len(group.reruns) < (1 if self.retry_early else _MANY_RERUNS)
            or not worker.has_had_batch
        ):
            return False
        if any(other.rerun or other.leaving for other in device.workers.values()):
            return False
        rerun = group.reruns[0]
        fits = not rerun.case.alone or (len(device.workers) == rerun.case.planned.gpus == 1)
        return fits and suits(group, rerun, device)

    def _steal(self, thief: Worker) -> bool:
        """Whether tests may yet come back from other workers."""
        queue = thief.queue
        while not queue.recalled:
            alike = (w for w in queue.stealable.values() if w.width == thief.width)
            victim = next(alike, None)  # the one that has had its batch the longest
            if victim is None:
                return False
            self.recall(victim)
        return True

    def _no_longer_starting(self, worker: Worker) -> None:
        if not worker.has_had_batch and worker.rerun is None:
            worker.queue.starting[worker.width] -= 1
        worker.has_had_batch = True


def _with_earlier_tests(worker: Worker, batch: list[ScheduledTest]) -> list[ScheduledTest]:
    queue, given = worker.queue, {case.planned.id: case for case in batch}
    ran = [*worker.ran, *(case.planned for case in worker.batch)]
    tests = queue.sequences.filled([case.planned for case in batch], ran)
    return [given.get(test.id) or ScheduledTest(queue, test, replay=True) for test in tests]


def _reason_to_start(worker: Worker) -> str:
    if worker.rerun:
        return f"it reruns {worker.rerun.case.planned.id}"
    if not worker.queue.planned:
        return "the device has room, and the tests are not collected yet"
    backlog = worker.queue.backlog(worker.width)
    return f"the device has room, and {len(backlog)} wait, for about {backlog.seconds:.1f} s"
