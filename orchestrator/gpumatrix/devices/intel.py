"""Intel's cards and their tiles, through Level Zero's Sysman and its bindings, pyzes."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpumatrix.devices import vendor
from gpumatrix.devices.vendor import Card, Health, Visible, optional
from gpumatrix.model import Device

# By the upper byte of the PCI device id.
_ARCHS = {0x0B: "pvc", 0x56: "dg2", 0x64: "lnl", 0xE2: "bmg"}
_INTEGRATED = 1  # of zes_device_property_flags_t
_NO_CARD = "9999"  # the driver takes an empty mask for none at all
_MEMORY_PROBLEMS = {3: "critical", 4: "to be replaced"}  # of zes_mem_health_t
_MEMORY_STATES = {1: "sound", 2: "degraded, with corrected errors"}


class LevelZeroError(Exception):
    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} gave {status:#x}")
        self.status = status


class Intel:
    name = "intel"
    library = "pyzes"
    masks: tuple[str, ...] = ("ZE_AFFINITY_MASK", "ONEAPI_DEVICE_SELECTOR")
    is_safe = False  # it cannot be shut down, and reads the mask as it starts

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        try:
            zes = importlib.import_module(self.library)
        except (ModuleNotFoundError, OSError):  # it loads Level Zero on import
            yield None
            return
        status = zes.zesInit(0)
        if status not in (zes.ZE_RESULT_SUCCESS, zes.ZE_RESULT_ERROR_UNINITIALIZED):
            raise LevelZeroError("zesInit", status)
        yield None if status else zes

    def cards(self, library: Any, environ: Mapping[str, str]) -> list[Card]:
        """As in torch, each tile is a device, and a discrete card hides the integrated ones."""
        has_tiles = environ.get("ZE_FLAT_DEVICE_HIERARCHY") != "COMPOSITE"
        cards: list[Card] = []
        discrete: list[Card] = []
        for driver in _handles(library, "zesDriverGet", library.zes_driver_handle_t)[:1]:
            for handle in _handles(library, "zesDeviceGet", library.zes_device_handle_t, driver):
                own, is_integrated = _tiles(library, handle, len(cards), has_tiles)
                cards += own
                discrete += [] if is_integrated else own
        return discrete or cards

    def health(self, library: Any, card: Card) -> Health:
        try:
            states = {state.health for state in _memories(library, *card.handle)}
        except LevelZeroError as error:
            if error.status == library.ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS:
                return Health(unchecked=(f"memory health ({error})",))
            if error.status != library.ZE_RESULT_ERROR_UNSUPPORTED_FEATURE:
                raise
            states = set()
        worst = max(states, default=0)
        if worst in _MEMORY_PROBLEMS:
            return Health(problems=(f"its memory is {_MEMORY_PROBLEMS[worst]}",))
        if worst in _MEMORY_STATES:
            return Health(passed=(f"memory {_MEMORY_STATES[worst]}",))
        return Health(unsupported=("memory health",))

    def visible(self, cards: Sequence[Card], environ: Mapping[str, str]) -> Visible:
        """Level Zero's mask keeps the cards' order, and passes over an entry that names none.

        SYCL's selector then counts what is left.
        """
        left = Visible([vendor.changed(card, ray_id=str(n)) for n, card in enumerate(cards)])
        if mask := environ.get("ZE_AFFINITY_MASK"):
            numbered = {str(card.device.index): card for card in cards}
            left = _chosen(numbered, mask, "ZE_AFFINITY_MASK", names_them=True)
        selector = environ.get("ONEAPI_DEVICE_SELECTOR", "")
        if found := re.fullmatch(r"(?:level_zero|\*):([0-9,]+)", selector):
            numbered = {str(number): card for number, card in enumerate(left.cards)}
            inner = _chosen(numbered, found[1], "ONEAPI_DEVICE_SELECTOR", names_them=not mask)
            left = Visible(inner.cards, left.remarks + inner.remarks)
        return left

    def mask(self, devices: Sequence[Device]) -> dict[str, str]:
        return {"ZE_AFFINITY_MASK": vendor.entries(devices) or _NO_CARD}


INTEL = Intel()


def _chosen(cards: Mapping[str, Card], mask: str, variable: str, names_them: bool) -> Visible:
    entries = {entry.strip(): entry for entry in mask.split(",")}
    chosen = [
        vendor.changed(card, ray_id=entries[number]) if names_them else card
        for number, card in cards.items()
        if number in entries
    ]
    strays = sorted(entries.keys() - {*cards, _NO_CARD}) if cards else []
    return Visible(chosen, tuple(f"{variable}: {word!r} names no device" for word in strays))


def _call(zes: Any, function: str, *arguments: Any) -> None:
    if status := getattr(zes, function)(*arguments):
        raise LevelZeroError(function, status)


def _handles(zes: Any, function: str, kind: Any, *owner: Any) -> list[Any]:
    number = ctypes.c_uint32(0)
    _call(zes, function, *owner, ctypes.byref(number), None)
    handles = (kind * number.value)()
    if number.value:
        _call(zes, function, *owner, ctypes.byref(number), handles)
    return list(handles)


def _tiles(zes: Any, handle: Any, index: int, has_tiles: bool) -> tuple[list[Card], bool]:
    """A card's devices, numbered from ``index``, and whether it is integrated.

    A failure is raised: without this card's number of tiles, the next cards have no index.
    """
    more = zes.zes_device_ext_properties_t(stype=zes.ZES_STRUCTURE_TYPE_DEVICE_EXT_PROPERTIES)
    properties = zes.zes_device_properties_t(
        stype=zes.ZES_STRUCTURE_TYPE_DEVICE_PROPERTIES, pNext=ctypes.addressof(more)
    )
    _call(zes, "zesDeviceGetProperties", handle, ctypes.byref(properties))
    is_integrated = bool(more.flags & _INTEGRATED)
    number = properties.numSubdevices if has_tiles and not is_integrated else 0
    identity = uuid.UUID(bytes=bytes(properties.core.uuid.id))
    cards = []
    for tile in range(number) or [None]:
        device = Device(
            id="",
            hardware="",
            node="",
            vendor=INTEL.name,
            name=(properties.core.name or properties.modelName).decode(),
            index=index + (tile or 0),
            uuid=str(identity) if tile is None else f"{identity}/{tile}",
            arch=_ARCHS.get(properties.core.deviceId >> 8),
            memory=_memory(zes, handle, tile),
            driver=properties.driverVersion.decode() or None,
        )
        cards.append(Card(device, handle=(handle, tile)))
    return cards, is_integrated


def _memory(zes: Any, handle: Any, tile: int | None) -> int | None:
    return optional(lambda: sum(state.size for state in _memories(zes, handle, tile))) or None


def _memories(zes: Any, handle: Any, tile: int | None) -> Iterator[Any]:
    for module in _handles(zes, "zesDeviceEnumMemoryModules", zes.zes_mem_handle_t, handle):
        properties = zes.zes_mem_properties_t(stype=zes.ZES_STRUCTURE_TYPE_MEM_PROPERTIES)
        _call(zes, "zesMemoryGetProperties", module, ctypes.byref(properties))
        if tile is None or not properties.onSubdevice or properties.subdeviceId == tile:
            state = zes.zes_mem_state_t(stype=zes.ZES_STRUCTURE_TYPE_MEM_STATE)
            _call(zes, "zesMemoryGetState", module, ctypes.byref(state))
            yield state
