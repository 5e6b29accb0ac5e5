"""What a node has: real cards, declared devices, or only its processors."""

from __future__ import annotations

import socket
from collections.abc import Mapping
from typing import NamedTuple

from gpumatrix.devices import cgroup
from gpumatrix.devices.discovery import search
from gpumatrix.errors import UsageError
from gpumatrix.model import Device

#: In a node's environment, such as "L4=2,H100=1": the devices that it pretends to have.
SIMULATE_VARIABLE = "GPUMATRIX_SIMULATE"
_MOST_DECLARED = 64


class Inventory(NamedTuple):
    """A node's own account of itself. It has at least one device."""

    name: str
    cores: int
    memory: int
    devices: tuple[Device, ...]
    problems: tuple[str, ...] = ()  # of cards and libraries that cannot be used


def take_inventory(name: str | None, environ: Mapping[str, str]) -> Inventory:
    name = name or socket.gethostname()
    problems: tuple[str, ...] = ()
    if declared := environ.get(SIMULATE_VARIABLE):
        kinds = parse_declared(declared, SIMULATE_VARIABLE)
        names = [kind for kind, number in kinds for _ in range(number)]
        devices = [
            Device(f"{name}:{n}", kind, name, n, simulated=True) for n, kind in enumerate(names)
        ]
    else:
        found, problems, _ = search(environ, name)
        devices = found or [Device(f"{name}:cpu", "cpu", name, name="cpu")]
    return Inventory(name, cgroup.cores(), cgroup.memory(), tuple(devices), problems)


def parse_declared(text: str, place: str) -> list[tuple[str, int]]:
    """Kinds of hardware and their numbers, from "L4=2,B200"."""
    declared = []
    for part in text.split(","):
        name, equals, number = (piece.strip() for piece in part.partition("="))
        number = number if equals else "1"
        if not name or not number.isdecimal() or not 1 <= int(number) <= _MOST_DECLARED:
            raise UsageError(
                f"{place}: cannot read {part.strip()!r}",
                f"write NAME=COUNT with a count from 1 to {_MOST_DECLARED}, such as L4=2,B200=1",
            )
        declared.append((name, int(number)))
    return declared
