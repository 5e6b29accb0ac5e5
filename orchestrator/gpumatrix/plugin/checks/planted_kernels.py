"""Kernels with a planted bug, launched through NVIDIA's driver alone, so that any suite can."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import byref, c_int, c_uint, c_uint64, c_void_p

from gpumatrix.model.checks import Check

_BYTES = 256
_KERNEL = """
.version 7.0
.target sm_50
.address_size 64
.visible .entry %(name)s(.param .u64 memory)
{
    .reg .b64 base;
    .reg .b32 thread, place, value, start;
    .shared .align 4 .b32 exchange[64];
    ld.param.u64 base, [memory];
    cvta.to.global.u64 base, base;
    %(body)s
    ret;
}
"""
# Reads the word after its allocation.
_OUT_OF_BOUNDS = f"""
    ld.volatile.global.u32 value, [base+{_BYTES}];
    st.global.u32 [base], value;
"""
# Each thread reads what one of the other warp writes, with no barrier between.
_RACE = """
    mov.u32 thread, %tid.x;
    mov.u32 start, exchange;
    mad.lo.u32 place, thread, 4, start;
    st.volatile.shared.u32 [place], thread;
    xor.b32 thread, thread, 32;
    mad.lo.u32 place, thread, 4, start;
    ld.volatile.shared.u32 value, [place];
    st.global.u32 [base], value;
"""
_BUGS = {Check.MEMCHECK: (_OUT_OF_BOUNDS, 1), Check.RACECHECK: (_RACE, 64)}


def ptx_of(check: Check, name: str) -> str:
    return _KERNEL % {"name": name, "body": _BUGS[check][0]}


class PlantedKernels:
    """They have a context of their own on the first device. Every call may raise OSError."""

    def __init__(self, check: Check) -> None:
        self._check = check
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._context, self._memory, devices = c_void_p(), c_uint64(), c_int()
        self._call("cuInit", 0)
        self._call("cuDeviceGetCount", byref(devices))
        self._devices = range(devices.value)
        self._call("cuCtxCreate_v2", byref(self._context), 0, 0)
        try:
            self._call("cuMemAlloc_v2", byref(self._memory), ctypes.c_size_t(_BYTES))
        finally:
            self._call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def await_tests(self) -> bool:
        """Wait for the tests' own kernels. False if they have not used a device at all."""
        used = False
        for device in self._devices:
            active, context = c_int(), c_void_p()
            self._call("cuDevicePrimaryCtxGetState", device, byref(c_uint()), byref(active))
            if active.value:
                used = True
                self._call("cuDevicePrimaryCtxRetain", byref(context), device)
                with self._current(context):
                    self._driver.cuCtxSynchronize()  # an error here is the test's to get
                self._call("cuDevicePrimaryCtxRelease_v2", device)
        return used

    def launch(self, name: str) -> None:
        module, kernel = c_void_p(), c_void_p()
        arguments = (c_void_p * 1)(ctypes.addressof(self._memory))
        shape = (1, 1, 1, _BUGS[self._check][1], 1, 1)
        with self._current(self._context):
            self._call("cuModuleLoadData", byref(module), ptx_of(self._check, name).encode())
            self._call("cuModuleGetFunction", byref(kernel), module, name.encode())
            self._call("cuLaunchKernel", kernel, *shape, 0, None, arguments, None)
            self._driver.cuCtxSynchronize()  # the log says whether the bug was caught

    @contextlib.contextmanager
    def _current(self, context: c_void_p) -> Iterator[None]:
        self._call("cuCtxPushCurrent_v2", context)
        try:
            yield
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._driver, function)(*arguments):
            raise OSError(f"{function} gave CUDA error {status}")
