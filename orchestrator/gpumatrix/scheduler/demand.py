"""How many devices the waiting work of a hardware is worth, for an autoscaler."""

from __future__ import annotations

import math
from collections.abc import Mapping

from gpumatrix.model import Target
from gpumatrix.scheduler.state import HardwareGroup

#: A new node takes minutes to start, so each GPU should find this much work.
SECONDS_PER_DEVICE = 300.0
_MOST_DEVICES = 64
_MOST_SLOTS = 8  # assumed while there is no device to ask


def requests_for(group: HardwareGroup, expected: Mapping[Target, float]) -> list[int]:
    """The devices wanted beyond those held: each entry is a number that must be on one node.

    ``expected`` gives the seconds of targets whose tests are not yet known.
    """
    if not group.has_work:
        return []
    slots = group.slots / len(group.devices) if group.devices else _MOST_SLOTS
    worth, widest = 0.0, 1
    for queue in group.queues:
        if not queue.planned:
            widest = max(widest, queue.first_width)
            share = queue.first_width or 1 / slots
            worth += share * expected.get(queue.target, 0.0) / SECONDS_PER_DEVICE
        for width, backlog in queue.backlogs.items():
            if backlog:  # one long test has no use for a second device
                widest = max(widest, width)
                share = width or 1 / slots
                worth += share * min(len(backlog), backlog.seconds / SECONDS_PER_DEVICE)
    held = sum(device.held for device in group.devices.values())
    more = min(_MOST_DEVICES, math.ceil(worth)) - held
    return [1] * more if held else [widest, *[1] * (more - widest)]
