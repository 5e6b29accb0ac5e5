"""Where the devices' time went. A worker that shares a device counts for its share."""

from __future__ import annotations

from dataclasses import dataclass

from gpumatrix.model import TIME_USES


@dataclass(slots=True)
class _Period:
    since: float
    share: float
    use: str


class DeviceTimeTracker:
    """Sums device seconds by ``TIME_USES``. All times that it is given come from one clock."""

    def __init__(self) -> None:
        self._spent = dict.fromkeys(TIME_USES, 0.0)
        self._devices: dict[str, _Period] = {}
        self._workers: dict[int, _Period] = {}

    def add_startup(self, seconds: float) -> None:
        self._spent["startup"] += seconds

    def device(self, device: str, use: str | None, now: float) -> None:
        """From now on the device is in the "queue", is held ("idle"), or is none of ours."""
        if period := self._devices.pop(device, None):
            self._spent[period.use] += now - period.since
        if use:
            self._devices[device] = _Period(now, 1.0, use)

    def worker_began(self, worker: int, share: float, is_retry: bool, now: float) -> None:
        self._workers[worker] = _Period(now, share, "retries" if is_retry else "startup")

    def worker_ready(self, worker: int, collection: float, now: float) -> None:
        period = self._workers.get(worker)
        if period and period.use == "startup":
            self._book(period, max(period.since, now - collection), "collection")
            self._book(period, now, "tests")

    def worker_ended(self, worker: int, now: float) -> None:
        if period := self._workers.pop(worker, None):
            self._book(period, now, period.use)

    def totals(self, now: float) -> dict[str, float]:
        for worker in list(self._workers):
            self.worker_ended(worker, now)
        for device in list(self._devices):
            self.device(device, None, now)
        return {use: round(max(0.0, seconds), 3) for use, seconds in self._spent.items()}

    def _book(self, period: _Period, until: float, next_use: str) -> None:
        seconds = (until - period.since) * period.share
        self._spent[period.use] += seconds
        self._spent["idle"] -= seconds  # a held device is idle but for its workers' time
        period.since, period.use = until, next_use
