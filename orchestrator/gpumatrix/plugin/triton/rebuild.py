"""Makes a recorded kernel again from a tree's source, without importing the project.

Importing a kernel library takes seconds, and often asks a device what it is. So only each
function's own definition is read from its file. Its globals come from the record, or from the
file where that is plain. A wrong guess gives another cache key, and so costs only time.
"""

from __future__ import annotations

import ast
import copy
import functools
import importlib
import importlib.util
import inspect
import textwrap
import tokenize
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import triton.language as tl

from gpumatrix.plugin.triton.sources import KINDS, LANGUAGE, mentions, text_digest

_MOST_IMPORTS_FOLLOWED = 10
_DTYPES = {value.name: value for value in vars(tl).values() if type(value) is tl.dtype}


class SourceModule(NamedTuple):
    """A module that is read, and never imported."""

    name: str
    path: Path


class Rebuilt:
    """The functions of one record, as the tree at ``root`` has them.

    What cannot be found raises LookupError, and a malformed record whatever it leads to.
    """

    def __init__(self, records: list[dict[str, Any]], root: Path) -> None:
        self._records, self._root = records, root
        self._made: dict[object, Any] = {}
        self.kernel = self._recorded(0)

    def value(self, described: Any) -> Any:
        """The reverse of what a ``Description`` does to a value."""
        if not isinstance(described, dict):
            return described
        ((kind, content),) = described.items()
        match kind:
            case "float":
                return float.fromhex(content)
            case "tuple" | "list":
                return (tuple if kind == "tuple" else list)(map(self.value, content))
            case "constexpr":
                return tl.constexpr(self.value(content))
            case "dtype":
                return _DTYPES[content]
            case "module":
                return _language(content)
            case "language":
                module, _, name = content.partition(":")
                found = functools.reduce(getattr, name.split("."), _language(module))
                if getattr(found, "__module__", None) == module:
                    return found
            case "function":
                return self._recorded(content)
        raise LookupError(f"no kernel's value is {described}")

    def _recorded(self, number: int) -> Any:
        if number in self._made:
            return self._made[number]
        record = self._records[number]
        module = self.module(record["module"], record["file"])
        found = [node for name, node in definitions(module.path) if name == record["name"]]
        if not found:
            raise LookupError(f"{module.path} has no function {record['name']}")

        def distance(node: ast.FunctionDef) -> tuple[bool, int]:
            changed = len(found) > 1 and text_digest(_text(module.path, node)) != record["text"]
            return changed, abs(node.lineno - record["line"])

        return self._make(number, module, min(found, key=distance), record)

    def _make(
        self, key: object, module: SourceModule, node: ast.FunctionDef, record: dict[str, Any]
    ) -> Any:
        kind, names = record["kind"], record["names"]
        if kind == "ConstexprFunction" and kind_of(node) != kind:  # the compiler will call it
            raise LookupError(f"{node.name} is no constexpr function")
        scope: dict[str, Any] = {"__name__": module.name}
        bare = copy.copy(node)
        bare.decorator_list, bare.body = [], [ast.copy_location(ast.Pass(), node)]
        self._bind(scope, module, ast.unparse(bare), names)  # for defaults and annotations
        bare.body = node.body
        defined: dict[str, Any] = {}
        code = compile(ast.Module([bare], []), module.path, "exec", dont_inherit=True)
        exec(code, scope, defined)
        plain = defined[node.name]
        plain.__qualname__ = record["name"]
        function = self._made[key] = getattr(importlib.import_module(KINDS[kind]), kind)(plain)
        function.noinline = record["noinline"] or None
        function.starting_line_number = min([node.lineno, *(d.lineno for d in node.decorator_list)])
        function.raw_src = _lines(module.path)[function.starting_line_number - 1 : node.end_lineno]
        self._bind(scope, module, function.src, names)
        return function

    def _bind(
        self, scope: dict[str, Any], module: SourceModule, text: str, names: dict[str, Any]
    ) -> None:
        mentioned = mentions(text)
        for dotted in mentioned.dotted:
            parts = dotted.split(".")
            prefixes = (".".join(parts[:n]) for n in range(1, len(parts) + 1))
            name = next((prefix for prefix in prefixes if prefix in names), None)
            if name is None and parts[0] in mentioned.local:
                continue
            try:
                parts, value = self._resolve(module, parts, name, names)
            except LookupError:  # a builtin, or a name in a branch that is not taken
                continue
            owner = scope
            for part in parts[:-1]:
                owner = vars(owner.setdefault(part, ModuleType(part)))
            owner[parts[-1]] = value

    def _resolve(
        self, module: SourceModule, parts: list[str], name: str | None, names: dict[str, Any]
    ) -> tuple[list[str], Any]:
        """A constant may have changed in the source; which function a name means seldom does."""
        recorded = names.get(name or "")
        is_function = isinstance(recorded, dict) and recorded.keys() & {"function", "module"}
        if name is None or not is_function:
            try:
                value, used = self._in_source(module, parts[0], 0), 1
                while isinstance(value, SourceModule) and used < len(parts):
                    value, used = self._in_source(value, parts[used], 0), used + 1
                return parts[:used], value
            except LookupError:
                if name is None:
                    raise
        return name.split("."), self.value(recorded)

    def _in_source(self, module: SourceModule, name: str, depth: int) -> Any:
        """What a module binds a name to, if it does so once, plainly and unconditionally."""
        tree = syntax_of(module.path)
        found = bindings(module.path).get(name, [])
        if not found and module.path.name == "__init__.py":
            return self._imported(f"{module.name}.{name}")
        if len(found) != 1 or found[0] not in tree.body or depth > _MOST_IMPORTS_FOLLOWED:
            raise LookupError(name)
        match found[0]:
            case ast.FunctionDef() as node if kind := kind_of(node):
                noinline = "noinline=True" in "".join(map(ast.unparse, node.decorator_list))
                record = {"kind": kind, "name": name, "noinline": noinline, "names": {}}
                key = (module, name)
                return self._made.get(key) or self._make(key, module, node, record)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                return literal(value)
            case ast.Import() as node:
                return self._imported(imported_name(module, node, name))
            case ast.ImportFrom() as node:
                origin, _, wanted = imported_name(module, node, name).rpartition(".")
                if LANGUAGE.fullmatch(origin):
                    return vars(_language(origin))[wanted]
                if origin == module.name:
                    return self._imported(f"{origin}.{wanted}")
                return self._in_source(self.module(origin), wanted, depth + 1)
        raise LookupError(name)

    def _imported(self, name: str) -> Any:
        return _language(name) if LANGUAGE.fullmatch(name) else self.module(name)

    def module(self, name: str, file: str = "") -> SourceModule:
        if file:
            if Path(file).is_absolute() or ".." in Path(file).parts:
                raise LookupError(f"{file} is not in the tree")
            return SourceModule(name, self._root / file)
        top, *rest = name.split(".")
        if not all(part.isidentifier() for part in (top, *rest)):
            raise LookupError(f"{name!r} is no module's name")
        folders = [*dict.fromkeys(self._import_roots()), *_installed_in(top)]
        stems = (folder.joinpath(top, *rest) for folder in folders)
        paths = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
        if path := next((path for path in paths if path.is_file()), None):
            return SourceModule(name, path)
        raise LookupError(f"no module {name}")

    def _import_roots(self) -> Iterator[Path]:
        """The tree's folders from which the recorded modules were imported."""
        for record in self._records:
            if file := record["file"]:
                depth = record["module"].count(".") + file.endswith("__init__.py")
                yield from list((self._root / file).parents)[depth : depth + 1]


def imported_name(module: SourceModule, node: ast.Import | ast.ImportFrom, name: str) -> str:
    """The full dotted name of what an import statement in ``module`` binds to ``name``."""
    alias = node.names[_bound_by(node).index(name)]
    if isinstance(node, ast.Import):
        return alias.name if alias.asname else name
    package = module.name if module.path.name == "__init__.py" else _parent(module.name)
    for _ in range(1, node.level):
        package = _parent(package)
    return ".".join(filter(None, [package if node.level else "", node.module, alias.name]))


def _language(name: str) -> ModuleType:
    if not LANGUAGE.fullmatch(name):
        raise LookupError(f"{name} is no part of Triton's language")
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise LookupError(name) from error


@functools.cache
def _installed_in(top: str) -> list[Path]:
    spec = importlib.util.find_spec(top)  # this imports nothing for a name without a dot
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    return [Path(place).parent for place in places or ()]


def _parent(module: str) -> str:
    return module.rpartition(".")[0]


@functools.cache
def _lines(path: Path) -> list[str]:
    try:
        with tokenize.open(path) as file:
            return file.readlines()
    except OSError as error:
        raise LookupError(f"{path}: {error.strerror}") from None


@functools.cache
def syntax_of(path: Path) -> ast.Module:
    return ast.parse("".join(_lines(path)), path)


@functools.cache
def bindings(path: Path) -> dict[str, list[ast.stmt]]:
    found: dict[str, list[ast.stmt]] = {}
    for node in _statements(syntax_of(path)):
        for name in _bound_by(node):
            found.setdefault(name, []).append(node)
    return found


@functools.cache
def definitions(path: Path) -> list[tuple[str, ast.FunctionDef]]:
    return list(_functions(syntax_of(path)))


@functools.cache
def _text(path: Path, node: ast.FunctionDef) -> str:
    return textwrap.dedent("".join(inspect.getblock(_lines(path)[node.lineno - 1 :])))


def _statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """Those of one scope, also inside its ``if``, ``try`` and ``with``."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            yield from _statements(node)


def _functions(scope: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    for node in _statements(scope):
        if isinstance(node, ast.ClassDef):
            yield from _functions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
            yield from _functions(node, f"{prefix}{node.name}.<locals>.")


def _bound_by(node: ast.stmt) -> list[str]:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name.partition(".")[0] for alias in aliases]
        case ast.Assign(targets=targets):
            return [target.id for target in targets if isinstance(target, ast.Name)]
        case ast.AnnAssign(target=ast.Name(id=name)) | ast.AugAssign(target=ast.Name(id=name)):
            return [name]
    return []


def kind_of(node: ast.FunctionDef) -> str | None:
    last = ast.unparse(node.decorator_list[-1]).partition("(")[0] if node.decorator_list else ""
    owner, _, name = last.rpartition(".")
    if name == "jit":
        return "GluonJITFunction" if owner.endswith("gluon") else "JITFunction"
    return "ConstexprFunction" if name == "constexpr_function" else None


def literal(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=func, args=[inner]) if ast.unparse(func).endswith("constexpr"):
            return tl.constexpr(literal(inner))
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        raise LookupError(ast.unparse(node)) from None
