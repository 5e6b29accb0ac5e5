"""The variant ``poison``: torch's factories give tensors with guard zones, and NaN for empty."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Generator
from types import FrameType
from typing import Any

import pytest

from gpumatrix.model.checks import Check
from gpumatrix.plugin.checks.base import CheckPlugin, Found
from gpumatrix.plugin.checks.guard_zones import GuardZones
from gpumatrix.plugin.on_import import when_imported
from gpumatrix.plugin.records import Records
from gpumatrix.text import count

_EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_FILLED = (
    *("zeros", "zeros_like", "new_zeros", "ones", "ones_like", "new_ones"),
    *("full", "full_like", "new_full", "rand", "rand_like", "randn", "randn_like", "randint"),
)
_DEVICES = ("cpu", "cuda", "xpu")  # AMD's are "cuda" too
_LIBRARIES = ("torch.", "triton.")
_GRAPH_TREES = "torch._inductor.cudagraph_trees"
# A tensor with values is copied, and so needs twice its memory for a moment.
_MOST_COPIED = 256 << 20
_MOST_NAMED = 3
_NOT_RESIZABLE = "Trying to resize storage that is not resizable"  # torch has no type for it


class Poison(CheckPlugin):
    def __init__(self, worker: int, records: Records, root: str) -> None:
        super().__init__(Check.POISON, worker, records)
        self._root, self._pid = root + os.sep, os.getpid()
        self._zones: GuardZones | None = None
        self._torch: Any = None
        self._guarding = True
        self._allocations = 0
        self._devices: set[Any] = set()
        self._problems: dict[Any, str] = {}  # for each device on which a bug has been planted
        when_imported("torch", self._install)

    def pytest_collection_finish(self) -> None:
        self.tell_outside_tests(self.inspect())

    def pytest_runtest_logstart(self) -> None:
        self._allocations, self._guarding = 0, True

    @pytest.hookimpl(wrapper=True, trylast=True, specname="pytest_runtest_call")
    def pytest_runtest_call_resizable(self, item: pytest.Item) -> Generator[None, None, None]:
        """A storage that torch itself must grow has no room for zones: the test goes without."""
        __tracebackhide__ = True
        try:
            return (yield)
        except RuntimeError as error:
            if _NOT_RESIZABLE not in str(error):
                raise
        self._guarding = False
        item.runtest()

    def inspect(self) -> Found | None:
        damage, allocations = list(dict.fromkeys(self._damage())), self._allocations
        for device in self._devices - self._problems.keys():
            self._problems[device] = self._plant(device)
        self._allocations = allocations
        if allocations:
            how = "" if self._guarding else ", without guard zones"
            self.report = self.report._replace(subject=count(allocations, "allocation") + how)
        for problem in filter(None, self._problems.values()):
            self.cannot_vouch(problem)
        return Found("\n".join(damage[:_MOST_NAMED])) if damage else None

    def _damage(self) -> list[str]:
        try:
            return self._zones.damage() if self._zones else []
        except RuntimeError as error:
            self.cannot_vouch(f"the guard zones could not be read: {error}")
            return []

    def _plant(self, device: Any) -> str:
        """Leave a value unwritten, and write one past the end. Empty if both are caught."""
        torch, guarding, self._guarding = self._torch, self._guarding, True
        try:
            planted = self._empty(4, dtype=torch.float32, device=device)
            planted[:3] = 0
            if self._zones and self._zones.holds(planted):
                end = planted.data_ptr() + planted.nbytes
                beyond = torch._C._construct_storage_from_data_pointer(end, planted.device, 4)
                planted.new_empty(0).set_(beyond, 0, (1,), (1,)).zero_()
            caught = bool(planted.sum().isnan()) and len(self._damage()) == 1
        except Exception as error:
            return f"its planted bug could not be run on {device}: {error}"
        finally:
            self._guarding = guarding
        return "" if caught else f"it missed its planted bug on {device}"

    def _install(self) -> None:
        try:
            self._replace_factories()
        except (AttributeError, ImportError) as error:  # the project's import must succeed
            self._problems[None] = f"this torch lacks what it needs: {error}"

    def _replace_factories(self) -> None:
        torch = self._torch = sys.modules["torch"]
        zones = GuardZones(torch)  # with the factories as they are
        # `with torch.device(...)` knows the factories by identity, from its first use on.
        constructors = importlib.import_module("torch.utils._device")._device_constructors()
        script = importlib.import_module("torch.jit._builtins")
        for name in (*_EMPTY, *_FILLED):
            owner = torch.Tensor if name.startswith("new_") else torch
            original = getattr(owner, name)
            setattr(owner, name, self._factory(original, name in _FILLED))
            if original in constructors:
                constructors.add(getattr(owner, name))
            if operator := script._find_builtin(original):
                script._register_builtin(getattr(owner, name), operator)
        for name in ("resize_", "resize_as_"):
            setattr(torch.Tensor, name, self._resizer(getattr(torch.Tensor, name)))
        self._empty, self._zones = torch.empty, zones

    def _factory(self, original: Callable[..., Any], has_values: bool) -> Callable[..., Any]:
        is_compiling = self._torch.compiler.is_compiling

        @functools.wraps(original)
        def factory(*args: Any, **kwargs: Any) -> Any:
            tensor = original(*args, **kwargs)
            if not is_compiling() and kwargs.get("out") is None and not kwargs.get("pin_memory"):
                self._take(tensor, has_values, sys._getframe(1))
            return tensor

        factory.__module__ = "torch"  # where pickle and torch.fx look for it
        factory.__qualname__ = factory.__name__
        return factory

    def _take(self, tensor: Any, has_values: bool, caller: FrameType) -> None:
        torch, zones = self._torch, self._zones
        if not (
            zones
            and type(tensor) is torch.Tensor
            and not str(caller.f_globals.get("__name__")).startswith(_LIBRARIES)
            and zones.may_act()
            and tensor.device.type in _DEVICES
            and tensor.layout is torch.strided
            and not (tensor.is_quantized or tensor.is_nested)
            and tensor.numel()
            and not (has_values and tensor.nbytes > _MOST_COPIED)
            and os.getpid() == self._pid
            and not _in_graph_pool(caller)
        ):
            return
        if needs_grad := tensor.requires_grad:
            tensor.requires_grad_(False)
        if self._guarding:
            zones.surround(tensor, self._place(caller), has_values)
        elif not has_values:
            tensor.untyped_storage().fill_(1 if tensor.dtype is torch.bool else 0xFF)
        if needs_grad:
            tensor.requires_grad_()
        self._allocations += 1
        self._devices.add(tensor.device)

    def _place(self, caller: FrameType) -> str:
        """A conftest's own wrapper around a factory is not where a tensor is made."""
        while caller.f_back and caller.f_code.co_filename.endswith("conftest.py"):
            if not caller.f_back.f_code.co_filename.startswith(self._root):
                break
            caller = caller.f_back
        return f"{caller.f_code.co_filename.removeprefix(self._root)}:{caller.f_lineno}"

    def _resizer(self, original: Callable[..., Any]) -> Callable[..., Any]:
        torch = self._torch

        @functools.wraps(original)
        def resize(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            plain = not torch.compiler.is_compiling() and type(tensor) is torch.Tensor
            if plain and self._zones and self._zones.may_act() and self._zones.holds(tensor):
                layout = tensor.storage_offset(), tensor.shape, tensor.stride()
                try:
                    return original(tensor, *args, **kwargs)
                except RuntimeError:  # it grows, so it moves, as it would have anyway
                    tensor.set_(tensor.untyped_storage().clone(), *layout)
            return original(tensor, *args, **kwargs)

        return resize


def _in_graph_pool(caller: FrameType) -> bool:
    """torch.compile's CUDA graphs account for each block of their pool, in their warm-up too."""
    frame: FrameType | None = caller if _GRAPH_TREES in sys.modules else None
    while frame and frame.f_globals.get("__name__") != _GRAPH_TREES:
        frame = frame.f_back
    return frame is not None
