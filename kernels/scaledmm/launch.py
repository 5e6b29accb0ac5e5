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

from scaledmm import direct
from scaledmm.device.variant import Constants
from scaledmm.interpreter import LANGUAGE_LOCK, interpret
from scaledmm.targets import Target

Tensors = Mapping[str, torch.Tensor]
PLANS_KEPT = 4096


def empty(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    # By position, torch would first try the shape against other signatures, for a microsecond.
    return torch.empty(size=shape, dtype=dtype, device=device)


def device_of(tensors: Tensors) -> torch.device:
    return one_device({name: tensor.device for name, tensor in tensors.items()})


def one_device(devices: Mapping[str, torch.device]) -> torch.device:
    distinct = set(devices.values())
    if len(distinct) > 1:
        places = ", ".join(f"{name} on {device}" for name, device in devices.items())
        raise ValueError(f"all tensors must be on one device: {places}")
    return distinct.pop()


#: A tensor's device and the fields of its Spec, as a plain tuple: that is quicker to make.
Layout = tuple[torch.device, torch.Size, tuple[int, ...], torch.dtype, bool]


def layout_of(x: torch.Tensor) -> Layout:
    return x.device, x.shape, x.stride(), x.dtype, x.data_ptr() % 16 == 0


class Spec(NamedTuple):
    """All that a plan may depend on in a tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    aligned: bool = True  # to 16 bytes

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Spec:
        return cls(*layout_of(tensor)[1:])


@dataclasses.dataclass(frozen=True)
class Slot:
    """Stands for the first element of the tensor called ``name``, read as ``dtype``."""

    name: str
    dtype: torch.dtype
    aligned: bool = True

    def data_ptr(self) -> int:
        """Triton specialises a kernel on its pointers' alignment."""
        return 0 if self.aligned else 1


class _Loaded(NamedTuple):
    """The two ways to launch a kernel that is on a device."""

    ordinary: Callable[..., None]
    quick: direct.Direct | None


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
        self._loaded: dict[torch.device, _Loaded] = {}

    def run(self, tensors: Tensors, device: torch.device) -> None:
        if not self.programs:
            return
        loaded = self._loaded.get(device)
        if not loaded and (device.type == "cpu" or not isinstance(self.kernel, triton.JITFunction)):
            values = self._bind(lambda slot: tensors[slot.name].detach().view(slot.dtype))
            interpret(self.kernel, self.programs, values)
        elif device.index != torch.cuda.current_device():
            with torch.cuda.device(device):
                self.run(tensors, device)
        else:
            ordinary, quick = loaded or self._load(device)
            if quick is None or quick.is_watched():
                ordinary(*self._bind(lambda slot: tensors[slot.name]))
            else:
                quick(tensors)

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

    def _load(self, device: torch.device) -> _Loaded:
        """Later calls skip Triton's look-up by argument, which takes longer than a small kernel."""
        grid = (self.programs, 1, 1)
        with LANGUAGE_LOCK:
            compiled = self.kernel.run(*self._values, grid=grid, warmup=True, **self.options)
            ordinary = compiled[grid]
        quick = direct.prepare(compiled, self.programs, self._values, device.index)
        loaded = self._loaded[device] = _Loaded(ordinary, quick)
        return loaded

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
