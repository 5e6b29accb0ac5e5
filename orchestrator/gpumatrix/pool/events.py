"""What a pool tells its user."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpumatrix.devices.inventory import Inventory
from gpumatrix.model.messages import Command, Event


class NodeUp(NamedTuple):
    name: str
    inventory: Inventory
    send: Callable[[list[Command]], None]  # to this agent; a later one on the node has its own


class NodeDown(NamedTuple):
    name: str
    reason: str
    log: str = ""


PoolEvent = NodeUp | NodeDown | list[Event]
