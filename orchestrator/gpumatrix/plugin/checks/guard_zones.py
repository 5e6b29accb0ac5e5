"""Gives tensors memory that is full of NaN, between zones that nothing may write to.

A tensor's storage is the middle of a larger buffer. So its offset, size, strides and alignment are
as usual, and only growing in place is not possible.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpumatrix.text import count

BEFORE, AFTER = 1024, 4096  # bytes; the first keeps the allocator's alignment
# Repeated, each is a quiet NaN in every float type of 16 bits or more, and a huge integer. They
# take turns, so that copying one tensor's zone into another's shows too.
_PATTERNS = range(0x7FF8, 0x7FFF)
# Freed buffers wait for their check until there are so many, or they hold so many bytes.
_MOST_FREED, _MOST_FREED_BYTES = 512, 256 << 20
_MARK = "has_guard_zones"


class _Buffer(NamedTuple):
    memory: Any  # of bytes
    size: int  # between the zones
    pattern: int
    tensor: str  # its type, and where it was made

    @property
    def zones(self) -> tuple[Any, Any]:
        end = BEFORE + self.size
        return self.memory[:BEFORE], self.memory[end : end + AFTER]

    @property
    def intact(self) -> bytes:
        """What the zones hold together."""
        repeated = self.pattern.to_bytes(2, "little") * (AFTER // 2 + 1)
        return repeated[:BEFORE] + repeated[self.size % 2 :][:AFTER]


class GuardZones:
    """Holds each buffer until its zones have been checked after its tensor's last use."""

    def __init__(self, torch: Any) -> None:
        self._torch, self._full = torch, torch.full
        self._numbers = itertools.count()
        self._live: dict[int, _Buffer] = {}
        self._freed: deque[_Buffer] = deque()
        self._freed_bytes = 0
        self._checking = threading.Lock()
        self._damage: list[str] = []

    def may_act(self) -> bool:
        """False while torch traces, transforms, captures or profiles what the program does."""
        torch = self._torch
        return not (
            torch._C._len_torch_dispatch_stack()
            or torch._C._functorch.peek_interpreter_stack() is not None
            or torch._C._get_tracing_state()
            or getattr(torch.autograd.profiler, "_is_profiler_enabled", False)
            or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    def surround(self, tensor: Any, place: str, keep_values: bool) -> None:
        """Move a fresh tensor, which has its storage to itself, between guard zones."""
        torch, number = self._torch, next(self._numbers)
        shape, strides, size = tensor.shape, tensor.stride(), tensor.untyped_storage().nbytes()
        values = tensor.untyped_storage() if keep_values else None
        tensor.set_()
        pattern = _PATTERNS[number % len(_PATTERNS)]
        words = (BEFORE + size + AFTER + 1) // 2
        memory = self._full((words,), pattern, dtype=torch.int16, device=tensor.device)
        storage = memory.untyped_storage()[BEFORE : BEFORE + size]
        tensor.set_(storage, 0, shape, strides)
        if values is not None:
            storage.copy_(values)
        elif tensor.element_size() == 1:
            storage.fill_(_loud_byte(tensor.dtype))
        kind = str(tensor.dtype).removeprefix("torch.")
        name = f"the {kind} tensor of shape {list(shape)} made at {place}"
        self._live[number] = _Buffer(memory.view(torch.uint8), size, pattern, name)
        setattr(storage, _MARK, True)
        weakref.finalize(storage, self._release, number).atexit = False

    def holds(self, tensor: Any) -> bool:
        return tensor.layout is self._torch.strided and hasattr(tensor.untyped_storage(), _MARK)

    def damage(self) -> list[str]:
        """The stray writes since the last call. It waits for the devices."""
        with self._checking:
            self._check([*self._live.copy().values(), *self._take_freed()])
            found, self._damage = self._damage, []
        return found

    def _release(self, number: int) -> None:
        buffer = self._live.pop(number)
        self._freed.append(buffer)
        self._freed_bytes += buffer.size
        due = len(self._freed) >= _MOST_FREED or self._freed_bytes >= _MOST_FREED_BYTES
        if due and self.may_act() and self._checking.acquire(blocking=False):
            try:
                self._check(self._take_freed())
            except RuntimeError:
                pass  # the device is broken, which the check after the test will find
            finally:
                self._checking.release()

    def _take_freed(self) -> list[_Buffer]:
        self._freed_bytes = 0
        return [self._freed.popleft() for _ in range(len(self._freed))]

    def _check(self, buffers: Sequence[_Buffer]) -> None:
        torch, by_device = self._torch, defaultdict(list)
        for buffer in {id(buffer): buffer for buffer in buffers}.values():
            by_device[buffer.memory.device].append(buffer)
        for device, alike in by_device.items():
            if device.type != "cpu":
                getattr(torch, device.type).synchronize(device)
            zones = torch.cat([zone for buffer in alike for zone in buffer.zones]).cpu()
            for position, buffer in enumerate(alike):
                start = zones.data_ptr() + position * (BEFORE + AFTER)
                if (found := ctypes.string_at(start, BEFORE + AFTER)) != buffer.intact:
                    self._damage.append(_described(buffer, found))
                    self._mend(buffer)

    def _mend(self, buffer: _Buffer) -> None:
        """So that a tensor which outlives its test does not fail the next one too."""
        torch = self._torch
        intact = torch.frombuffer(bytearray(buffer.intact), dtype=torch.uint8)
        with torch.inference_mode():  # it may have been made there
            for zone, part in zip(buffer.zones, intact.split([BEFORE, AFTER]), strict=True):
                zone.copy_(part)


def _loud_byte(dtype: Any) -> int:
    name = str(dtype)
    if name == "torch.bool":
        return 1
    return 0x80 if name.endswith("fnuz") else 0x7F if name == "torch.int8" else 0xFF


def _described(buffer: _Buffer, found: bytes) -> str:
    intact = buffer.intact
    changed = [n for n, byte in enumerate(found) if byte != intact[n]]
    sides = []
    if changed[0] < BEFORE:
        sides.append(f"up to {count(BEFORE - changed[0], 'byte')} before the start")
    if changed[-1] >= BEFORE:
        sides.append(f"up to {count(changed[-1] - BEFORE + 1, 'byte')} past the end")
    return f"stray write {' and '.join(sides)} of {buffer.tensor}"
