"""What a worker asks torch about its device, if the tests have imported torch."""

from __future__ import annotations

import functools
import sys
import warnings

from gpumatrix.plugin import torch_device


def return_spare_memory(sharing: int) -> None:
    """torch keeps freed memory for itself, which starves the device's other processes."""
    for kind, module in torch_device.initialized().items() if sharing > 1 else ():
        reserved = module.memory_stats_as_nested_dict().get("reserved_bytes", {}).get("all", {})
        if reserved.get("current", 0) > _total_memory(kind) / sharing / 2:
            module.empty_cache()


def why_invisible() -> str | None:
    modules = torch_device.modules()
    if not modules:
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if any(module.is_available() for module in modules.values()):
            return None
    torch = sys.modules["torch"]
    if not any(getattr(torch.version, name, None) for name in ("cuda", "hip", "xpu")):
        return f"torch {torch.__version__} was built without GPU support"
    return "; ".join([f"torch {torch.__version__} sees no GPU", *(str(w.message) for w in caught)])


@functools.cache
def _total_memory(kind: str) -> int:
    return int(torch_device.modules()[kind].get_device_properties(0).total_memory)
