"""Devices: their coming and going, their leases and their inspections."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from gpumatrix import messages as m
from gpumatrix.schedule.state import Device, Kind, Limits, Output


class Fleet:
    def __init__(self, limits: Limits, emit: Callable[[Output], None], ids: Iterator[int]) -> None:
        self._limits, self._emit, self._ids = limits, emit, ids
        self.devices: dict[str, tuple[Kind, Device]] = {}

    def add(self, kind: Kind, device: Device) -> None:
        self.devices[device.id] = (kind, device)
        kind.devices[device.id] = kind.unasked[device.id] = device
        kind.nodes.setdefault(device.node, []).append(device)
        kind.slots += device.slots

    def remove(self, kind: Kind, device: Device) -> None:
        del self.devices[device.id]
        for place in (kind.devices, kind.unasked, kind.vacant, kind.contested):
            place.pop(device.id, None)
        kind.nodes[device.node].remove(device)
        kind.slots -= device.slots
        device.held = device.inspecting = False

    def leased(self, kind: Kind, device: Device, ticket: int) -> None:
        if ticket == device.ticket:
            device.held = True
            kind.vacant[device.id] = device
            if not device.inspected:
                self.inspect(device)

    def contested(self, kind: Kind, device: Device, claim: m.Claim) -> None:
        if device.held:
            device.claim = claim
            kind.vacant[device.id] = kind.contested[device.id] = device
            if claim is m.Claim.NONE:
                del kind.contested[device.id]

    def inspect(self, device: Device) -> None:
        if device.held and not device.inspecting:
            device.inspected = device.inspecting = True
            self._emit(m.Inspect(device.id))

    def tend(self, kind: Kind) -> None:
        """Give up idle devices that others should have, and ask for those that we could use."""
        has_work = kind.has_work
        if has_work or kind.workers:
            spare = [d for d in kind.contested.values() if not has_work or d.claim != m.Claim.LATER]
        else:
            keep = self._limits.keep_leases
            spare = [
                d for d in kind.devices.values() if d.ticket is not None and not (keep and d.held)
            ]
        for device in spare:
            if not device.workers and not device.inspecting:
                self._release(kind, device)
        while has_work and kind.unasked:
            device = kind.unasked.pop(next(iter(kind.unasked)))
            device.ticket = next(self._ids)
            self._emit(m.Acquire(device.id, device.ticket))

    def _release(self, kind: Kind, device: Device) -> None:
        device.ticket, device.held, device.claim = None, False, m.Claim.NONE
        kind.contested.pop(device.id, None)
        kind.unasked[device.id] = device
        self._emit(m.Release(device.id))
