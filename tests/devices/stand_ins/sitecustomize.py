"""In each new Python, NVIDIA's libraries are their stand-ins, and Ray counts the AMD cards."""

import ctypes
import sys
import types

from stand_in_machine import cards

_real = ctypes.CDLL


def _load(name, *arguments, **options):
    if name not in ("libnvidia-ml.so.1", "libcuda.so.1"):
        return _real(name, *arguments, **options)
    import nvidia_driver

    return nvidia_driver.Cuda() if name == "libcuda.so.1" else nvidia_driver.Nvml()


ctypes.CDLL = _load

# Ray has its own copy of rocm_smi's bindings.
_smi = sys.modules["ray._private.thirdparty.pyamdsmi"] = types.ModuleType("pyamdsmi")
_smi.smi_initialize = _smi.smi_shutdown = lambda: None
_smi.smi_get_device_count = lambda: len(cards("amd"))
