"""Devices: their coming and going, their leases and their inspections."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gpumatrix.model import messages as m
from gpumatrix.scheduler.state import DeviceState, HardwareGroup, Limits, Output


class DeviceTable:
    """The usable devices. A device is leased only while there is work for it."""

    def __init__(self, limits: Limits, emit: Callable[[Output], None], ids: Iterator[int]) -> None:
        self._limits, self._emit, self._ids = limits, emit, ids
        self.by_id: dict[str, tuple[HardwareGroup, DeviceState]] = {}

    def add(self, group: HardwareGroup, device: DeviceState) -> None:
        self.by_id[device.id] = (group, device)
        group.devices[device.id] = group.unasked[device.id] = device
        group.nodes.setdefault(device.node, []).append(device)
        group.slots += device.slots

    def remove(self, group: HardwareGroup, device: DeviceState) -> None:
        del self.by_id[device.id]
        for place in (group.devices, group.unasked, group.vacant, group.contested):
            place.pop(device.id, None)
        group.nodes[device.node].remove(device)
        group.slots -= device.slots
        device.held = device.inspecting = False

    def leased(self, group: HardwareGroup, device: DeviceState, ticket: int) -> None:
        if ticket == device.ticket:
            device.held = True
            group.vacant[device.id] = device
            if not device.inspected:
                self.inspect(device)

    def contested(self, group: HardwareGroup, device: DeviceState, claim: m.Claim) -> None:
        if device.held:
            device.claim = claim
            group.vacant[device.id] = group.contested[device.id] = device
            if claim is m.Claim.NONE:
                del group.contested[device.id]

    def inspect(self, device: DeviceState) -> None:
        if device.held and not device.inspecting:
            device.inspected = device.inspecting = True
            self._emit(m.Inspect(device.id))

    def update_leases(self, group: HardwareGroup) -> None:
        """Give up idle devices that others should have, and ask for those that we could use."""
        has_work = group.has_work
        if has_work or group.workers:
            spare = [
                d for d in group.contested.values() if not has_work or d.claim != m.Claim.LATER
            ]
        else:
            keep = self._limits.keep_leases
            spare = [
                d for d in group.devices.values() if d.ticket is not None and not (keep and d.held)
            ]
        for device in spare:
            if not device.workers and not device.inspecting:
                self._release(group, device)
        while has_work and group.unasked:
            device = group.unasked.pop(next(iter(group.unasked)))
            device.ticket = next(self._ids)
            self._emit(m.Acquire(device.id, device.ticket))

    def _release(self, group: HardwareGroup, device: DeviceState) -> None:
        device.ticket, device.held, device.claim = None, False, m.Claim.NONE
        group.contested.pop(device.id, None)
        group.unasked[device.id] = device
        self._emit(m.Release(device.id))
