"""Sums a session's ``GpuSeconds`` from its leases and from what its workers report."""

from __future__ import annotations

from collections.abc import Mapping

from gpumatrix.engine.recorders import Recorder
from gpumatrix.model import Device
from gpumatrix.model.gpu_seconds import GpuSeconds, KernelSeconds
from gpumatrix.model.messages import Launch


class GpuSecondsTracker(Recorder):
    """Outlasts the jobs of a session, as leases may. Its times come from one clock."""

    def __init__(self) -> None:
        self._leases: dict[str, float] = {}
        self._held = 0.0
        self._kernels: dict[str, KernelSeconds] = {}
        self._booked = GpuSeconds()

    def leased(self, device: str, now: float) -> None:
        self._leases.setdefault(device, now)

    def released(self, device: str, now: float) -> None:
        self._held += max(0.0, now - self._leases.pop(device, now))

    def take(self, launch: Launch, device: Device, record: object) -> None:
        if isinstance(record, KernelSeconds):
            earlier = self._kernels.get(record.kernel)
            self._kernels[record.kernel] = earlier + record if earlier else record

    def book(self, time_spent: Mapping[str, float], now: float) -> GpuSeconds:
        """A job has ended. Returns the seconds since the one before it did."""
        for device in list(self._leases):
            self.released(device, now)
            self.leased(device, now)
        busy = time_spent.get("tests", 0.0) + time_spent.get("retries", 0.0)
        seconds = GpuSeconds.divide(self._held, busy, self._kernels.values())
        self._held, self._kernels = 0.0, {}
        self._booked += seconds
        return seconds

    def total(self, now: float) -> GpuSeconds:
        """Of all jobs so far, stored or not."""
        self.book({}, now)
        return self._booked
