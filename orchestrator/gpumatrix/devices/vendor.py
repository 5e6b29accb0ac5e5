"""What gpumatrix needs from a maker of GPUs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeVar

from gpumatrix.model import Device
from gpumatrix.text import count

T = TypeVar("T")


class Card(NamedTuple):
    """A device as its library lists it. One that does not answer keeps its place in the list."""

    device: Device
    aliases: tuple[str, ...] = ()  # what a mask may call it, beside its number
    problem: str | None = None  # why it cannot be used
    handle: Any = None  # the library's, valid while that is open


class Visible(NamedTuple):
    """What masks leave of a vendor's cards."""

    cards: list[Card]
    remarks: tuple[str, ...] = ()  # about entries that name no card


class Health(NamedTuple):
    """What checks of a device have shown. A check that was not made is never under ``passed``."""

    problems: tuple[str, ...] = ()  # each keeps the device out of use
    unchecked: tuple[str, ...] = ()  # checks that this machine did not allow
    unsupported: tuple[str, ...] = ()  # checks that such a device does not have
    passed: tuple[str, ...] = ()

    def __or__(self, other: Health) -> Health:
        return Health(*(own + more for own, more in zip(self, other, strict=True)))


class Vendor(Protocol):
    """One maker's library and device masks. No method creates a device context."""

    name: str
    library: str  # the Python module
    masks: tuple[str, ...]  # the variables that hide its cards
    #: Whether the library can be trusted not to end the process that lists its cards.
    is_safe: bool

    def open(self) -> AbstractContextManager[Any]:
        """The started library, or None without a driver. Any other failure is raised."""

    def cards(self, library: Any, environ: Mapping[str, str]) -> list[Card]:
        """All of them, whatever the masks hide, in the order in which masks count."""

    def health(self, library: Any, card: Card) -> Health:
        """By the card's counters. Raises if they should be there and cannot be read."""

    def visible(self, cards: Sequence[Card], environ: Mapping[str, str]) -> Visible:
        """Those that the masks in ``environ`` leave, each with its ``ray_id``."""

    def mask(self, devices: Sequence[Device]) -> dict[str, str]:
        """The variables under which a process sees these of the vendor's devices, or none."""


def optional(query: Callable[[], T]) -> T | None:
    """For a detail that nothing depends on. Never for a check of health."""
    try:
        return query()
    except Exception:  # cards, drivers and containers differ in which queries they answer
        return None


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def ecc_health(errors: int) -> Health:
    if errors:
        return Health(problems=(f"it has had {count(errors, 'uncorrected ECC error')}",))
    return Health(passed=("no uncorrected ECC errors",))


def entries(devices: Sequence[Device]) -> str:
    """The value of a mask. Suites often parse it as integers, so it holds indices where it can."""
    return ",".join(device.selector or str(device.index) for device in devices)


def changed(card: Card, **fields: Any) -> Card:
    return card._replace(device=dataclasses.replace(card.device, **fields))


def select(cards: Sequence[Card], variable: str, environ: Mapping[str, str]) -> Visible:
    """Apply a mask as CUDA, ROCR and HIP do: by numbers, or by the beginnings of UUIDs.

    The first entry that names no card, or one for the second time, ends the list. The slices of a
    card have one number. Ray calls a GPU by its entry, or without a mask by its number.
    """
    numbers = list(dict.fromkeys(card.device.index for card in cards))
    if variable not in environ:
        return Visible([_numbered(card, numbers.index(card.device.index)) for card in cards])
    chosen: list[Card] = []
    named: list[Card] = []
    for entry in environ[variable].split(","):
        word = entry.strip()
        if word.isdecimal():
            found = [c for c in cards if [c.device.index] == numbers[int(word) : int(word) + 1]]
        else:
            found = _by_alias(cards, word)
            if not found and word.startswith("GPU-") and any(card.problem for card in cards):
                # A lost card does not tell its UUID, and should not take the next ones with it.
                lost = [card for card in cards if card.problem and card not in named]
                named, chosen = named + lost, chosen + lost
                continue
        if not found or any(card in named for card in found):
            remark = f"{variable}: {word!r} names no further card, which ends the list"
            return Visible(chosen, (remark,) if cards and word not in ("", "-1") else ())
        named += found
        chosen += [changed(card, ray_id=entry) for card in found]
    return Visible(chosen)


def _numbered(card: Card, number: int) -> Card:
    """An outer mask may have named it already."""
    return changed(card, ray_id=card.device.ray_id or str(number))


def _by_alias(cards: Sequence[Card], word: str) -> list[Card]:
    matches = [
        (card, alias)
        for card in cards
        for alias in card.aliases
        if word and alias.lower().startswith(word.lower())
    ]
    is_unique = len({(card.device.index, alias) for card, alias in matches}) == 1
    return [card for card, _ in matches] if is_unique else []
