"""The part of torch that drives this process's GPUs, if the tests have imported torch."""

from __future__ import annotations

import sys
from typing import Any

#: torch's types of device. AMD's cards go by "cuda" too, and Intel's by "xpu".
KINDS = ("cuda", "xpu")


def modules() -> dict[str, Any]:
    """``torch.cuda`` and ``torch.xpu``, which have the same functions."""
    torch = sys.modules.get("torch")
    return {kind: module for kind in KINDS if (module := getattr(torch, kind, None)) is not None}


def initialized() -> dict[str, Any]:
    """Those that have touched a device. Asking touches none."""
    # Before 2.3, torch.xpu is whatever an extension has put there.
    able = ((kind, m) for kind, m in modules().items() if hasattr(m, "is_initialized"))
    return {kind: module for kind, module in able if module.is_initialized()}
