"""Which worker to start on a device that has room."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from gpumatrix.scheduler.state import (
    SHARED,
    DeviceState,
    HardwareGroup,
    Rerun,
    TargetQueue,
    width_of,
)

# Looking further down a long line of retries costs more than it finds.
_RERUNS_CONSIDERED = 200


class Placement(NamedTuple):
    queue: TargetQueue
    devices: tuple[DeviceState, ...]
    alone: bool
    rerun: Rerun | None = None


def place(group: HardwareGroup, device: DeviceState) -> Placement | None:
    """Work that needs whole devices waits for idle ones and holds none meanwhile: no deadlock."""
    busy = {q for q in group.queues if q.is_command and _has_worker(group, q)}
    for rerun in islice(group.reruns, _RERUNS_CONSIDERED):
        width = width_of(rerun.case)
        if rerun.case.queue in busy:
            continue
        if suits(group, rerun, device) and (
            devices := _gather(group, rerun.case.queue, device, width)
        ):
            return Placement(rerun.case.queue, devices, rerun.case.alone, rerun)
    queues = [q for q in group.queues if device.id not in q.barred and q not in busy]
    whole = None if device.workers else _whole_devices(group, queues, device)
    sharing = [queue for queue in queues if queue.needs(SHARED)]
    if whole and (not sharing or _few_run_alone(group)):
        return whole
    return Placement(max(sharing, key=_pressure), (device,), False) if sharing else None


def suits(group: HardwareGroup, rerun: Rerun, device: DeviceState) -> bool:
    barred = rerun.case.queue.barred
    if device.id in barred or rerun.on not in (None, device.id):
        return False
    if rerun.not_on != device.id or rerun.case.planned.gpus > 1:
        return True
    others = (other for other in group.devices.values() if other is not device)
    return not any(other.held and other.id not in barred for other in others)


def widest(group: HardwareGroup, queue: TargetQueue, including: str | None = None) -> int:
    """The most devices that the queue can use on one node."""
    nodes = ({device.id for device in devices} - queue.barred for devices in group.nodes.values())
    return max((len(ids) for ids in nodes if including is None or including in ids), default=0)


def _has_worker(group: HardwareGroup, queue: TargetQueue) -> bool:
    return any(worker.queue is queue for worker in group.workers.values())


def _whole_devices(
    group: HardwareGroup, queues: list[TargetQueue], device: DeviceState
) -> Placement | None:
    widths = {1, *(w for queue in queues for w in (queue.first_width, *queue.backlogs))} - {SHARED}
    for width in sorted(widths, reverse=True):
        for queue in sorted(queues, key=lambda queue: len(queue.workers)):
            if queue.needs(width) and (devices := _gather(group, queue, device, width)):
                return Placement(queue, devices, True)
    return None


def _gather(
    group: HardwareGroup, queue: TargetQueue, device: DeviceState, width: int
) -> tuple[DeviceState, ...]:
    if width == SHARED:
        return (device,)
    idle = [
        other
        for other in group.nodes[device.node]
        if other is not device and other.has_room and not other.workers
        if other.id not in queue.barred
    ]
    return () if device.workers or len(idle) < width - 1 else (device, *idle[: width - 1])


def _few_run_alone(group: HardwareGroup) -> bool:
    """Benchmarks get up to half of the devices while the others test."""
    alone = sum(len(worker.devices) for worker in group.workers.values() if worker.alone)
    return alone < len(group.devices) // 2


def _pressure(queue: TargetQueue) -> tuple[bool, float]:
    seconds = queue.backlog(SHARED).seconds if queue.planned else 1.0
    return not queue.workers, seconds / (len(queue.workers) + 1)
