"""On a shared cluster, a leased GPU is also reserved in Ray, so that other jobs keep off it."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gpumatrix.model import Device

_FIRST_ANSWER = 20.0
_NEXT_ANSWER = 3.0


class Reservations:
    """Ray chooses which GPU a request gets, so all free ones are taken and the rest given back.

    Ray tells how many GPUs are free in the cluster, but not where. A request beyond this node's
    free ones is not answered, and is withdrawn after a while. Autoscalers do not count it, since
    it is tied to a node.
    """

    def __init__(self, node: str, gpus: int) -> None:
        class Holder:  # local, so that it travels by value
            def gpu(self) -> str:
                return str(ray.get_gpu_ids()[0])

        self._gpus = gpus
        self._holder: Any = ray.remote(Holder).options(
            num_cpus=0,
            num_gpus=1,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        )
        self._held: dict[str, Any] = {}

    def reserve(self, devices: Collection[Device]) -> set[str]:
        wanted = {name: device.id for device in devices for name in _names(device)}
        free = min(self._gpus - len(self._held), ray.available_resources().get("GPU", 0))
        holders = [self._holder.remote() for _ in range(int(free))]
        asked = {holder.gpu.remote(): holder for holder in holders}
        deadline = time.monotonic() + _FIRST_ANSWER
        while asked and not all(device.id in self._held for device in devices):
            ready, _ = ray.wait(list(asked), timeout=max(0.0, deadline - time.monotonic()))
            if not ready:
                break
            deadline = time.monotonic() + _NEXT_ANSWER
            holder = asked.pop(ready[0])
            try:
                self._held[wanted[ray.get(ready[0])]] = holder
            except (KeyError, ray.exceptions.RayError):
                continue
            holders.remove(holder)
        for holder in holders:
            ray.kill(holder)
        return {device.id for device in devices if device.id in self._held}

    def free(self, device: str) -> None:
        if holder := self._held.pop(device, None):
            ray.kill(holder)


def _names(device: Device) -> list[str]:
    """Ray names a GPU as the node's own device mask does, or else by its number."""
    return [str(device.index), device.uuid or ""]
