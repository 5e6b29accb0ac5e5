"""The GPUs of this machine, as their vendors' libraries describe them."""

from __future__ import annotations

import importlib.util
import os
import socket
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpumatrix.devices.amd import AMD
from gpumatrix.devices.intel import INTEL
from gpumatrix.devices.isolation import NoAnswer, isolated
from gpumatrix.devices.nvidia import NVIDIA
from gpumatrix.devices.vendor import Card, Health, Vendor, describe
from gpumatrix.model import Device

VENDORS: Mapping[str, Vendor] = {vendor.name: vendor for vendor in (NVIDIA, AMD, INTEL)}
MASK_VARIABLES = tuple(name for vendor in VENDORS.values() for name in vendor.masks)
#: The masks under which a process sees no GPU of any vendor.
NO_GPU = {name: mask for vendor in VENDORS.values() for name, mask in vendor.mask(()).items()}

_LISTING_SECONDS = 25.0
_HEALTH_SECONDS = 60.0


class Discovery(NamedTuple):
    devices: list[Device]
    problems: tuple[str, ...]  # of cards and libraries that cannot be used
    remarks: tuple[str, ...]  # about the masks


def discover(environ: Mapping[str, str] = os.environ, node: str | None = None) -> list[Device]:
    """The usable devices that the masks in ``environ`` leave visible. Creates no device context."""
    return search(environ, node).devices


def search(environ: Mapping[str, str], node: str | None = None, wary: bool = False) -> Discovery:
    """With what is amiss. ``wary`` keeps even a safe library out of this process: it may hang."""
    devices: list[Device] = []
    problems: list[str] = []
    remarks: list[str] = []
    for vendor in filter(_is_installed, VENDORS.values()):
        try:
            if vendor.is_safe and not wary:
                cards = _list(vendor, environ)
            else:
                cards = isolated(
                    _list, vendor, dict(environ), without=MASK_VARIABLES, seconds=_LISTING_SECONDS
                )
        except Exception as error:
            problems.append(f"{vendor.library} cannot list the GPUs: {_reason(error)}")
            continue
        visible = vendor.visible(cards, environ)
        remarks += visible.remarks
        for device, _, problem, _ in visible.cards:
            if problem:
                problems.append(f"{vendor.name} card {device.index} is out of use: {problem}")
            else:
                devices.append(device)
    node, mixed = node or socket.gethostname(), len({device.vendor for device in devices}) > 1
    # A vendor's own id for a device tells apart the slices of one card.
    named = [
        replace(d, id=f"{node}:{d.vendor if mixed else ''}{d.index}{d.id}", node=node)
        for d in devices
    ]
    return Discovery(named, tuple(problems), tuple(remarks))


def with_mask(environ: Mapping[str, str], cards: Sequence[Device]) -> dict[str, str]:
    """A copy of ``environ`` under which a process sees ``cards`` and no other GPU."""
    masked = {name: value for name, value in environ.items() if name not in MASK_VARIABLES}
    for vendor in filter(_is_installed, VENDORS.values()):
        masked |= vendor.mask(())
    return masked | (VENDORS[str(cards[0].vendor)].mask(cards) if cards else {})


def still_named(cards: Sequence[Device]) -> list[Device]:
    """For a process that starts now: the loss of a card changes CUDA's numbers of the later ones.

    Only a safe library is quick enough to be asked this often. ``health`` notices for the others.
    """
    if not any(c.index and not c.selector and VENDORS[str(c.vendor)].is_safe for c in cards):
        return list(cards)
    try:
        listed = [card.device for card in _list(VENDORS[str(cards[0].vendor)], {})]
    except Exception:
        listed = []
    same = {(device.uuid, device.index) for device in listed if not device.selector}
    return [c if (c.uuid, c.index) in same else replace(c, selector=c.uuid) for c in cards]


def health(device: Device, environ: Mapping[str, str], seconds: float = _HEALTH_SECONDS) -> Health:
    """By its counters. Any thread may ask at any time. Failing to read them is a problem."""
    try:
        return isolated(_health, device, dict(environ), without=MASK_VARIABLES, seconds=seconds)
    except (NoAnswer, OSError) as error:
        library = VENDORS[str(device.vendor)].library
        return Health(problems=(f"{library} cannot read its health: {_reason(error)}",))


def _reason(error: Exception) -> str:
    return str(error) if isinstance(error, NoAnswer) else describe(error)


def _is_installed(vendor: Vendor) -> bool:
    """NVML's bindings travel with gpumatrix."""
    name = vendor.library
    return vendor is NVIDIA or name in sys.modules or importlib.util.find_spec(name) is not None


def _list(vendor: Vendor, environ: Mapping[str, str]) -> list[Card]:
    with vendor.open() as library:
        cards = [] if library is None else vendor.cards(library, environ)
    return [card._replace(handle=None) for card in cards]


def _health(device: Device, environ: Mapping[str, str]) -> Health:
    vendor = VENDORS[str(device.vendor)]
    with vendor.open() as library:
        cards = [] if library is None else vendor.cards(library, environ)
        for place, card in enumerate(cards):
            is_it = card.device.uuid == device.uuid if device.uuid else place == device.index
            if card.problem or not is_it:
                continue
            has_moved = card.device.index != device.index or any(c.problem for c in cards[:place])
            if has_moved and not (vendor.is_safe or device.selector):
                return Health(problems=("a card before it is lost, which changes its number",))
            return vendor.health(library, card)
    cause = next((c.problem for c in cards if c.problem and c.device.index == device.index), None)
    return Health(problems=(f"it no longer answers ({cause or 'the driver does not list it'})",))
