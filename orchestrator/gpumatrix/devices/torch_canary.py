"""A canary for any vendor: torch multiplies two matrices on the device, and the host checks."""

from __future__ import annotations

import importlib
import sys

from gpumatrix.devices.canary import INCONCLUSIVE

_SIZE = 256


def main() -> None:
    """``VENDOR``. The last line of the output says what happened."""
    try:
        torch = importlib.import_module("torch")
    except ModuleNotFoundError:
        print("torch is not installed")
        sys.exit(INCONCLUSIVE)
    kind = "xpu" if sys.argv[1] == "intel" else "cuda"
    seen = getattr(torch, kind).device_count()
    if seen != 1:
        sys.exit(f"torch {torch.__version__} sees {seen} devices under a mask for one")
    # Sums of such small integers are exact in any order, and in TF32.
    values = (torch.arange(_SIZE * _SIZE) % 7).reshape(_SIZE, _SIZE).float()
    there = values.to(kind)
    if not torch.equal((there @ there + 1).cpu(), values @ values + 1):
        sys.exit("a product came back wrong")
    print(f"torch {torch.__version__} multiplied two matrices correctly")
