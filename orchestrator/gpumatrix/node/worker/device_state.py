"""What a worker asks torch about its device, if the tests have imported torch."""

from __future__ import annotations

import functools
import sys
import warnings
from typing import Any


def return_spare_memory(sharing: int) -> None:
    """torch keeps freed memory for itself, which starves the device's other processes."""
    cuda = _cuda()
    if sharing > 1 and cuda is not None and cuda.is_initialized():
        reserved = cuda.memory_stats_as_nested_dict().get("reserved_bytes", {}).get("all", {})
        if reserved.get("current", 0) > _total_memory() / sharing / 2:
            cuda.empty_cache()


def why_invisible() -> str | None:
    cuda = _cuda()
    if cuda is None:
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if cuda.is_available():
            return None
    torch = sys.modules["torch"]
    if not (torch.version.cuda or torch.version.hip):
        return f"torch {torch.__version__} was built without GPU support"
    return "; ".join([f"torch {torch.__version__} sees no GPU", *(str(w.message) for w in caught)])


def _cuda() -> Any:
    return getattr(sys.modules.get("torch"), "cuda", None)


@functools.cache
def _total_memory() -> int:
    return int(_cuda().get_device_properties(0).total_memory)
