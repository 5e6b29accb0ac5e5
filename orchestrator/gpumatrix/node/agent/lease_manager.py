"""The devices that an agent holds or waits for."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Protocol

from gpumatrix.model import Device
from gpumatrix.model.messages import Claim, Contested, Event, Leased
from gpumatrix.node.agent.leases import Lease, Rank

_RESERVE_AGAIN = 2.0


def machine_leases(environ: Mapping[str, str]) -> Path:
    """One folder for all users and all clusters of a machine: they share its cards."""
    return Path(environ.get("GPUMATRIX_LEASES") or "/tmp/gpumatrix-leases").absolute()


class Reserver(Protocol):
    """Keeps a cluster's other jobs off the devices that we use."""

    def reserve(self, devices: Collection[Device]) -> set[str]:
        """The ids of those that could be had. May block."""

    def free(self, device: str) -> None: ...


class LeaseManager:
    def __init__(
        self,
        devices: Iterable[Device],
        for_gpus: Path,
        folder: Path,
        rank: Rank,
        reserver: Reserver | None,
        emit: Callable[[Event], None],
    ) -> None:
        self._devices = {device.id: device for device in devices}
        self._leases = {
            device.id: Lease(for_gpus, device.uuid or device.id, rank)
            if device.is_gpu
            else Lease(folder, device.id, rank)
            for device in self._devices.values()
        }
        self._reserver, self._emit = reserver, emit
        self._wanted: set[str] = set()
        self._tickets: dict[str, int] = {}
        self._held: dict[str, Claim] = {}
        self._reserving: asyncio.Task[None] | None = None
        self._next_reservation = 0.0

    def fds(self, devices: Iterable[str]) -> list[int]:
        return [fd for device in devices if (fd := self._leases[device].fd) is not None]

    def acquire(self, device: str, ticket: int) -> None:
        self._tickets[device] = ticket
        if device in self._held:  # kept from an earlier job
            self._grant(device)
        else:
            self._wanted.add(device)

    def release(self, device: str) -> None:
        self._wanted.discard(device)
        if self._held.pop(device, None) is not None and self._reserver:
            self._reserver.free(device)
        self._leases[device].release()

    def update(self) -> None:
        locked = {device for device in self._wanted if self._leases[device].try_to_take()}
        if self._reserver is None:
            for device in sorted(locked):
                self._grant(device)
        elif locked and not self._reserving and time.monotonic() >= self._next_reservation:
            self._reserving = asyncio.create_task(self._reserve(self._reserver, locked))
        for device, known in self._held.items():
            if (claim := self._leases[device].claim()) is not known:
                self._held[device] = claim
                self._emit(Contested(device, claim))

    async def _reserve(self, reserver: Reserver, devices: set[str]) -> None:
        try:
            got = await asyncio.to_thread(reserver.reserve, [self._devices[d] for d in devices])
        finally:
            self._reserving = None
        for device in sorted(devices):
            if device not in got:
                self._next_reservation = time.monotonic() + _RESERVE_AGAIN
                self._leases[device].release()
            elif device in self._wanted and self._leases[device].fd is not None:
                self._grant(device)
            else:
                reserver.free(device)

    def _grant(self, device: str) -> None:
        self._wanted.discard(device)
        self._held[device] = Claim.NONE
        self._emit(Leased(device, self._tickets[device]))
