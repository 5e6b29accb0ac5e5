"""AMD's cards and their partitions, through amdsmi."""

from __future__ import annotations

import contextlib
import importlib
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpumatrix.devices import vendor
from gpumatrix.devices.vendor import Card, Health, Visible, optional
from gpumatrix.model import Device

# The market name of one product differs between drivers and clouds. Its PCI device ids do not.
_PRODUCTS = {
    ("MI100", "gfx908"): (0x738C,),
    ("MI210", "gfx90a"): (0x740F, 0x7410),
    ("MI250X", "gfx90a"): (0x7408, 0x740C),
    ("MI300A", "gfx942"): (0x74A0,),
    ("MI300X", "gfx942"): (0x74A1, 0x74A9, 0x74B5, 0x74BD),
    ("MI308X", "gfx942"): (0x74A2, 0x74A8, 0x74B6),
    ("MI325X", "gfx942"): (0x74A5, 0x74B9),
    ("MI350X", "gfx950"): (0x75A0, 0x75B0),
    ("MI355X", "gfx950"): (0x75A3, 0x75B3),
}
_PRODUCT_OF = {hex(number): product for product, ids in _PRODUCTS.items() for number in ids}
_PARTITIONED = ("gfx942", "gfx950")
_MODE_BY_PARTITIONS = {2: "DPX", 3: "TPX", 4: "QPX", 6: "CPX", 8: "CPX"}
# Values of amdsmi_status_t.
_NOT_SUPPORTED, _NO_PERMISSION, _DRIVER_NOT_LOADED = 2, 10, 34
_TRY_AGAIN = (9, 30)  # RETRY, BUSY: all processes of a machine share a mutex for each card
_PAUSES = (0.05, 0.2, 0.8)


class Amd:
    name = "amd"
    library = "amdsmi"
    masks: tuple[str, ...] = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    # One thread's shutdown ends it for all, and bindings for another ROCm overrun its structures.
    is_safe = False

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        try:
            smi = importlib.import_module(self.library)
        except (ModuleNotFoundError, OSError, KeyError):  # the last two: it found no ROCm
            yield None
            return
        try:
            _patiently(smi.amdsmi_init)
        except Exception as error:
            if _status(error) != _DRIVER_NOT_LOADED:
                raise
            yield None
            return
        try:
            yield smi
        finally:
            optional(smi.amdsmi_shut_down)

    def cards(self, library: Any, environ: Mapping[str, str]) -> list[Card]:
        handles = list(library.amdsmi_get_processor_handles())
        places = [_place(library, handle) for handle in handles]
        if None not in places:  # the runtime's order, which on some hosts is not amdsmi's
            handles = [handles[n] for n in sorted(range(len(places)), key=lambda n: places[n] or 0)]
        cards = [_card(library, handle, index) for index, handle in enumerate(handles)]
        if any(card.problem for card in cards):  # the runtime may or may not count that one
            cards = [_by_uuid(card, cards) for card in cards]
        return [_as_partition(library, card, cards) for card in cards]

    def health(self, library: Any, card: Card) -> Health:
        try:
            counts = _patiently(library.amdsmi_get_gpu_total_ecc_count, card.handle)
        except Exception as error:
            if _status(error) == _NOT_SUPPORTED:
                return Health(unsupported=("ECC counts",))
            if _status(error) == _NO_PERMISSION:
                return Health(unchecked=(f"ECC counts ({vendor.describe(error)})",))
            raise
        return vendor.ecc_health(int(counts["uncorrectable_count"]))

    def visible(self, cards: Sequence[Card], environ: Mapping[str, str]) -> Visible:
        """HIP numbers the cards that ROCR has left, and reads CUDA's mask if it has none."""
        outer = vendor.select(cards, "ROCR_VISIBLE_DEVICES", environ)
        variable = self.masks[0] if self.masks[0] in environ else "CUDA_VISIBLE_DEVICES"
        inner = vendor.select(outer.cards, variable, environ)
        return Visible(inner.cards, outer.remarks + inner.remarks)

    def mask(self, devices: Sequence[Device]) -> dict[str, str]:
        inner = ",".join(str(position) for position in range(len(devices)))
        return {
            "ROCR_VISIBLE_DEVICES": vendor.entries(devices),
            "HIP_VISIBLE_DEVICES": inner,
            "CUDA_VISIBLE_DEVICES": inner,
        }


AMD = Amd()


def _status(error: Exception) -> int | None:
    return getattr(error, "err_code", None)


def _patiently(query: Callable[..., Any], *arguments: Any) -> Any:
    for pause in _PAUSES:
        try:
            return query(*arguments)
        except Exception as error:
            if _status(error) not in _TRY_AGAIN:
                raise
        time.sleep(pause)
    return query(*arguments)


def _place(smi: Any, handle: Any) -> int | None:
    """Its node in the kernel's topology. The first query came with ROCm 6.4."""
    for query, key in (("enumeration_info", "hsa_id"), ("kfd_info", "node_id")):
        with contextlib.suppress(Exception):  # also for the value "N/A"
            return int(_patiently(getattr(smi, f"amdsmi_get_gpu_{query}"), handle)[key])
    return None


def _card(smi: Any, handle: Any, index: int) -> Card:
    try:
        asic = _patiently(smi.amdsmi_get_gpu_asic_info, handle)
    except Exception as error:
        return Card(Device("", "", "", index, vendor=AMD.name), problem=vendor.describe(error))
    name, arch = asic["market_name"], str(asic.get("target_graphics_version"))
    number = asic.get("device_id")
    if product := _PRODUCT_OF.get(hex(number) if isinstance(number, int) else str(number)):
        name, arch = f"AMD Instinct {product[0]}", product[1]
    driver = optional(lambda: str(smi.amdsmi_get_gpu_driver_info(handle)["driver_version"]))
    device = Device(
        id="",
        hardware="",
        node="",
        vendor=AMD.name,
        name=name,
        index=index,
        uuid=optional(lambda: str(_patiently(smi.amdsmi_get_gpu_device_uuid, handle))),
        arch=arch if re.fullmatch(r"gfx[0-9a-f]{3,4}", arch) else None,
        memory=optional(lambda: int(smi.amdsmi_get_gpu_vram_usage(handle)["vram_total"]) << 20),
        driver=None if driver == "N/A" else driver,
    )
    # Masks take HIP's UUID, which is made of the serial number and is not amdsmi's.
    hip_uuid = optional(lambda: str(smi.amdsmi_get_gpu_enumeration_info(handle)["hip_uuid"]))
    hip_uuid = hip_uuid or optional(lambda: f"GPU-{int(asic['asic_serial'], 16):016x}")
    aliases = (hip_uuid,) if hip_uuid and hip_uuid.removeprefix("GPU-").strip("0") else ()
    return Card(device, aliases, handle=handle)


def _by_uuid(card: Card, cards: Sequence[Card]) -> Card:
    if card.aliases and Counter(other.aliases for other in cards)[card.aliases] == 1:
        return vendor.changed(card, selector=card.aliases[0])
    if card.problem or not any(other.problem for other in cards[: card.device.index]):
        return card
    return card._replace(problem="a card before it is lost, and no UUID names it alone")


def _as_partition(smi: Any, card: Card, cards: Sequence[Card]) -> Card:
    """Partitions may share a UUID, and only a card's first knows the mode and the counters."""
    device = card.device
    if card.problem:
        return card
    alike = [other for other in cards if device.uuid and other.device.uuid == device.uuid]
    if len(alike) > 1:  # also cards without a serial number
        card = vendor.changed(card, uuid=f"{device.uuid}/{device.index}")
    if device.arch not in _PARTITIONED:
        return card
    siblings = [other for other in alike if card.aliases and other.aliases == card.aliases] or [
        card
    ]
    number = optional(lambda: int(smi.amdsmi_get_gpu_kfd_info(card.handle)["current_partition_id"]))
    # They follow each other, unless a container has been given only some.
    first = cards[device.index - number] if number and number <= device.index else siblings[0]
    mode = optional(lambda: smi.amdsmi_get_gpu_compute_partition(first.handle))
    if mode not in _MODE_BY_PARTITIONS.values():
        mode = _MODE_BY_PARTITIONS.get(len(siblings), "CPX" if number else None)
        first = siblings[0]
    if mode is None:
        return card
    return vendor.changed(card, name=f"{device.name} {mode}")._replace(handle=first.handle)
