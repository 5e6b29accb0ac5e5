"""In each new Python, NVIDIA's two libraries are their stand-ins."""

import ctypes

_real = ctypes.CDLL


def _load(name, *arguments, **options):
    if name not in ("libnvidia-ml.so.1", "libcuda.so.1"):
        return _real(name, *arguments, **options)
    import nvidia_driver

    return nvidia_driver.Cuda() if name == "libcuda.so.1" else nvidia_driver.Nvml()


ctypes.CDLL = _load
