"""What a pool tells its user."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from gpumatrix.messages import Command, Event
from gpumatrix.runner.inventory import Inventory


class NodeUp(NamedTuple):
    name: str
    inventory: Inventory
    send: Callable[[list[Command]], None]  # to this agent; a later one on the node has its own


class NodeDown(NamedTuple):
    name: str
    reason: str
    log: str = ""


News = NodeUp | NodeDown | list[Event]
