"""Describes a kernel by all that Triton's code generator reads of it, wherever its lines are.

That is its text, the functions that it calls, and the value of each global that one of them names.
It includes values reached through a module, such as ``config.BLOCK``, which Triton's own key lacks.
"""

from __future__ import annotations

import ast
import functools
import hashlib
import inspect
import json
import os
import re
import sys
from collections import ChainMap
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.runtime.jit import JITCallable

from gpumatrix.plugin.packages import is_packaged

#: What a record may name without a file: the parts of Triton's language, and ``math``.
LANGUAGE = re.compile(
    r"math|triton|triton\.(language|experimental\.gluon|_C\.libtriton\.ir)(\.\w+)*"
)
#: The classes that ``triton.jit``, ``gluon.jit`` and ``triton.constexpr_function`` make.
KINDS = {
    "JITFunction": "triton.runtime.jit",
    "ConstexprFunction": "triton.runtime.jit",
    "GluonJITFunction": "triton.experimental.gluon._runtime",
}
_TRITON = os.path.dirname(triton.__file__) + os.sep
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


class Mentions(NamedTuple):
    """The names in a function's text."""

    dotted: tuple[str, ...]  # each as far as it goes, such as "tl.math.exp"
    local: frozenset[str]  # parameters, and what is assigned to
    imports: bool


@functools.lru_cache(4096)
def mentions(text: str) -> Mentions:
    tree = ast.parse(text)
    nodes = list(ast.walk(tree))
    inner = {id(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    dotted = {name for node in nodes if id(node) not in inner and (name := _dotted(node))}
    local = {node.arg for node in nodes if isinstance(node, ast.arg)}
    local |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    imports = any(isinstance(node, ast.Import | ast.ImportFrom) for node in nodes)
    return Mentions(tuple(sorted(dotted)), frozenset(local), imports)


def _dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Attribute):
        return (owner := _dotted(node.value)) and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def file_in(root: str, function: Any) -> str | None:
    """Its file from the tree's root; "" for an installed module; None for generated code."""
    file, module = function.fn.__code__.co_filename, str(function.fn.__module__)
    relative = os.path.relpath(os.path.realpath(file), os.path.realpath(root))
    if not relative.startswith(os.pardir) and not is_packaged(relative):
        return relative
    stem = os.sep + module.replace(".", os.sep)
    return "" if file.endswith((f"{stem}.py", f"{stem}{os.sep}__init__.py")) else None


class Description:
    """A kernel and the constants of one specialisation, as JSON values.

    Two that have the same ``content`` and are ``complete`` compile to the same instructions.
    """

    def __init__(self, kernel: Any, constants: Mapping[tuple[int, ...], Any], root: str) -> None:
        self._root = root
        self._numbers: dict[int, int] = {}
        #: False if some value could be described only by its ``repr``.
        self.complete = True
        #: False if compiling it in another process would lose something.
        self.replayable = getattr(kernel, "_repr", None) is None
        #: For each function: what it is; where its lines are; and how to find it again.
        self.content: list[Any] = []
        self.places: list[Any] = []
        self.records: list[Any] = []
        self._function(kernel)
        self.constants = [[path, self._value(value)] for path, value in sorted(constants.items())]

    def _function(self, function: Any) -> int:
        if id(function) in self._numbers:
            return self._numbers[id(function)]
        number = self._numbers[id(function)] = len(self.content)
        plain, kind = function.fn, type(function)
        content: dict[str, Any] = {}
        record: dict[str, Any] = {}
        self.content.append(content)
        self.records.append(record)
        self.places.append([plain.__code__.co_filename, function.starting_line_number])
        file = file_in(self._root, function)
        self.complete &= KINDS.get(kind.__name__) == kind.__module__
        self.replayable &= file is not None and "static_print" not in function.src
        names, needed = self._names(function)
        shared = {
            "module": plain.__module__,
            "name": plain.__qualname__,
            "kind": kind.__name__,
            "noinline": bool(getattr(function, "noinline", False)),
        }
        defaults = (*(plain.__defaults__ or ()), *(plain.__kwdefaults__ or {}).values())
        content.update(
            shared,
            text=function.src,
            names=names,
            defaults=self._value(defaults),
            constexprs=getattr(function, "constexprs", None),
            renamed=getattr(function, "_repr", None) is not None,
        )
        line, text = function.starting_line_number, text_digest(function.src)
        record.update(shared, file=file, line=line, text=text, names=needed)
        return number

    def _names(self, function: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The values of its globals, and those of them that importing Triton does not give."""
        plain, mentioned = function.fn, mentions(function.src)
        cells = zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True)
        scope = ChainMap({name: cell.cell_contents for name, cell in cells}, function.__globals__)
        self.complete &= not mentioned.imports
        names, needed = {}, {}
        for dotted in mentioned.dotted:
            first, *rest = dotted.split(".")
            if first not in scope:
                continue
            name, value = first, scope[first]
            if first in mentioned.local and not _kernels_may_read(value):
                continue
            language = isinstance(value, ModuleType) and LANGUAGE.fullmatch(value.__name__)
            if language:
                needed[first] = self._value(value)
            while rest and isinstance(value, ModuleType):
                name, value = f"{name}.{rest[0]}", getattr(value, rest[0], _Absent)
                rest = rest[1:]
            names[name] = {"absent": True} if value is _Absent else self._value(value)
            if rest and not _is_whole(names[name]):  # such as a class, and one of its constants
                names[dotted] = self._value(functools.reduce(_attribute, rest, value))
            if not language and value is not _Absent:
                needed[name] = names[name]
        return names, needed

    def _value(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return {"float": value.hex()}
        if kind in (tuple, list):
            return {kind.__name__: [self._value(item) for item in value]}
        if kind is tl.constexpr:
            return {"constexpr": self._value(value.value)}
        if kind is tl.dtype:
            return {"dtype": value.name}
        if isinstance(value, ModuleType) and LANGUAGE.fullmatch(value.__name__):
            return {"module": value.__name__}
        if name := _name_in_language(value):
            return {"language": name}
        if isinstance(value, JITCallable) and hasattr(value, "fn"):
            return {"function": self._function(value)}
        self.complete = False
        return {"repr": _ADDRESS.sub("", repr(value))}


class _Absent:
    """A module's attribute that a kernel names only in a branch that is not taken."""


def _attribute(owner: object, name: str) -> object:
    return getattr(owner, name, None)


def _is_whole(described: Any) -> bool:
    return not (isinstance(described, dict) and "repr" in described)


def _kernels_may_read(value: object) -> bool:
    return isinstance(value, tl.constexpr | tl.dtype | JITCallable | ModuleType)


def _name_in_language(value: Any) -> str | None:
    """Triton's own key covers the source of ``triton.language``, unless somebody has patched it."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str) and LANGUAGE.fullmatch(module)):
        return None
    if isinstance(value, JITCallable) and not module.startswith("triton.language"):
        return None
    plain = getattr(value, "fn", value) if isinstance(value, JITCallable) else value
    if inspect.isfunction(plain) and not plain.__code__.co_filename.startswith(_TRITON):
        return None
    found: object = sys.modules.get(module)
    for part in name.split("."):
        found = _attribute(found, part)
    return f"{module}:{name}" if found is value else None


def to_json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
