"""The pool's nodes and devices as the driver knows them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpumatrix.engine.plan import name_of
from gpumatrix.matrix import Hardware, Matrix
from gpumatrix.messages import Command
from gpumatrix.pool.news import NodeUp
from gpumatrix.records import Device, Facts
from gpumatrix.runner.inventory import Inventory, Unit

_GIB = 1 << 30
_MOST_PER_GPU = 8
_DEVICE_BYTES_PER_WORKER = 8 * _GIB
_HOST_BYTES_PER_WORKER = 2 * _GIB


@dataclass(frozen=True)
class Member:
    device: Device
    hardware: Hardware
    facts: Facts
    slots: int  # test processes at a time
    threads: int  # for each of them
    send: Callable[[list[Command]], None]


class Roster:
    def __init__(self, matrix: Matrix, workers_per_device: int | None) -> None:
        self._matrix, self._workers = matrix, workers_per_device
        self.members: dict[str, Member] = {}
        self.inventories: dict[str, Inventory] = {}
        #: The hardware that each node has had, also after it is gone.
        self.kinds: dict[str, set[str]] = {}

    def __iter__(self) -> Iterator[Member]:
        return iter(self.members.values())

    def add(self, node: NodeUp) -> list[Member]:
        joined = [self._member(node, unit) for unit in node.inventory.units]
        self.members = dict(sorted({**self.members, **{m.device.id: m for m in joined}}.items()))
        self.inventories[node.name] = node.inventory
        self.kinds[node.name] = {member.hardware.name for member in joined}
        return joined

    def remove(self, node: str) -> None:
        self.inventories.pop(node, None)
        self.members = {name: m for name, m in self.members.items() if m.device.node != node}

    def _member(self, node: NodeUp, unit: Unit) -> Member:
        card = unit.card
        if unit.declared:
            name = name_of(unit.declared, self._matrix)
            hardware = self._matrix.hardware.get(name) or Hardware(name)
        else:
            hardware = self._matrix.identify(card)
        device = Device(
            unit.id,
            hardware.name,
            node.name,
            card.index if card else unit.position,
            card.name if card else f"simulated {hardware.name}" if unit.declared else "cpu",
            card.uuid if card else None,
            card.memory if card else None,
            card.driver if card else None,
            simulated=bool(unit.declared),
        )
        slots = self._workers or hardware.workers or _default_slots(node.inventory, unit)
        slots = 1 if card and card.one_process else slots
        threads = max(1, node.inventory.cores // (slots * len(node.inventory.units)))
        return Member(device, hardware, hardware.facts(card), slots, threads, node.send)


def _default_slots(inventory: Inventory, unit: Unit) -> int:
    """Tests leave a GPU idle most of the time, so cores and memory set the limit."""
    if unit.declared:
        return 1
    slots = min(inventory.cores, inventory.memory // _HOST_BYTES_PER_WORKER) // len(inventory.units)
    if unit.card:
        slots = min(slots, _MOST_PER_GPU, (unit.card.memory or 0) // _DEVICE_BYTES_PER_WORKER)
    return max(1, slots)
