"""The pool's nodes and devices as the driver knows them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from gpumatrix.devices.inventory import Inventory
from gpumatrix.engine.plan import name_of
from gpumatrix.matrix import Hardware, Matrix
from gpumatrix.model import Device, Facts
from gpumatrix.pool.events import NodeUp

_GIB = 1 << 30
_MOST_PER_GPU = 8
_DEVICE_BYTES_PER_WORKER = 8 * _GIB
_HOST_BYTES_PER_WORKER = 2 * _GIB


class DeviceRegistry:
    """Names each node's devices as the matrix does, and decides how many workers each takes.

    Iterating gives the devices of the living nodes, in the order of their ids.
    """

    def __init__(self, matrix: Matrix, workers_per_device: int | None) -> None:
        self._matrix, self._workers = matrix, workers_per_device
        self._hardware: dict[str, Hardware] = {}
        self.devices: dict[str, Device] = {}
        #: Each node as it last joined, also after it is gone.
        self.nodes: dict[str, NodeUp] = {}
        #: The hardware that each node has had, also after it is gone.
        self.kinds: dict[str, set[str]] = {}

    def __iter__(self) -> Iterator[Device]:
        return iter(self.devices.values())

    def add(self, node: NodeUp) -> list[Device]:
        """Returns the devices that joined."""
        joined = [self._named(device, node.inventory) for device in node.inventory.devices]
        self.devices = dict(sorted({**self.devices, **{d.id: d for d in joined}}.items()))
        self.nodes[node.name] = node
        self.kinds[node.name] = {device.hardware for device in joined}
        return joined

    def remove(self, node: str) -> None:
        self.devices = {name: d for name, d in self.devices.items() if d.node != node}

    def hardware_of(self, device: Device) -> Hardware:
        return self._hardware[device.id]

    def facts_of(self, device: Device) -> Facts:
        return self._hardware[device.id].facts(device)

    def threads_of(self, device: Device) -> int:
        """One worker's share of its node's cores."""
        inventory = self.nodes[device.node].inventory
        return max(1, inventory.cores // (device.workers * len(inventory.devices)))

    def _named(self, device: Device, inventory: Inventory) -> Device:
        if device.simulated:
            name = name_of(device.hardware, self._matrix)
            hardware = self._matrix.hardware.get(name) or Hardware(name)
            device = replace(device, name=f"simulated {name}")
        else:
            hardware = self._matrix.identify(device)
        self._hardware[device.id] = hardware
        workers = self._workers or hardware.workers or _default_workers(inventory, device)
        return replace(device, hardware=hardware.name, workers=1 if device.one_process else workers)


def _default_workers(inventory: Inventory, device: Device) -> int:
    """Tests leave a GPU idle most of the time, so cores and memory set the limit."""
    if device.simulated:
        return 1
    on_node = min(inventory.cores, inventory.memory // _HOST_BYTES_PER_WORKER)
    workers = on_node // len(inventory.devices)
    if device.is_gpu:
        workers = min(workers, _MOST_PER_GPU, (device.memory or 0) // _DEVICE_BYTES_PER_WORKER)
    return max(1, workers)
