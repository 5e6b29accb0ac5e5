"""What the library must know about the device that it plans for, and the SM carveout."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
import triton


class Target(NamedTuple):
    backend: str  # "cuda", "hip" or "cpu" (Triton's interpreter)
    arch: str  # "sm_90", "gfx942"
    processors: int  # SMs or compute units
    shared_memory: int  # bytes for one program

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm_")) if self.backend == "cuda" else 0

    @property
    def is_hopper(self) -> bool:
        return self.capability == 90

    @property
    def has_tensor_memory(self) -> bool:
        """Data-centre Blackwell. sm_120 and sm_121 multiply as Ada does."""
        return 100 <= self.capability < 120

    def has_format(self, dtype: torch.dtype) -> bool:
        """Whether the hardware multiplies and converts this 8-bit format itself."""
        if self.arch == "gfx942":
            return dtype == torch.float8_e4m3fnuz
        standard = self.capability >= 89 or self.arch == "gfx950"
        return standard and dtype in (torch.float8_e4m3fn, torch.float8_e5m2)


#: The GPUs that kernels can be planned and compiled for without having one.
KNOWN = {
    "sm_89": Target("cuda", "sm_89", 58, 99 * 1024),
    "sm_90": Target("cuda", "sm_90", 132, 227 * 1024),
    "sm_100": Target("cuda", "sm_100", 148, 227 * 1024),
    "gfx942": Target("hip", "gfx942", 304, 64 * 1024),
}
# Few processors, so that small problems take the persistent loops round more than once.
INTERPRETER = Target("cpu", "cpu", 3, 227 * 1024)


@functools.cache
def target_of(device: torch.device) -> Target:
    if device.type == "cpu" or triton.knobs.runtime.interpret:
        return INTERPRETER
    if device.type != "cuda":
        raise ValueError(f"scaledmm runs on NVIDIA and AMD GPUs and on the CPU, not on {device}")
    card = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        arch = card.gcnArchName.partition(":")[0]
        return Target("hip", arch, card.multi_processor_count, 64 * 1024)
    arch = f"sm_{card.major}{card.minor}"
    shared_memory = card.shared_memory_per_block_optin  # type: ignore[attr-defined, unused-ignore]
    return Target("cuda", arch, card.multi_processor_count, shared_memory)


_carveout: int | None = None


def set_sm_carveout(count: int | None) -> None:
    """Leave ``count`` SMs free of this process's products. ``None`` follows PyTorch's setting."""
    global _carveout
    if count is not None and (type(count) is not int or count < 0):
        raise ValueError(f"the SM carveout is {count!r}; it must be None, or an int of 0 or more")
    _carveout = count


def get_sm_carveout() -> int:
    """The number of SMs that products leave free."""
    if _carveout is not None:
        return _carveout
    return torch._C._get_sm_carveout_experimental() or 0


@contextlib.contextmanager
def sm_carveout(count: int | None) -> Iterator[None]:
    """:func:`set_sm_carveout` for the length of a ``with`` block."""
    before = _carveout
    set_sm_carveout(count)
    try:
        yield
    finally:
        set_sm_carveout(before)
