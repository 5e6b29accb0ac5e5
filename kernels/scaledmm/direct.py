"""Calls the C function of Triton's CUDA launcher without the Python around it.

That Python works out on every launch what is the same each time. Here it is worked out once, and
the driver gets the same launch with the same bytes: tests/scaledmm/direct_checks.py compares them.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor
from triton import knobs
from triton.runtime import driver


class Interface(NamedTuple):
    """Of the C functions of one release of Triton."""

    encoder: str  # the name of the one that makes a tensor map
    # What the one that launches takes between its flags and the kernel's arguments, from the
    # launcher and the kernel's packed metadata. Each None is a hook or scratch memory.
    middle: Callable[[Any, Any], tuple[Any, ...]]
    listed: bool  # the kernel's arguments come as one sequence


#: By the start of the SHA-256 of triton/backends/nvidia/driver.py, since forks and nightly builds
#: reuse version numbers. tests/scaledmm/direct_checks.py says how to admit another.
INTERFACES = {
    "4ad4b4440aa4a5ee": Interface(  # 3.6.0
        "fill_tma_descriptor", lambda _, packed: (None, None, packed, None, None, None), False
    ),
    "c8e0c12353f37b79": Interface(  # 3.9.0
        "fill_tma_descriptor_tiled",
        lambda run, packed: (packed, *[None] * 5, run.arg_annotations, run.kernel_signature),
        True,
    ),
}


@functools.cache
def interface_of(module: str) -> Interface | None:
    """``module`` is the name of the one that defines the launcher's class."""
    try:
        source = inspect.getsource(sys.modules[module])
    except (KeyError, OSError, TypeError):  # no source to know it by
        return None
    return INTERFACES.get(hashlib.sha256(source.encode()).hexdigest()[:16])


def prepare(compiled: Any, programs: int, values: Sequence[Any], device: int) -> Direct | None:
    """None where only Triton knows how to launch ``compiled``, which is loaded on ``device``.

    ``values`` are the kernel's arguments, with slots in the place of tensors.
    """
    launcher = compiled.run
    if (interface := interface_of(type(launcher).__module__)) is None:
        return None
    maps = getattr(compiled.metadata, "tensordesc_meta", None) or []
    function = launcher.launch
    if maps and inspect.isfunction(function):
        function = inspect.getclosurevars(function).nonlocals.get("launcher")
    if (
        not inspect.isbuiltin(function)
        or launcher.global_scratch_size
        or launcher.profile_scratch_size
        or compiled.metadata.instrumentation_mode
        or any(entry is None or entry["fp4_padded"] for entry in maps)
    ):
        return None
    return Direct(compiled, function, interface, programs, values, device)


class Direct:
    """One launch, ready but for its tensors and its stream. It keeps neither."""

    def __init__(
        self,
        compiled: Any,
        function: Callable[..., None],
        interface: Interface,
        programs: int,
        values: Sequence[Any],
        device: int,
    ) -> None:
        self._compiled, self._launcher, self._function = compiled, compiled.run, function
        self._programs, self._device, self._listed = programs, device, interface.listed
        encode = getattr(driver.active.utils, interface.encoder)
        self._stream_of = driver.active.get_current_stream
        self._fixed = (
            compiled.function,
            self._launcher.launch_cooperative_grid,
            self._launcher.launch_pdl,
            *interface.middle(self._launcher, compiled.packed_metadata),
        )
        self._arguments: list[Any] = []
        self._pointers: list[tuple[int, str]] = []
        self._maps: list[tuple[int, str, Callable[[int], object]]] = []
        for value in values:
            place = len(self._arguments)
            self._arguments.append(value)
            if hasattr(value, "base"):
                entry = compiled.metadata.tensordesc_meta[len(self._maps)]
                self._maps.append((place, value.base.name, _encoder(encode, value, entry)))
                self._arguments += [*value.shape, *value.strides]
            elif hasattr(value, "data_ptr"):
                self._pointers.append((place, value.name))

    def is_watched(self) -> bool:
        """Whether a profiler or another tool expects launches to go through Triton."""
        enter, leave = knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook
        return bool(
            getattr(enter, "calls", enter)
            or getattr(leave, "calls", leave)
            # Reading ``run`` also tells a tool that has replaced this property of the launch.
            or self._compiled.run is not self._launcher
        )

    def __call__(self, tensors: Mapping[str, Tensor]) -> None:
        arguments = self._arguments.copy()
        for place, name in self._pointers:
            arguments[place] = tensors[name].data_ptr()
        for place, name, encoder in self._maps:
            arguments[place] = _tensor_map(encoder, tensors[name].data_ptr())
        stream = self._stream_of(self._device)
        if self._listed:
            self._function(self._programs, 1, 1, stream, *self._fixed, arguments)
        else:
            self._function(self._programs, 1, 1, stream, *self._fixed, *arguments)


@functools.lru_cache(4096)
def _tensor_map(encoder: Callable[[int], object], address: int) -> object:
    """A map only describes memory, so it holds for whichever tensor next has this address."""
    return encoder(address)


def _encoder(
    encode: Callable[..., object], descriptor: Any, entry: Mapping[str, Any]
) -> Callable[[int], object]:
    """Makes a tensor map from its address. ``entry`` is what the compiler says of it."""
    from triton.backends.nvidia.driver import TMA_DTYPE_DEVICE_TO_HOST

    geometry = (
        entry["swizzle"],
        entry["elem_size"],
        TMA_DTYPE_DEVICE_TO_HOST[entry["elem_type"]],
        entry["block_size"],
        descriptor.shape,
        descriptor.strides,
        int(descriptor.padding == "nan"),
    )
    return lambda address: encode(address, *geometry)
