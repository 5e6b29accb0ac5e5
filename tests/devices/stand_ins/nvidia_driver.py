"""Stand-ins for libnvidia-ml and libcuda. The real Python bindings run on top of the first."""

import ctypes
import os
import uuid
from array import array

from stand_in_machine import cards, machine

INVALID, NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, NO_DRIVER, LOST = 2, 3, 4, 6, 9, 15


def uuid_of(number, place=None):
    own = uuid.UUID(int=(0xA0 + number) << 120 | (0 if place is None else place + 1) << 112 | 7)
    return f"GPU-{own}" if place is None else f"MIG-{own}"


def _put(reference, value):
    reference._obj.value = value
    return 0


def _put_handle(reference, number, place=-1):
    ctypes.c_void_p.from_buffer(reference._obj).value = (number + 1) << 8 | place + 1
    return 0


def _on_card(function):
    def call(self, handle, *arguments):
        number, place = divmod(ctypes.cast(handle, ctypes.c_void_p).value, 256)
        card = {**cards("nvidia")[number - 1], "place": place - 1 if place else None}
        return LOST if card.get("lost") else function(self, card, *arguments)

    return call


class Nvml:
    def nvmlInitWithFlags(self, flags):
        return machine().get("nvidia_init", 0 if cards("nvidia") else NO_DRIVER)

    def nvmlShutdown(self):
        return 0

    def nvmlSystemGetDriverVersion(self, text, size):
        text.value = b"580.1"
        return 0

    def nvmlDeviceGetCount_v2(self, number):
        return _put(number, len(cards("nvidia")))  # also those that are lost or forbidden

    def nvmlDeviceGetHandleByIndex_v2(self, index, handle):
        card = cards("nvidia")[index.value]
        if card.get("lost") or card.get("forbidden"):
            return LOST if card.get("lost") else NO_PERMISSION
        return _put_handle(handle, index.value)

    @_on_card
    def nvmlDeviceGetName(self, card, text, size):
        part = "" if card["place"] is None else f" MIG {card['slices'][card['place']]}"
        text.value = (card.get("name", "NVIDIA H100 80GB HBM3") + part).encode()
        return 0

    @_on_card
    def nvmlDeviceGetUUID(self, card, text, size):
        text.value = uuid_of(card["number"], card["place"]).encode()
        return 0

    @_on_card
    def nvmlDeviceGetCudaComputeCapability(self, card, major, minor):
        if card["place"] is not None:
            return INVALID
        return _put(major, card.get("sm", 90) // 10) or _put(minor, card.get("sm", 90) % 10)

    @_on_card
    def nvmlDeviceGetMemoryInfo(self, card, memory):
        if "slices" in card and card["place"] is None:
            return NO_PERMISSION
        memory._obj.total = (80 if card["place"] is None else 10) << 30
        return 0

    @_on_card
    def nvmlDeviceGetComputeMode(self, card, mode):
        return _put(mode, card.get("mode", 0))

    @_on_card
    def nvmlDeviceGetMigMode(self, card, current, pending):
        return _put(current, "slices" in card) if card.get("sm", 90) >= 90 else NOT_SUPPORTED

    @_on_card
    def nvmlDeviceGetMaxMigDeviceCount(self, card, number):
        return _put(number, 7)

    @_on_card
    def nvmlDeviceGetMigDeviceHandleByIndex(self, card, place, handle):
        if not any(card["slices"][place.value : place.value + 1]):
            return NOT_FOUND
        return _put_handle(handle, card["number"], place.value)

    @_on_card
    def nvmlDeviceGetGpuInstanceId(self, card, number):
        return _put(number, 7 + card["place"])

    @_on_card
    def nvmlDeviceGetComputeInstanceId(self, card, number):
        return _put(number, 0)

    @_on_card
    def nvmlDeviceGetTotalEccErrors(self, card, kind, since, number):
        refusals = {"absent": NOT_SUPPORTED, "forbidden": NO_PERMISSION, "broken": 999}
        return refusals.get(card.get("counters")) or _put(number, 2 if card.get("bad") else 0)

    @_on_card
    def nvmlDeviceGetRemappedRows(self, card, corrected, uncorrected, pending, failure):
        refusals = {"absent": NOT_SUPPORTED, "forbidden": NO_PERMISSION}
        return refusals.get(card.get("counters")) or _put(failure, card.get("no_spare_rows", 0))


def seen_by_cuda(environ):
    """The UUIDs that a process sees. CUDA numbers only the cards that it can open."""
    usable = [c for c in cards("nvidia") if not (c.get("lost") or c.get("forbidden"))]
    first = [uuid_of(card["number"], 0 if "slices" in card else None) for card in usable]
    slices = [uuid_of(c["number"], n) for c in usable for n in range(len(c.get("slices", ())))]
    names = {**{name: name for name in first + slices}, **dict(enumerate(first))}
    seen = []
    for entry in environ.get("CUDA_VISIBLE_DEVICES", ",".join(first)).split(","):
        if (name := names.get(int(entry) if entry.isdecimal() else entry)) is None:
            break
        seen.append(name)
    return seen


class Cuda:
    def __getattr__(self, name):
        return lambda *arguments: 0

    def cuInit(self, flags):
        return machine().get("cuda_init", 0 if seen_by_cuda(os.environ) else 100)

    def cuDeviceGetCount(self, number):
        return _put(number, len(seen_by_cuda(os.environ)))

    def cuDeviceGetUuid_v2(self, identity, device):
        identity.raw = uuid.UUID(seen_by_cuda(os.environ)[device][4:]).bytes
        return 0

    def cuMemcpyDtoH_v2(self, host, memory, size):
        host.raw = array("I", (n * 2654435761 % 2**32 for n in range(size.value // 4))).tobytes()
        return 0
