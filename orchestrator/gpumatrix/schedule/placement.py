"""Which worker to start on a device that has room."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from gpumatrix.schedule.state import SHARED, Device, Kind, Lane, Trial, width_of

# Looking further down a long line of retries costs more than it finds.
_TRIALS_CONSIDERED = 200


class Placement(NamedTuple):
    lane: Lane
    devices: tuple[Device, ...]
    alone: bool
    trial: Trial | None = None


def place(kind: Kind, device: Device) -> Placement | None:
    """Work that needs whole devices waits for idle ones and holds none meanwhile: no deadlock."""
    for trial in islice(kind.trials, _TRIALS_CONSIDERED):
        width = width_of(trial.case)
        if suits(kind, trial, device) and (
            devices := _gather(kind, trial.case.lane, device, width)
        ):
            return Placement(trial.case.lane, devices, trial.case.alone, trial)
    lanes = [lane for lane in kind.lanes if device.id not in lane.barred]
    whole = None if device.workers else _whole_devices(kind, lanes, device)
    sharing = [lane for lane in lanes if lane.needs(SHARED)]
    if whole and (not sharing or _few_run_alone(kind)):
        return whole
    return Placement(max(sharing, key=_pressure), (device,), False) if sharing else None


def suits(kind: Kind, trial: Trial, device: Device) -> bool:
    barred = trial.case.lane.barred
    if device.id in barred or trial.on not in (None, device.id):
        return False
    if trial.not_on != device.id or trial.case.planned.gpus > 1:
        return True
    others = (other for other in kind.devices.values() if other is not device)
    return not any(other.held and other.id not in barred for other in others)


def widest(kind: Kind, lane: Lane, including: str | None = None) -> int:
    """The most devices that the lane can use on one node."""
    nodes = ({device.id for device in devices} - lane.barred for devices in kind.nodes.values())
    return max((len(ids) for ids in nodes if including is None or including in ids), default=0)


def _whole_devices(kind: Kind, lanes: list[Lane], device: Device) -> Placement | None:
    widths = {1, *(width for lane in lanes for width in lane.backlogs)} - {SHARED}
    for width in sorted(widths, reverse=True):
        for lane in sorted(lanes, key=lambda lane: len(lane.workers)):
            if lane.needs(width) and (devices := _gather(kind, lane, device, width)):
                return Placement(lane, devices, True)
    return None


def _gather(kind: Kind, lane: Lane, device: Device, width: int) -> tuple[Device, ...]:
    if width == SHARED:
        return (device,)
    idle = [
        other
        for other in kind.nodes[device.node]
        if other is not device and other.has_room and not other.workers
        if other.id not in lane.barred
    ]
    return () if device.workers or len(idle) < width - 1 else (device, *idle[: width - 1])


def _few_run_alone(kind: Kind) -> bool:
    """Benchmarks get up to half of the devices while the others test."""
    alone = sum(len(worker.devices) for worker in kind.workers.values() if worker.alone)
    return alone < len(kind.devices) // 2


def _pressure(lane: Lane) -> tuple[bool, float]:
    seconds = lane.backlog(SHARED).seconds if lane.planned else 1.0
    return not lane.workers, seconds / (len(lane.workers) + 1)
