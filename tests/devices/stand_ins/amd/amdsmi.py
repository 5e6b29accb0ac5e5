"""A stand-in for amdsmi 7.0, with the keys, the formats and the errors of its bindings.

As in the library, one ``amdsmi_shut_down`` ends it for all threads, and frees its handles.
"""

import os
import signal
import time

from stand_in_machine import cards, machine

NOT_SUPPORTED, API_FAILED, NO_PERM, BUSY, NOT_INIT, DRIVER_NOT_LOADED = 2, 7, 10, 30, 32, 34
MODES = {1: "SPX", 2: "DPX", 4: "QPX", 8: "CPX"}

if machine().get("amd_mismatch") == "symbol":
    raise AttributeError("/opt/rocm/lib/libamd_smi.so: undefined symbol: amdsmi_get_gpu_cper")
if machine().get("amd_mismatch") == "no ROCm":
    print("Unable to find libamd_smi.so library")
    raise KeyError("libamd_smi.so")

_handles = None
_refused = set()


class AmdSmiException(Exception):
    pass


class AmdSmiLibraryException(AmdSmiException):
    def __init__(self, err_code):
        super().__init__(f"Error code:\n\t{err_code}")
        self.err_code = err_code


def _partitions():
    own = [{**c, "part": n} for c in cards("amd") for n in range(c.get("partitions", 1))]
    return [{**card, "node": 2 + n} for n, card in enumerate(own)]  # the processors come first


def _hip_uuid(card):
    return f"GPU-{0xB0 + card['number']:x}{'5' * 14}"


def amdsmi_init():
    global _handles
    if not cards("amd"):
        raise AmdSmiLibraryException(DRIVER_NOT_LOADED)
    _handles = _partitions()[::-1]  # its order is not the runtime's


def amdsmi_shut_down():
    global _handles
    _handles = None


def amdsmi_get_processor_handles():
    if _handles is None:
        raise AmdSmiLibraryException(NOT_INIT)
    return list(_handles)


def _check(card, needs_card=True):
    if _handles is None:
        raise AmdSmiLibraryException(NOT_INIT)
    if needs_card and card.get("lost"):
        raise AmdSmiLibraryException(API_FAILED)


def amdsmi_get_gpu_enumeration_info(card):
    _check(card, needs_card=False)
    if machine().get("rocm", "7.0") < "6.4":
        raise AttributeError("amdsmi_get_gpu_enumeration_info")
    return {"hsa_id": card["node"], "hip_id": card["node"] - 2, "hip_uuid": _hip_uuid(card)}


def amdsmi_get_gpu_kfd_info(card):
    _check(card, needs_card=False)
    return {"kfd_id": 1, "node_id": card["node"], "current_partition_id": card["part"]}


def amdsmi_get_gpu_asic_info(card):
    _check(card)
    if machine().get("amd_mismatch") == "layout":
        os.kill(os.getpid(), signal.SIGSEGV)
    return {
        "market_name": card.get("name", "AMD Instinct MI300X"),
        "device_id": card.get("device_id", "0x74a1"),
        "asic_serial": "0x" + _hip_uuid(card)[4:].upper(),
        "target_graphics_version": card.get("arch", "gfx942"),
    }


def amdsmi_get_gpu_device_uuid(card):
    _check(card)
    part = card["part"] if card.get("own_uuids") else 0
    return f"{card['number']:02x}{part:02x}74a1-0000-1000-8055-555555555555"


def amdsmi_get_gpu_compute_partition(card):
    _check(card)
    if card["part"]:
        raise AmdSmiLibraryException(NOT_SUPPORTED)
    return MODES[card.get("partitions", 1)]


def amdsmi_get_gpu_vram_usage(card):
    _check(card)
    return {"vram_total": 196592 // card.get("partitions", 1), "vram_used": 283}


def amdsmi_get_gpu_driver_info(card):
    _check(card)
    return {"driver_name": "amdgpu", "driver_version": "6.12.12", "driver_date": "N/A"}


def amdsmi_get_gpu_total_ecc_count(card):
    time.sleep(card.get("seconds", 0.01))  # it reads a file for each block
    _check(card)
    if card.get("counters") == "busy" and card["node"] not in _refused:
        _refused.add(card["node"])
        raise AmdSmiLibraryException(BUSY)
    refusals = {"absent": NOT_SUPPORTED, "forbidden": NO_PERM, "broken": API_FAILED}
    if code := NOT_SUPPORTED if card["part"] else refusals.get(card.get("counters")):
        raise AmdSmiLibraryException(code)
    errors = 2 if card.get("bad") else 0
    return {"correctable_count": 0, "uncorrectable_count": errors, "deferred_count": 0}


def seen_by_runtime(environ):
    """The places in the topology that a process sees: HIP counts what ROCR has left."""
    seen = [(n, card) for n, card in enumerate(_partitions()) if not card.get("lost")]
    inner = environ.get("HIP_VISIBLE_DEVICES", environ.get("CUDA_VISIBLE_DEVICES"))
    for mask in (environ.get("ROCR_VISIBLE_DEVICES"), inner):
        if mask is not None:
            names = {_hip_uuid(one[1]): one for one in seen}
            names |= {str(n): one for n, one in enumerate(seen)}
            seen = [names[entry] for entry in mask.split(",") if entry in names]
    return [n for n, _ in seen]
