"""What a function leaves behind that a later test could find."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from gpumatrix.analysis.reuse.dataflow import Dataflow
from gpumatrix.analysis.reuse.syntax import Def, dotted, dump, last_name, names_in, walk

_ADDS = frozenset({"append", "appendleft", "extend", "insert", "add", "update", "put", "set"})
# A name that ends in one underscore is torch's way to say that it writes in place.
_is_storing = re.compile(r"[a-z]\w*[a-z]_|push|store|load_state_dict|__setitem__").fullmatch
_REMOVES = frozenset({"clear", "pop", "remove", "discard"})
_LOOKS_UP = frozenset({"get", "setdefault"})
_is_setting = re.compile(r"_?(set|use|enable|disable|register)\w*|putenv|unsetenv|chdir").fullmatch
_OWNERS = frozenset({"self", "cls"})
_MAKERS = frozenset({"__init__", "__post_init__", "__new__"})  # their object is nobody's yet
_PER_CALL = "ctx"  # autograd's
# Methods that take an attribute's name and its value.
_SETS_BY_NAME = frozenset({"__setattr__", "register_buffer", "register_parameter", "add_module"})
_NAMESPACES = frozenset({"globals", "vars", "__dict__"})
#: For a write whose name the code does not spell out, so that no reader can be found by it.
ANY_NAME = "*"


class Write(NamedTuple):
    """A statement that changes something which outlives the call."""

    dump: str  # with the code that decides whether it happens, and what is written
    name: str  # by which other code reaches that thing; empty where only this function does
    is_global: bool  # it is another module's, so code that is not the project's may read it
    is_computed: bool  # the value comes from something that the function calls
    is_given: bool  # the value comes from its arguments
    mentions: frozenset[str]  # the names in the code that decides


class Command(NamedTuple):
    """A call whose result is dropped, so it is made for its effect."""

    dump: str
    name: str
    is_computed: bool  # one of its arguments comes from another call
    given: frozenset[str]  # the function's own arguments that it passes on


def effects_of(function: Def, imported: Collection[str]) -> list[Write | Command]:
    """Also those of the functions within it. ``imported`` are names that the file imports."""
    return list(_Scope(function, imported, frozenset()).effects())


class _Scope:
    def __init__(self, function: Def, imported: Collection[str], outer: frozenset[str]) -> None:
        self._function, self._outer = function, outer
        self._nodes = list(_own_nodes(function))
        shared = [node for node in self._nodes if isinstance(node, ast.Global | ast.Nonlocal)]
        self._shared = {name for node in shared for name in node.names}
        given = function.args
        self._given = {one.arg for one in (*given.posonlyargs, *given.args, *given.kwonlyargs)}
        self._packed = {one.arg for one in (given.vararg, given.kwarg) if one}
        names = (node for node in self._nodes if isinstance(node, ast.Name))
        self._local = {n.id for n in names if isinstance(n.ctx, ast.Store)} - self._shared
        aliases = (node for node in self._nodes if isinstance(node, ast.alias))
        self._imported = {*imported, *((a.asname or a.name).partition(".")[0] for a in aliases)}
        self._aliases: dict[str, str] = {}
        for node in self._nodes:
            if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
                self._note_alias(target.id, node.value)

    def effects(self) -> Iterator[Write | Command]:
        for node in self._nodes:
            if isinstance(node, Def):
                outer = self._outer | self._local | self._given
                yield from _Scope(node, self._imported, outer).effects()
            elif isinstance(node, ast.Assign | ast.Delete):
                for target in node.targets:
                    yield from self._stored(node, target, getattr(node, "value", None))
            elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr):
                yield from self._stored(node, node.target, node.value)
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                yield from self._commanded(node.value)
            elif isinstance(node, ast.Call) and last_name(node) == "setdefault":
                yield from self._write(node, dotted(node).rpartition(".")[0], node.args)

    def _note_alias(self, name: str, value: ast.expr) -> None:
        """``table = self._table`` and ``row = TABLE.get(key)`` give the same thing a new name."""
        calls = [node for node in ast.walk(value) if isinstance(node, ast.Call)]
        path = dotted(value)
        if calls and not (calls == [value] and last_name(value) in _LOOKS_UP):
            return
        root = path.partition(".")[0]
        if path and name in self._local and root not in (self._local | self._given) - _OWNERS:
            self._aliases[name] = path.rpartition(".")[0] if calls else path

    def _stored(self, node: ast.AST, target: ast.expr, value: ast.AST | None) -> Iterator[Write]:
        if isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                yield from self._stored(node, part, value)
        elif not isinstance(target, ast.Name) or target.id in self._shared:
            yield from self._write(node, dotted(target), [value] if value else [])

    def _commanded(self, call: ast.Call) -> Iterator[Write | Command]:
        values = [*call.args, *(keyword.value for keyword in call.keywords)]
        owner, _, name = dotted(call).rpartition(".")
        root = dotted(call).partition(".")[0]
        if target := next((each.value for each in call.keywords if each.arg == "out"), None):
            yield from self._write(call, dotted(target), call.args)
        elif (name in _SETS_BY_NAME or (name == "setattr" and not owner)) and len(call.args) > 1:
            given = call.args
            if name.strip("_") == "setattr" and len(given) > 2:
                owner, given = dotted(given[0]), given[1:]
            key = given[0].value if isinstance(given[0], ast.Constant) else ANY_NAME
            owner = "self" if owner == "super" else owner
            yield from self._write(call, f"{owner}.{key!s}", given[1:])
        elif (name in _ADDS | _REMOVES and not (name == "add" and root in self._aliases)) or (
            _is_storing(name) and root not in self._imported
        ):
            yield from self._write(call, owner, values)
        elif owner and root in self._imported and _is_setting(name):
            yield from self._write(call, dotted(call), values)
        passed = frozenset(each.id for each in values if isinstance(each, ast.Name)) & self._given
        yield Command(dump([call]), name, self._is_computed(values), passed)

    def _write(self, node: ast.AST, path: str, values: Collection[ast.AST]) -> Iterator[Write]:
        root, dot, rest = path.replace("self.__class__", "cls").partition(".")
        if root in self._aliases:
            path = self._aliases[root] + dot + rest
            root, name = path.partition(".")[0], self._aliases[root].rpartition(".")[2]
        elif root in self._local | self._packed:
            if root not in self._searched:
                return
            name = ""
        else:
            name = rest.partition(".")[0] if root in _OWNERS else path.rpartition(".")[2]
        if root in ("", _PER_CALL) or (root == "self" and self._function.name in _MAKERS):
            return
        is_private = root in self._given | self._outer and root not in _OWNERS
        if is_private:
            name = root if self._function.name.startswith("test") else ""  # a fixture
        elif name in _NAMESPACES or (not name and self._function.name == "__missing__"):
            name = ANY_NAME
        used = {each.id for each in walk(values) if isinstance(each, ast.Name)}
        is_given = not used.isdisjoint((self._given | self._packed) - _OWNERS)
        is_global = root in self._imported and not is_private
        behind = self._dataflow.behind(node, values)
        is_computed = self._is_computed(behind)
        yield Write(dump([node, *behind]), name, is_global, is_computed, is_given, names_in(behind))

    @cached_property
    def _dataflow(self) -> Dataflow:
        return Dataflow(self._nodes, self._local)

    @cached_property
    def _searched(self) -> set[str]:
        """Variables that a call has given, and that are asked what they hold, as a cache is."""
        asked: list[ast.expr] = []
        made = set()
        for node in self._nodes:
            if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.In | ast.NotIn):
                asked.append(node.comparators[0])
            elif isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
                asked += [node.left] * isinstance(node.left, ast.Attribute)
            elif isinstance(node, ast.Call) and last_name(node) in _LOOKS_UP | {"hasattr"}:
                asked += node.args[:1] if last_name(node) == "hasattr" else [node]
            elif isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
                made.add(dotted(node.targets[0]))
        return made & {dotted(each).partition(".")[0] for each in asked}

    def _is_computed(self, values: Collection[ast.AST]) -> bool:
        return any(
            isinstance(node, ast.Call) or (isinstance(node, ast.Name) and node.id in self._local)
            for node in walk(values)
        )


def _own_nodes(function: Def) -> Iterator[ast.AST]:
    """The nodes of its body, and the functions within it but not their nodes."""
    waiting: list[ast.AST] = list(function.body)
    while waiting:
        yield (node := waiting.pop())
        if not isinstance(node, Def):
            waiting.extend(ast.iter_child_nodes(node))
