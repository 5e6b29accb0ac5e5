"""The GPUs of this machine, as NVML and amdsmi describe them."""

from __future__ import annotations

import contextlib
import importlib
import os
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gpumatrix.model import Device

T = TypeVar("T")

MASK_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
#: The driver's ``pynvml``, as it arrives with gpumatrix's code on a node that may have none.
SHIPPED_NVML = "gpumatrix.devices.shipped_pynvml"


def discover(environ: Mapping[str, str] = os.environ, node: str | None = None) -> list[Device]:
    """The cards that the device masks in ``environ`` leave visible. Creates no device context."""
    nvidia = _masked(_nvidia_cards(), environ.get("CUDA_VISIBLE_DEVICES"))
    # HIP numbers the cards that ROCR has left, and reads CUDA's mask when it has none of its own.
    amd = _masked(_amd_cards(), environ.get("ROCR_VISIBLE_DEVICES"))
    hip_mask = environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))
    amd = _masked(amd, hip_mask)
    node, mixed = node or socket.gethostname(), bool(nvidia and amd)
    return [
        replace(card, id=f"{node}:{card.vendor if mixed else ''}{card.index}", node=node)
        for card in nvidia + amd
    ]


def with_mask(environ: Mapping[str, str], cards: Sequence[Device]) -> dict[str, str]:
    """A copy of ``environ`` under which a process sees ``cards`` and no other GPU."""
    masked = {name: value for name, value in environ.items() if name not in MASK_VARIABLES}
    if cards and cards[0].vendor == "amd":
        masked["ROCR_VISIBLE_DEVICES"] = ",".join(str(card.index) for card in cards)
        inner = ",".join(str(position) for position in range(len(cards)))
        masked["HIP_VISIBLE_DEVICES"] = masked["CUDA_VISIBLE_DEVICES"] = inner
    else:
        # Suites often parse the mask as integers, so it holds indices, in NVML's order.
        masked["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        masked["CUDA_VISIBLE_DEVICES"] = ",".join(str(card.index) for card in cards)
    return masked


def uncorrected_ecc_errors(card: Device) -> int:
    """Uncorrected memory errors since the driver was loaded; 0 where the card does not tell."""
    if card.vendor == "amd":
        with _amdsmi() as smi:
            if smi is None:
                return 0
            handle = _amd_handles(smi)[card.index]
            counts = _optional(lambda: smi.amdsmi_get_gpu_total_ecc_count(handle)) or {}
            return int(counts.get("uncorrectable_count", 0))
    with nvml() as lib:
        if lib is None:
            return 0
        errors = _optional(
            lambda: lib.nvmlDeviceGetTotalEccErrors(
                lib.nvmlDeviceGetHandleByIndex(card.index),
                lib.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
                lib.NVML_VOLATILE_ECC,
            )
        )
        return int(errors or 0)


def nvml() -> contextlib.AbstractContextManager[Any]:
    """The initialised ``pynvml`` module, or None on a machine without NVIDIA's driver."""
    return _library(("pynvml", SHIPPED_NVML), "nvmlInit", "nvmlShutdown")


def _amdsmi() -> contextlib.AbstractContextManager[Any]:
    return _library(("amdsmi",), "amdsmi_init", "amdsmi_shut_down")


@contextlib.contextmanager
def _library(names: Sequence[str], start: str, stop: str) -> Iterator[Any]:
    module = None
    for name in names:
        with contextlib.suppress(ImportError, OSError, KeyError):
            module = importlib.import_module(name)
            break
    try:
        getattr(module, start)()
    except Exception:  # no bindings, no driver or no card: each has its own exception type
        yield None
        return
    try:
        yield module
    finally:
        getattr(module, stop)()


def _optional(query: Callable[[], T]) -> T | None:
    """Cards, drivers and containers differ in which queries they answer."""
    try:
        return query()
    except Exception:
        return None


def _nvidia_cards() -> list[Device]:
    with nvml() as lib:
        if lib is None:
            return []
        cards = (_nvidia_card(lib, index) for index in range(lib.nvmlDeviceGetCount()))
        return [card for card in cards if card]


def _nvidia_card(lib: Any, index: int) -> Device | None:
    handle = _optional(lambda: lib.nvmlDeviceGetHandleByIndex(index))
    if handle is None:  # fallen off the bus; its siblings still work
        return None
    major, minor = lib.nvmlDeviceGetCudaComputeCapability(handle)
    return Device(
        id="",
        hardware="",
        node="",
        vendor="nvidia",
        name=lib.nvmlDeviceGetName(handle),
        index=index,
        uuid=lib.nvmlDeviceGetUUID(handle),
        arch=f"sm_{major}{minor}",
        memory=_optional(lambda: int(lib.nvmlDeviceGetMemoryInfo(handle).total)),
        driver=lib.nvmlSystemGetDriverVersion(),
        one_process=bool(_optional(lambda: lib.nvmlDeviceGetComputeMode(handle))),
    )


def _amd_handles(smi: Any) -> list[Any]:
    """Handles in the runtime's order, which on some hosts is not amdsmi's."""
    handles = list(smi.amdsmi_get_processor_handles())
    ordered = _optional(
        lambda: sorted(handles, key=lambda h: int(smi.amdsmi_get_gpu_enumeration_info(h)["hsa_id"]))
    )
    return ordered or handles


def _amd_cards() -> list[Device]:
    with _amdsmi() as smi:
        if smi is None:
            return []
        return [_amd_card(smi, handle, index) for index, handle in enumerate(_amd_handles(smi))]


def _amd_card(smi: Any, handle: Any, index: int) -> Device:
    asic = smi.amdsmi_get_gpu_asic_info(handle)
    return Device(
        id="",
        hardware="",
        node="",
        vendor="amd",
        name=asic["market_name"],
        index=index,
        uuid=_optional(lambda: str(smi.amdsmi_get_gpu_device_uuid(handle))),
        arch=asic.get("target_graphics_version"),
        memory=_optional(lambda: int(smi.amdsmi_get_gpu_vram_usage(handle)["vram_total"]) << 20),
        driver=_optional(lambda: str(smi.amdsmi_get_gpu_driver_info(handle)["driver_version"])),
    )


def _masked(cards: list[Device], mask: str | None) -> list[Device]:
    """Like the runtimes, stop at the first entry that names no card."""
    if mask is None:
        return cards
    visible = []
    for entry in (part.strip() for part in mask.split(",")):
        if entry.isdecimal():
            found = cards[int(entry) : int(entry) + 1]
        else:
            found = [card for card in cards if entry and (card.uuid or "").startswith(entry)]
        if len(found) != 1:
            break
        visible += found
    return visible
