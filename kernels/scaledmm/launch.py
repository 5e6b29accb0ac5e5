"""A kernel launch as a value: planned from tensors' metadata, then run, interpreted or compiled.

Planning never sees a tensor, so a plan can be cached, and made for a GPU that is not there.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import create_function_from_signature

from scaledmm.device.variant import Constants
from scaledmm.interpreter import LANGUAGE_LOCK, interpret
from scaledmm.targets import Target

Tensors = Mapping[str, torch.Tensor]
PLANS_KEPT = 4096


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def device_of(tensors: Tensors) -> torch.device:
    devices = {tensor.device for tensor in tensors.values()}
    if len(devices) > 1:
        places = ", ".join(f"{name} on {tensor.device}" for name, tensor in tensors.items())
        raise ValueError(f"all tensors must be on one device: {places}")
    return devices.pop()


class Spec(NamedTuple):
    """All that a plan may depend on in a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    aligned: bool = True  # to 16 bytes

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Spec:
        return cls(tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr() % 16 == 0)


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for the first element of the tensor called ``name``, read as ``dtype``."""

    name: str
    dtype: torch.dtype
    aligned: bool = True

    def data_ptr(self) -> int:
        """Triton specialises a kernel on its pointers' alignment."""
        return 0 if self.aligned else 1


@dataclasses.dataclass
class Launch:
    kernel: Any
    programs: int
    arguments: dict[str, Any]  # numbers, constants, slots, and descriptors of slots
    options: dict[str, Any]  # num_warps, num_stages...

    def __post_init__(self) -> None:
        self.options = {"enable_fp_fusion": True, **self.options}  # Triton's default is changing
        self._values = [_for_triton(self.arguments[name]) for name in self.kernel.arg_names]
        self._slots = [(i, v) for i, v in enumerate(self._values) if isinstance(v, Slot)]
        self._descriptors = [(i, v) for i, v in enumerate(self._values) if hasattr(v, "base")]
        self._runners: dict[int, Callable[..., None]] = {}

    def run(self, tensors: Tensors, device: torch.device) -> None:
        if not self.programs:
            return
        if device.type == "cpu" or not isinstance(self.kernel, triton.JITFunction):
            values = self._bind(lambda slot: tensors[slot.name].detach().view(slot.dtype))
            interpret(self.kernel, self.programs, values)
        elif device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                self.run(tensors, device)
        else:
            runner = self._runners.get(device.index) or self._load(device.index)
            runner(*self._bind(lambda slot: tensors[slot.name]))

    def compile(self, target: Target) -> Any:
        """Triton's compiled kernel, specialised as a launch on ``target`` would be."""
        gpu = (
            GPUTarget("cuda", target.capability, 32)
            if target.backend == "cuda"
            else GPUTarget("hip", target.arch, 64)
        )
        backend, kernel = make_backend(gpu), self.kernel
        binder = create_function_from_signature(kernel.signature, kernel.params, backend)
        bound, specialisation, rest = binder(*self._values, **self.options)
        options, signature, constants, attributes = kernel._pack_args(
            backend, dict(self.options), bound, specialisation, rest
        )
        source = ASTSource
        if kernel.is_gluon():
            from triton.experimental.gluon._runtime import GluonASTSource

            source = GluonASTSource
        with LANGUAGE_LOCK:
            program = source(kernel, signature, constants, attributes)
            return triton.compile(program, target=gpu, options=options.__dict__)

    def _load(self, index: int) -> Callable[..., None]:
        """Later calls skip Triton's look-up by argument, which takes longer than a small kernel."""
        grid = (self.programs, 1, 1)
        with LANGUAGE_LOCK:
            compiled = self.kernel.run(*self._values, grid=grid, warmup=True, **self.options)
        runner: Callable[..., None] = compiled[grid]
        self._runners[index] = runner
        return runner

    def _bind(self, tensor_for: Callable[[Slot], torch.Tensor]) -> list[Any]:
        values = self._values.copy()
        for index, slot in self._slots:
            values[index] = tensor_for(slot)
        for index, descriptor in self._descriptors:
            values[index] = copy.copy(descriptor)
            values[index].base = tensor_for(descriptor.base)
        return values


def _for_triton(value: Any) -> Any:
    """Triton takes the fields of a constant as constants only if each says that it is one."""
    if not isinstance(value, Constants):
        return value
    return type(value)(**{name: tl.constexpr(field) for name, field in vars(value).items()})
