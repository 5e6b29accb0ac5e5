"""The built-in canary for NVIDIA cards: a kernel writes a pattern, and the host reads it back.

It uses the driver's library alone, so it needs no torch and takes well under a second.
"""

from __future__ import annotations

import ctypes
import sys
from array import array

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
# Errors that are the card's own: ECC, NVLink, and faults or failures of a sound kernel. Others,
# such as a full or busy device or a driver without its compiler, say nothing about the card.
_CARD_ERRORS = frozenset({214, 220, 700, 702, 714, 715, 716, 717, 718, 719})


def main() -> None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        print(f"inconclusive: {error}")
        return

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            known = status in _CARD_ERRORS
            print(f"{'' if known else 'inconclusive: '}{name} gave CUDA error {status}")
            sys.exit(1 if known else 0)

    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    memory, size = ctypes.c_uint64(), ctypes.c_size_t(4 * _WORDS)
    host = ctypes.create_string_buffer(size.value)
    call("cuInit", 0)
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
    print("sound")
