"""What a job's workers are doing, for the pages of a run that has not ended."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

from gpumatrix.model.runs import Activity
from gpumatrix.scheduler.state import Worker

_MOST_WORKERS = 512


class ActivityTracker:
    """A test counts as begun when it is first seen at the head of its worker's batch."""

    def __init__(self) -> None:
        self._since: dict[tuple[int, str], float] = {}
        self.latest: list[Activity] = []

    def look(self, workers: Iterable[Worker], now: float) -> None:
        earlier, self._since, self.latest = self._since, {}, []
        for worker in islice(workers, _MOST_WORKERS):
            if worker.has_had_batch and not worker.batch:
                continue
            test = worker.batch[0].planned.id if worker.batch else ""
            since = self._since[worker.id, test] = earlier.get((worker.id, test), now)
            suite, variant, _ = worker.queue.target
            self.latest += [
                Activity(d.id, suite, variant, test, since, now) for d in worker.devices
            ]
