"""Sums a session's ``GpuSeconds`` from its leases and from what its workers report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace

from gpumatrix.engine.recorders import Recorder
from gpumatrix.engine.request import Job
from gpumatrix.model import Device
from gpumatrix.model.gpu_seconds import GpuSeconds, KernelSeconds, Step
from gpumatrix.model.messages import Launch


class GpuSecondsTracker(Recorder):
    """Outlasts the jobs of a session, as leases may. Its times come from one clock."""

    def __init__(self, hardware_of: Callable[[str], str]) -> None:
        """``hardware_of`` is asked about a device's id when its lease begins."""
        self._hardware_of = hardware_of
        self._leases: dict[str, tuple[str, float]] = {}
        self._held: dict[str, float] = defaultdict(float)
        self._step = Step.HEAD
        self._kernels: dict[str, KernelSeconds] = {}
        self._booked = GpuSeconds()

    def begin_job(self, job: Job) -> None:
        """The time since the last job counts for this one's step."""
        if job.exclusive:
            self._step = Step.TIMING
        elif job.root is not None and not job.in_sequence:
            self._step = Step.BASE
        else:
            self._step = Step.RERUNS if job.only is not None or job.judged else Step.HEAD

    def leased(self, device: str, now: float) -> None:
        self._leases.setdefault(device, (self._hardware_of(device), now))

    def released(self, device: str, now: float) -> None:
        if lease := self._leases.pop(device, None):
            hardware, since = lease
            self._held[hardware] += max(0.0, now - since)

    def take(self, launch: Launch, device: Device, record: object) -> None:
        if isinstance(record, KernelSeconds):
            earlier = self._kernels.get(record.kernel)
            self._kernels[record.kernel] = earlier + record if earlier else record

    def book(self, time_spent: Mapping[str, float], now: float) -> GpuSeconds:
        """A job has ended. Returns the seconds since the one before it did."""
        for device, (hardware, _) in list(self._leases.items()):
            self.released(device, now)
            self._leases[device] = hardware, now
        busy = time_spent.get("tests", 0.0) + time_spent.get("retries", 0.0)
        seconds = GpuSeconds.divide(sum(self._held.values()), busy, self._kernels.values())
        seconds = replace(seconds, hardware=dict(self._held), steps={str(self._step): seconds.held})
        self._held, self._kernels = defaultdict(float), {}
        self._booked += seconds
        return seconds

    def total(self, now: float, restart: bool) -> GpuSeconds:
        """Of all jobs, stored or not, since the last ``restart``."""
        self.book({}, now)
        total = self._booked
        if restart:
            self._booked = GpuSeconds()
        return total
