"""The built-in canary for NVIDIA cards: a kernel writes a pattern, and the host reads it back.

It uses the driver's library alone, so it needs no torch and takes well under a second.
"""

from __future__ import annotations

import ctypes
import sys
import uuid
from array import array

#: The exit status of a canary that could not be run, which says nothing about the card.
INCONCLUSIVE = 75

_WORDS = 1 << 18
_THREADS = 256
_FACTOR = 2654435761
_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry fill(.param .u64 out) {
    .reg .u32 %%r<4>;
    .reg .u64 %%a<2>;
    mov.u32 %%r0, %%ctaid.x;
    mov.u32 %%r1, %%tid.x;
    mad.lo.u32 %%r2, %%r0, %d, %%r1;
    mul.lo.u32 %%r3, %%r2, %d;
    ld.param.u64 %%a0, [out];
    mad.wide.u32 %%a1, %%r2, 4, %%a0;
    st.u32 [%%a1], %%r3;
    ret;
}
""" % (_THREADS, _FACTOR)
# Errors that are the card's own: ECC, NVLink, faults or failures of a sound kernel, and the
# "unknown error" of a card that has left the bus. Others, such as a full or busy device or a
# driver without its compiler, say nothing about the card.
_CARD_ERRORS = frozenset({214, 220, 700, 702, 714, 715, 716, 717, 718, 719, 999})


def main() -> None:
    """``[UUID]``, which the one visible device must have."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        print(error)
        sys.exit(INCONCLUSIVE)

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            print(f"{name} gave CUDA error {status}")
            sys.exit(1 if status in _CARD_ERRORS else INCONCLUSIVE)

    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    memory, size = ctypes.c_uint64(), ctypes.c_size_t(4 * _WORDS)
    host = ctypes.create_string_buffer(size.value)
    call("cuInit", 0)
    for expected in sys.argv[1:]:
        number, identity = ctypes.c_int(), ctypes.create_string_buffer(16)
        call("cuDeviceGetCount", ctypes.byref(number))
        call("cuDeviceGetUuid_v2", identity, 0)  # that of a MIG slice, not of its card
        seen = str(uuid.UUID(bytes=identity.raw))
        if number.value != 1 or not expected.endswith(seen):
            sys.exit(f"the mask for {expected} shows {number.value} devices, the first {seen}")
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), _PTX)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"fill")
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    grid, block = (_WORDS // _THREADS, 1, 1), (_THREADS, 1, 1)
    call("cuLaunchKernel", kernel, *grid, *block, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", host, memory, size)
    if host.raw != array("I", (i * _FACTOR % 2**32 for i in range(_WORDS))).tobytes():
        print("a kernel's result came back wrong")
        sys.exit(1)
    print("a kernel ran on this device through the driver, and its result is right")
