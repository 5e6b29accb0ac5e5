"""GPUs that run nothing: Triton's real compiler and launcher, on a stand-in for libcuda.

Tensors say that they are on a CUDA device, and lie in the host's memory. Making a ``StandIn``
changes torch and Triton for good, so it needs a process of its own.
"""

import contextlib
import ctypes
import os
import re
import subprocess
import threading
import types
from pathlib import Path
from typing import NamedTuple

import torch
from triton import knobs
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime import driver

from scaledmm.targets import KNOWN

_DLPACK_CUDA = 2
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Config(ctypes.Structure):
    _fields_ = [
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_memory", ctypes.c_uint),
        ("stream", ctypes.c_uint64),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    ]


class Launched(NamedTuple):
    """All that the driver was given for one launch."""

    kernel: str
    function: int
    device: int
    grid: tuple
    block: tuple
    shared_memory: int
    stream: int
    attribute_count: int
    parameters: list  # the bytes of each, as many as the kernel's PTX declares


class _Current(threading.local):
    device = 0
    stream = 0


def on_gpu(tensor, index=0):
    """The same memory, labelled as a CUDA device's."""
    capsule = torch._C._to_dlpack(tensor)
    (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)[:] = (
        _DLPACK_CUDA,
        index,
    )
    return torch._C._from_dlpack(capsule)


def moved(values, index=0):
    """A call's arguments, with each tensor on the GPU."""
    if isinstance(values, list | tuple):
        return [moved(value, index) for value in values]
    return on_gpu(values, index) if torch.is_tensor(values) else values


class StandIn:
    """``arches`` name the devices, in order. ``current`` is each thread's device and stream."""

    def __init__(self, folder, arches):
        library = Path(folder, "libcuda.so.1")
        source = Path(__file__).with_name("stand_in_cuda.c")
        flags = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
        subprocess.run(["cc", *flags, "-o", library, source], check=True)
        self._library = ctypes.CDLL(str(library))
        os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
        self.current, self._targets = _Current(), [KNOWN[arch] for arch in arches]
        self._kernels = {}
        self._replace_torchs_cuda()
        driver.set_active(CudaDriver())
        knobs.runtime.kernel_load_end_hook.add(self._note_kernel)

    def _replace_torchs_cuda(self):
        current, cuda = self.current, torch.cuda

        def properties(device):
            target = self._targets[device.index]
            return types.SimpleNamespace(
                major=target.capability // 10,
                minor=target.capability % 10,
                multi_processor_count=target.processors,
                shared_memory_per_block_optin=target.shared_memory,
            )

        @contextlib.contextmanager
        def switch(device):
            before, current.device = current.device, device.index
            try:
                yield
            finally:
                current.device = before

        cuda._lazy_init, cuda.device, cuda.get_device_properties = lambda: None, switch, properties
        cuda.current_device = lambda: current.device
        cuda.get_device_capability = lambda index: divmod(self._targets[index].capability, 10)
        # Each device has streams of its own.
        torch._C._cuda_getCurrentRawStream = lambda index: current.stream + index

    def _note_kernel(self, module, function, name, files, digest):
        ptx = Path(files[f"{name}.ptx"]).read_text()
        declared = ptx[ptx.index(".entry") :].partition(")")[0]
        found = re.findall(r"\.param.*?\.[ubsf](\d+) .*?(?:\[(\d+)\])?,?$", declared, re.MULTILINE)
        self._kernels[function] = name, [int(bits) // 8 * int(count or 1) for bits, count in found]

    @contextlib.contextmanager
    def recording(self):
        """Gives the list of the launches made inside, by any thread."""
        launches = []

        @ctypes.CFUNCTYPE(
            None, ctypes.POINTER(_Config), ctypes.c_uint64, ctypes.POINTER(ctypes.c_void_p)
        )
        def on_launch(pointer, function, parameters):
            config, (name, sizes) = pointer.contents, self._kernels[function]
            launches.append(
                Launched(
                    *(name, function, self.current.device, tuple(config.grid), tuple(config.block)),
                    *(config.shared_memory, config.stream, config.attribute_count),
                    [ctypes.string_at(parameters[i], size) for i, size in enumerate(sizes)],
                )
            )

        hook = ctypes.c_void_p.in_dll(self._library, "on_launch")
        hook.value = ctypes.cast(on_launch, ctypes.c_void_p).value
        try:
            yield launches
        finally:
            hook.value = None
