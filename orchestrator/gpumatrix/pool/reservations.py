"""On a shared cluster, a leased GPU is also reserved in Ray, so that other jobs keep off it."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Mapping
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
        self._holders: dict[str, Any] = {}  # by Ray's id of the GPU
        self._reserved: dict[str, str] = {}  # that id, by device: the slices of a card share one
        self._seen: set[str] = set()
        self._lock = threading.Lock()

    def reserve(self, devices: Collection[Device]) -> set[str]:
        """A device that Ray does not know needs no reservation, since no other job can get it."""
        wanted = {device.id: device.ray_id or str(device.index) for device in devices}
        got = self._take(wanted)
        free = min(self._gpus - len(self._holders), ray.available_resources().get("GPU", 0))
        holders = [self._holder.remote() for _ in range(int(free) if len(got) < len(wanted) else 0)]
        asked = {holder.gpu.remote(): holder for holder in holders}
        deadline = time.monotonic() + _FIRST_ANSWER
        while asked and len(got) < len(wanted):
            ready, _ = ray.wait(list(asked), timeout=max(0.0, deadline - time.monotonic()))
            if not ready:
                break
            deadline = time.monotonic() + _NEXT_ANSWER
            holder = asked.pop(ready[0])
            try:
                gpu = ray.get(ready[0])
            except ray.exceptions.RayError:
                continue
            self._seen.add(gpu)
            if gpu in wanted.values():
                self._holders[gpu] = holder
                holders.remove(holder)
            got = self._take(wanted)
        for holder in holders:
            ray.kill(holder)
        return got

    def free(self, device: str) -> None:
        with self._lock:
            gpu = self._reserved.pop(device, None)
            if gpu is not None and gpu not in self._reserved.values():
                ray.kill(self._holders.pop(gpu))

    def _take(self, wanted: Mapping[str, str]) -> set[str]:
        with self._lock:
            self._reserved |= {name: gpu for name, gpu in wanted.items() if gpu in self._holders}
            knows_all = len(self._seen) >= self._gpus
            unknown = {name for name, gpu in wanted.items() if knows_all and gpu not in self._seen}
            return unknown | (wanted.keys() & self._reserved.keys())
