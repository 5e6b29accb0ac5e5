"""An open pool as executions use it: its events in one queue, and what is known of its devices."""

from __future__ import annotations

import contextlib
import itertools
import queue
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpumatrix.engine.device_registry import DeviceRegistry
from gpumatrix.engine.gpu_seconds import GpuSecondsTracker
from gpumatrix.model import Device, Incident, IncidentKind, Verdict
from gpumatrix.model import messages as m
from gpumatrix.pool.events import NodeDown, NodeUp, PoolEvent

if TYPE_CHECKING:
    from gpumatrix.pool.cluster import Cluster

_MOST_AT_ONCE = 64


class PoolState:
    """Outlasts the jobs of a session. Other threads only put events into ``inbox``."""

    cluster: Cluster

    def __init__(self, registry: DeviceRegistry) -> None:
        self.registry = registry
        self.inbox: queue.SimpleQueue[PoolEvent] = queue.SimpleQueue()
        self.ids = itertools.count(1)
        self.inspected: set[str] = set()
        self.quarantined: set[str] = set()
        self.leased: set[str] = set()  # or asked for
        #: Why nodes are out of use, by their names.
        self.down: dict[str, NodeDown] = {}
        self.interrupted = False
        self.gpu_seconds = GpuSecondsTracker(lambda device: registry.devices[device].hardware)

    def interrupt(self) -> None:
        """Safe to call from a signal handler."""
        self.interrupted = True
        self.inbox.put([])

    def events(self, patience: float) -> Iterator[list[Device] | NodeDown | m.Event]:
        """What has happened, with the registry kept in step. A list holds devices that joined."""
        with contextlib.suppress(queue.Empty):
            for position in range(_MOST_AT_ONCE):
                event = self.inbox.get(block=not position, timeout=patience)
                if isinstance(event, NodeUp):
                    self.down.pop(event.name, None)
                    yield self.registry.add(event)
                elif isinstance(event, NodeDown):
                    self.down[event.name] = event
                    self._remove(event.name)
                    yield event
                else:
                    yield from event

    def leave(self, node: str) -> None:
        """Let go of a node and of all its devices, until ``catch_up``."""
        self.cluster.leave_node(node)
        self._remove(node)

    def _remove(self, node: str) -> None:
        self.registry.remove(node)
        for lost in self.leased - self.registry.devices.keys():
            self.gpu_seconds.released(lost, time.monotonic())
        self.leased &= self.registry.devices.keys()

    def catch_up(self, wait_for_any: float = 0.0) -> None:
        """Wait until each living node has an agent, or has shown that it cannot have one."""
        deadline = time.monotonic() + wait_for_any
        self.cluster.return_to()
        while True:
            pending = self.cluster.pending()
            for _ in self.events(0.02 if pending or not self.registry.devices else 0):
                pass
            empty = not self.registry.devices and time.monotonic() < deadline
            if not (pending or empty) and self.inbox.empty():
                return

    def troubles(self, named: bool) -> Iterator[Incident]:
        """The nodes and cards that are out of use. ``named`` says that a job names its hardware.

        Otherwise it takes what the pool has, and must not pass for want of GPUs that are broken.
        """
        for node in self.down.values():
            message = f"node {node.name} is not in use: {node.reason}"
            yield Incident(IncidentKind.NODE_LOST, message, log=node.log)
        for name in sorted({device.node for device in self.registry}):
            inventory = self.registry.nodes[name].inventory
            harmless = named or any(device.is_gpu for device in inventory.devices)
            effect = Verdict.PASS if harmless else Verdict.INCOMPLETE
            for problem in inventory.problems:
                yield Incident(IncidentKind.BAD_CARD, f"node {name}: {problem}", effect)

    def is_returning(self, hardware: str) -> bool:
        """Whether a node that had this hardware is about to get a new agent."""
        away = (node for node in self.down if hardware in self.registry.kinds.get(node, ()))
        pending = self.cluster.pending()
        return any(node in pending for node in away) or not self.inbox.empty()
