"""From a Triton kernel that is launched to all the functions that it is made of.

A compiled kernel's Python never runs, and a cached one is not even read. So the names in its code
are followed, as the compiler would follow them.
"""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator
from types import CodeType, FrameType, FunctionType, ModuleType, SimpleNamespace

from gpumatrix.model.inputs import InputKind
from gpumatrix.plugin.inputs.origins import Origin
from gpumatrix.plugin.inputs.trace import Trace


class Kernels:
    """Its handlers are called as a method of Triton's begins. It does not import triton."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._parts: dict[FunctionType, list[int]] = {}
        self._plain: set[type] = {int, float, bool, str, type(None)}

    def launched(self, code: CodeType, frame: FrameType) -> None:
        values = frame.f_locals
        self._note(values.get("self"), frame)
        arguments = (*values.get("args", ()), *values.get("kwargs", {}).values())
        if not self._plain.issuperset(map(type, arguments)):  # a function may be passed to it
            for argument in arguments:
                if type(argument) not in self._plain:
                    self._note(argument, frame)

    def read(self, code: CodeType, frame: FrameType) -> None:
        if self._asked_by_project(frame):
            self._note(frame.f_locals.get("self"), frame)

    def compiled(self, code: CodeType, frame: FrameType) -> None:
        if self._asked_by_project(frame):
            values = frame.f_locals
            self._note([values.get("fn"), values.get("constexprs")], frame)

    def _asked_by_project(self, frame: FrameType) -> bool:
        caller = frame.f_back
        origin = caller and self._trace.origin(caller.f_code.co_filename, caller.f_globals)
        return origin is Origin.PROJECT

    def _note(self, value: object, frame: FrameType) -> None:
        for function in self._held(value, frozenset(), set()):
            if function not in self._parts:
                self._parts[function] = list(self._made_of(function))
            self._trace.note_all(self._parts[function], frame)

    def _made_of(self, kernel: FunctionType) -> Iterator[int]:
        trace, waiting, seen = self._trace, [kernel], {kernel}
        while waiting:
            function = waiting.pop()
            origin = trace.origin(function.__code__.co_filename, function.__globals__)
            if origin is Origin.PROJECT:
                yield trace.number(trace.of_code(InputKind.KERNEL, function.__code__))
            elif origin in (Origin.TOOLCHAIN, Origin.STANDARD, Origin.RUNNER):
                continue
            names = frozenset(_names_in(function.__code__))
            values = [function.__globals__.get(name) for name in names]
            values += [function.__defaults__, function.__kwdefaults__]
            for cell in function.__closure__ or ():
                with contextlib.suppress(ValueError):  # it is empty
                    values.append(cell.cell_contents)
            new = set(self._held(values, names, set())) - seen
            seen |= new
            waiting += new

    def _held(self, value: object, names: frozenset[str], seen: set[int]) -> Iterator[FunctionType]:
        """The functions in a value. Of a module, only the attributes in ``names`` count."""
        kind = type(value)
        if kind in self._plain or id(value) in seen:
            return
        seen.add(id(value))
        inner: list[object] = []
        if isinstance(value, FunctionType):
            yield value
        elif issubclass(kind, ModuleType):
            inner = [vars(value).get(name) for name in names]
        elif isinstance(value, tuple | list):
            inner = list(value)
        elif isinstance(value, dict):
            inner = list(value.values())
        elif isinstance(value, staticmethod | classmethod):
            inner = [value.__func__]
        elif isinstance(value, type):
            if value.__module__ != "builtins":  # an aggregate, with functions for methods
                inner = [*vars(value).values(), *value.__bases__]
        elif any(str(base.__module__).startswith("triton.") for base in kind.__mro__):
            own = getattr(value, "__dict__", {})
            inner = [own.get("fn"), own.get("value")]  # a kernel, or a constexpr
        elif kind is SimpleNamespace or self._is_of_project(kind):  # such as a dataclass
            inner = gc.get_referents(value)  # its class and its fields; this runs no code of it
        else:
            self._plain.add(kind)
        for each in inner:
            yield from self._held(each, names, seen)

    def _is_of_project(self, kind: type) -> bool:
        namespace = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        file = namespace.get("__file__")
        return isinstance(file, str) and self._trace.origin(file, namespace) is Origin.PROJECT


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str):  # for getattr
            yield constant
