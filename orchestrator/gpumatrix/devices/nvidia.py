"""NVIDIA's cards and their MIG slices, through NVML."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gpumatrix.devices import vendor
from gpumatrix.devices.vendor import Card, Health, Visible, optional
from gpumatrix.model import Device

#: The driver's ``pynvml``, as it arrives with gpumatrix's code on a node that may have none.
SHIPPED_NVML = "gpumatrix.devices.shipped_pynvml"

# Values of nvmlReturn_t.
_NO_PERMISSION, _NOT_FOUND, _GPU_IS_LOST = 4, 6, 15
_NO_DRIVER = (9, 12)  # DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND
_UNSUPPORTED = (3, 13, 22)  # NOT_SUPPORTED, FUNCTION_NOT_FOUND, VGPU_ECC_NOT_SUPPORTED
_PROHIBITED = 2  # a compute mode


class Nvidia:
    name = "nvidia"
    library = "pynvml"
    masks: tuple[str, ...] = ("CUDA_VISIBLE_DEVICES",)
    is_safe = True

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        """NVML counts its users, so threads may open and close it independently."""
        nvml = _bindings()
        try:
            if nvml is not None:
                nvml.nvmlInit()
        except Exception as error:
            if _status(error) not in _NO_DRIVER:
                raise
            nvml = None
        try:
            yield nvml
        finally:
            if nvml is not None:
                optional(nvml.nvmlShutdown)

    def cards(self, library: Any, environ: Mapping[str, str]) -> list[Card]:
        cards: list[Card] = []
        number = library.nvmlDeviceGetCount()
        for index in range(number):
            try:
                cards += _cards_at(library, index)
            except Exception as error:
                if _status(error) != _NO_PERMISSION:  # CUDA does not count such a card either
                    device = Device("", "", "", index, vendor=self.name)
                    cards.append(Card(device, problem=vendor.describe(error)))
        # CUDA's numbers are NVML's only while every card is whole and answers.
        if len(cards) == number and not any(c.problem or c.device.selector for c in cards):
            return cards
        return [vendor.changed(card, selector=card.device.uuid) for card in cards]

    def health(self, library: Any, card: Card) -> Health:
        return _ecc(library, card.handle) | _spare_rows(library, card.handle)

    def visible(self, cards: Sequence[Card], environ: Mapping[str, str]) -> Visible:
        return vendor.select(cards, "CUDA_VISIBLE_DEVICES", environ)

    def mask(self, devices: Sequence[Device]) -> dict[str, str]:
        return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": vendor.entries(devices)}


NVIDIA = Nvidia()


def _bindings() -> Any:
    for name in (NVIDIA.library, SHIPPED_NVML):
        with contextlib.suppress(ImportError):
            return importlib.import_module(name)
    return None


def _status(error: Exception) -> int | None:
    """Bindings that lack a function are as a driver that lacks it."""
    return _UNSUPPORTED[1] if isinstance(error, AttributeError) else getattr(error, "value", None)


def _text(value: str | bytes) -> str:
    """Bindings before 11.515 give bytes."""
    return value.decode() if isinstance(value, bytes) else value


def _cards_at(nvml: Any, index: int) -> list[Card]:
    handle = nvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
    mode = optional(lambda: nvml.nvmlDeviceGetComputeMode(handle))
    uuid = _text(nvml.nvmlDeviceGetUUID(handle))
    device = Device(
        id="",
        hardware="",
        node="",
        vendor=NVIDIA.name,
        name=_text(nvml.nvmlDeviceGetName(handle)),
        index=index,
        uuid=uuid,
        arch=f"sm_{major}{minor}",
        memory=_memory(nvml, handle),
        driver=_text(nvml.nvmlSystemGetDriverVersion()),
        one_process=bool(mode),
    )
    whole = Card(device, (uuid,), handle=handle)
    if mode == _PROHIBITED:
        return [whole._replace(problem="its compute mode admits no process")]
    if not _is_sliced(nvml, handle):
        return [whole]
    return list(_slices(nvml, whole)) or [whole._replace(problem="MIG is on, and it has no slice")]


def _memory(nvml: Any, handle: Any) -> int | None:
    return optional(lambda: int(nvml.nvmlDeviceGetMemoryInfo(handle).total))


def _is_sliced(nvml: Any, handle: Any) -> bool:
    try:
        current, _pending = nvml.nvmlDeviceGetMigMode(handle)
    except Exception as error:
        if _status(error) in _UNSUPPORTED:
            return False
        raise
    return bool(current)


def _slices(nvml: Any, whole: Card) -> Iterator[Card]:
    for place in range(nvml.nvmlDeviceGetMaxMigDeviceCount(whole.handle)):
        try:
            handle = nvml.nvmlDeviceGetMigDeviceHandleByIndex(whole.handle, place)
        except Exception as error:
            if _status(error) not in (_NOT_FOUND, _NO_PERMISSION):  # empty, or another's
                raise
        else:
            yield _slice(nvml, whole, handle, place)


def _slice(nvml: Any, whole: Card, handle: Any, place: int) -> Card:
    """It keeps the card's handle, since the card has the counters."""
    uuid, memory = _text(nvml.nvmlDeviceGetUUID(handle)), _memory(nvml, handle)
    name = optional(lambda: _text(nvml.nvmlDeviceGetName(handle))) or ""
    profile = name.partition(" MIG ")[2] or f"{round((memory or 0) / 2**30)}gb"
    device = dataclasses.replace(
        whole.device,
        id=f".{place}",
        name=f"{whole.device.name} MIG {profile}",
        uuid=uuid,
        selector=uuid,
        memory=memory,
    )
    by_instances = optional(
        lambda: (
            f"MIG-{whole.device.uuid}/{nvml.nvmlDeviceGetGpuInstanceId(handle)}"
            f"/{nvml.nvmlDeviceGetComputeInstanceId(handle)}"
        )
    )
    return whole._replace(device=device, aliases=(*whole.aliases, uuid, by_instances or uuid))


def _ecc(nvml: Any, handle: Any) -> Health:
    kind, since = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
    try:
        return vendor.ecc_health(nvml.nvmlDeviceGetTotalEccErrors(handle, kind, since))
    except Exception as error:
        if _status(error) in _UNSUPPORTED:
            return Health(unsupported=("ECC counts",))
        if _status(error) == _NO_PERMISSION:
            return Health(unchecked=(f"ECC counts ({vendor.describe(error)})",))
        raise


def _spare_rows(nvml: Any, handle: Any) -> Health:
    try:
        *_, has_failed = nvml.nvmlDeviceGetRemappedRows(handle)
    except Exception as error:
        if _status(error) in _UNSUPPORTED:
            return Health(unsupported=("remapped rows",))
        if _status(error) == _GPU_IS_LOST:
            raise
        return Health(unchecked=(f"remapped rows ({vendor.describe(error)})",))
    if has_failed:
        return Health(problems=("it has failed to replace a bad row of its memory",))
    return Health(passed=("no failed row remapping",))
