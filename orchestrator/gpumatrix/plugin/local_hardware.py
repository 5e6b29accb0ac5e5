"""The hardware that a command on this machine is judged as, without a pool."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gpumatrix.errors import UsageError
from gpumatrix.matrix.hardware import Hardware, own_name, words
from gpumatrix.matrix.model import Matrix
from gpumatrix.model import Device, Facts


@dataclass(frozen=True, slots=True)
class LocalHardware:
    hardware: Hardware
    cards: Sequence[Device]  # all of one kind
    simulated: bool = False  # the cards, if any, are not that hardware

    def facts(self) -> Facts:
        card = self.cards[0] if self.cards and not self.simulated else None
        return self.hardware.facts(card)


def choose_hardware(matrix: Matrix, visible: Sequence[Device], asked: str | None) -> LocalHardware:
    """The hardware that was asked for, or else that of the first card."""
    kinds = [matrix.identify(card) for card in visible] or [matrix.identify(None)]
    hardware = _named(matrix, kinds, asked) if asked else kinds[0]
    if hardware.name == "cpu":
        return LocalHardware(hardware, ())
    present = hardware in kinds
    used = hardware if present else kinds[0]
    own = [card for card, kind in zip(visible, kinds, strict=False) if kind.name == used.name]
    return LocalHardware(hardware, own, simulated=not present)


def _named(matrix: Matrix, present: Sequence[Hardware], text: str) -> Hardware:
    if name := matrix.hardware_name(text):
        return matrix.hardware[name]
    for hardware in present:
        if words(hardware.name) == words(own_name(text)):
            return hardware
    known = ", ".join(dict.fromkeys([*matrix.hardware, *(one.name for one in present)]))
    raise UsageError(f"unknown hardware {text!r}", f"use one of {known}")
