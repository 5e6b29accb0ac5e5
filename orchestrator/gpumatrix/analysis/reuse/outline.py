"""A Python file as its functions, and the statements that run when it is imported."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import TypeGuard

from gpumatrix.analysis.reuse.state import Command, Write, effects_of
from gpumatrix.analysis.reuse.syntax import (
    Def,
    dotted,
    dump,
    is_harmless,
    last_name,
    names_in,
    walk,
)
from gpumatrix.model.inputs import Input

#: For the last part of a decorator's name: whether it may answer without calling the function.
may_keep = re.compile(r"cache|memo|lazy|once|compile$|script|trace|jit|vectorize", re.I).search
_caches = re.compile(r"cache|memo|lazy|once", re.I).search
_is_launching = re.compile(r"jit|constexpr_function|heuristics|libentry|tune", re.I).search
_is_kernel_decorator = re.compile(r"(triton|gluon)\.(\w+\.)*(jit|constexpr_function)").fullmatch
_is_marking = re.compile(
    r"(pytest\.)?(mark\.[\w.]+|fixture)|staticmethod|classmethod|property|(\w+\.)?dataclass"
).fullmatch
# These are found by their names, so no code needs to mention them.
_is_found_by_name = re.compile(r"pytest_\w+|__\w+__|(setup|teardown)\w*", re.I).fullmatch
ASKS_BY_NAME = frozenset({"getattr", "hasattr"})
LISTS_NAMES = frozenset({"dir", "vars", "globals", "getmembers", "__dict__"})
READS_SIGNATURES = frozenset(
    {"signature", "getfullargspec", "get_type_hints", "getdoc"}
    | {"__annotations__", "__defaults__", "__kwdefaults__", "__doc__"}
)
_MAIN = dump([ast.parse("__name__ == '__main__'", mode="eval").body])


class Function:
    """All that a module or a class defines under one name, with the functions within it."""

    def __init__(self, name: str, outline: Outline) -> None:
        self.name, self.short_name = name, name.rpartition(".")[2]
        self.is_method = name != self.short_name
        self.definitions: list[Def] = []
        self._outline = outline

    @cached_property
    def body(self) -> list[str]:
        return [dump(one.body[_has_docstring(one) :]) for one in self.definitions]

    @cached_property
    def signature(self) -> list[tuple[str, type, str | None]]:
        """With the docstring: all that can be learned of it without calling it."""
        return [
            (
                dump([d.args, d.returns, *getattr(d, "type_params", ())]),
                type(d),
                ast.get_docstring(d),
            )
            for d in self.definitions
        ]

    @cached_property
    def decorators(self) -> list[ast.expr]:
        return [decorator for one in self.definitions for decorator in one.decorator_list]

    @property
    def text(self) -> list[list[bytes]]:
        return [self._outline.lines[_first_line(d) - 1 : d.end_lineno] for d in self.definitions]

    @cached_property
    def is_kernel(self) -> bool:
        return any(_is_kernel_decorator(dotted(each)) for each in self.decorators)

    @cached_property
    def is_kept(self) -> bool:
        """Whether a decorator caches its results or compiles it, so that a call need not run it."""
        return not self.is_kernel and any(may_keep(last_name(each)) for each in self.decorators)

    @cached_property
    def is_cached(self) -> bool:
        return self.is_kept and any(_caches(last_name(each)) for each in self.decorators)

    @cached_property
    def is_called_unnamed(self) -> bool:
        """Whether Python calls its cache for an operator, or a decorator may register that."""
        outer = takewhile(lambda each: not _caches(last_name(each)), self.decorators)
        return self.short_name.endswith("__") or not all(_is_marking(dotted(d)) for d in outer)

    @cached_property
    def is_fixture(self) -> bool:
        return "fixture" in map(last_name, self.decorators)

    @cached_property
    def has_quiet_defaults(self) -> bool:
        return all(is_harmless(one.args) for one in self.definitions)

    @cached_property
    def is_quiet(self) -> bool:
        """Whether defining it matters only to code that names it."""
        marked = all(
            _is_marking(dotted(each)) or (self.is_kernel and _is_launching(last_name(each)))
            for each in self.decorators
        )
        keywords = {node.arg for node in walk(self.decorators) if isinstance(node, ast.keyword)}
        found = _is_found_by_name(self.short_name) and not self.is_method
        implicit = found or (self.is_fixture and not keywords.isdisjoint({"autouse", "name"}))
        return marked and self.has_quiet_defaults and not implicit

    @cached_property
    def mentions(self) -> frozenset[str]:
        return names_in(self.definitions)

    @property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        return [n for n in walk(self.definitions) if isinstance(n, ast.Import | ast.ImportFrom)]

    @cached_property
    def values(self) -> frozenset[str]:
        """What it mentions other than to call it."""
        return names_in(self.definitions, called=False)

    @cached_property
    def is_reflective(self) -> bool:
        """Whether it can reach a function that it does not name."""
        calls = (node for node in walk(self.definitions) if isinstance(node, ast.Call))
        asked = (call.args[1:2] for call in calls if last_name(call) in ASKS_BY_NAME)
        computed = any(not isinstance(name, ast.Constant) for names in asked for name in names)
        return computed or not self.mentions.isdisjoint(LISTS_NAMES)

    @cached_property
    def writes(self) -> frozenset[Write]:
        return frozenset(effect for effect in self._effects if isinstance(effect, Write))

    @cached_property
    def commands(self) -> frozenset[Command]:
        return frozenset(effect for effect in self._effects if isinstance(effect, Command))

    @cached_property
    def _effects(self) -> list[Write | Command]:
        return [e for one in self.definitions for e in effects_of(one, self._outline.imported)]

    def holds(self, code: Input) -> bool:
        """A lambda in a decorator runs when the function is defined, and is no part of it."""
        return any(
            (_first_line(one) if code.name == one.name else one.body[0].lineno)
            <= code.line
            <= (one.end_lineno or one.lineno)
            for one in self.definitions
        )


@dataclass(frozen=True, eq=False)
class Statement:
    """One step of a module's or a class's body. For a ``def``, it is only the place."""

    dump: str  # with the classes and conditions around it
    nodes: Sequence[ast.AST]
    binds: frozenset[str]
    is_quiet: bool  # it does no more than bind those names
    function: str | None = None

    @cached_property
    def mentions(self) -> frozenset[str]:
        """An assignment does not depend on what its target was before."""
        return names_in(node.value if _is_plain_assignment(node) else node for node in self.nodes)

    @property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        return [node for node in self.nodes if isinstance(node, ast.Import | ast.ImportFrom)]


class Outline:
    """Raises ``SyntaxError`` for a file that this Python cannot parse, or compile if ``check``."""

    def __init__(self, source: bytes, *, check: bool = False) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):  # pytest reports those of the file
                tree = ast.parse(source)
                if check:
                    compile(tree, "", "exec", dont_inherit=True)
        except (ValueError, RecursionError, MemoryError) as error:
            raise SyntaxError(str(error)) from error
        self.lines = source.splitlines()
        self.functions: dict[str, Function] = {}
        self.statements = list(self._block(tree.body, "", (), True))

    @cached_property
    def imported(self) -> Collection[str]:
        return {name for each in self.statements if each.imports for name in each.binds}

    @property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        return [node for statement in self.statements for node in statement.imports]

    @property
    def is_quiet(self) -> bool:
        """Whether importing it only defines names, apart from what it imports in turn."""
        parts: list[Function | Statement] = [*self.functions.values(), *self.statements]
        return all(part.is_quiet for part in parts)

    def function_of(self, code: Input) -> Function | None:
        return next((each for each in self.functions.values() if each.holds(code)), None)

    def _block(
        self, body: Sequence[ast.stmt], place: str, classes: tuple[str, ...], quiet: bool
    ) -> Iterator[Statement]:
        for node in body:
            if isinstance(node, Def):
                name = ".".join((*classes, node.name))
                self.functions.setdefault(name, Function(name, self)).definitions.append(node)
                binds = frozenset({node.name, *classes})
                yield Statement(f"{place}def {node.name}", (), binds, True, name)
            elif isinstance(node, ast.ClassDef):
                yield from self._class(node, place, classes, quiet)
            elif isinstance(node, ast.If | ast.Try):
                yield from self._branches(node, place, classes, quiet)
            else:
                binds = frozenset({*_bound_by(node), *classes})
                is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
                is_quiet = is_text or (quiet and _only_binds(node))
                yield Statement(place + dump([node]), () if is_text else [node], binds, is_quiet)

    def _class(
        self, node: ast.ClassDef, place: str, classes: tuple[str, ...], quiet: bool
    ) -> Iterator[Statement]:
        """A base class or a decorator may register it, by any of its attributes."""
        head = [*node.decorator_list, *node.bases, *node.keywords]
        quiet &= all(each in node.decorator_list and _is_marking(dotted(each)) for each in head)
        place = f"{place}class {node.name}:"
        yield Statement(place + dump(head), head, frozenset({node.name, *classes}), quiet)
        yield from self._block(node.body, place, (*classes, node.name), quiet)

    def _branches(
        self, node: ast.If | ast.Try, place: str, classes: tuple[str, ...], quiet: bool
    ) -> Iterator[Statement]:
        head: list[ast.AST]
        if isinstance(node, ast.If):
            head = [node.test]
            blocks = [[] if dump(head) == _MAIN else node.body, node.orelse]
        else:
            head = [handler.type for handler in node.handlers if handler.type]
            blocks = [node.body, node.orelse, node.finalbody, *(h.body for h in node.handlers)]
        place += f"{type(node).__name__} {dump(head)}:"
        inner = [
            statement
            for number, block in enumerate(blocks)
            for statement in self._block(block, f"{place}{number}:", classes, quiet)
        ]
        quiet = all(map(is_harmless, head)) and all(each.is_quiet for each in inner)
        yield Statement(place, head, frozenset().union(*(each.binds for each in inner)), quiet)
        yield from inner


def _is_plain_assignment(node: ast.AST) -> TypeGuard[ast.Assign]:
    return isinstance(node, ast.Assign) and all(isinstance(t, ast.Name) for t in node.targets)


def _first_line(definition: Def) -> int:
    return min(node.lineno for node in (definition, *definition.decorator_list))


def _has_docstring(definition: Def) -> bool:
    return ast.get_docstring(definition) is not None


def _bound_by(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.alias):
            yield (node.asname or node.name).partition(".")[0]
        elif isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and not isinstance(
            node.ctx, ast.Load
        ):
            yield last_name(node)


def _only_binds(node: ast.stmt) -> bool:
    if isinstance(node, ast.Import | ast.ImportFrom | ast.Pass):
        return True
    if not isinstance(node, ast.Assign | ast.AnnAssign):
        return False
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    plain = not any(isinstance(each, ast.Attribute | ast.Subscript) for each in walk(targets))
    return plain and is_harmless(node.value) and "pytest_plugins" not in _bound_by(node)
