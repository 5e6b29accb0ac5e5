"""Reads from a tree what a record of a kernel cannot know: its configs, and the code around it."""

from __future__ import annotations

import ast
import builtins
import functools
import importlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from gpumatrix.model.compiled import Config, Definition, KernelSource
from gpumatrix.plugin.packages import is_packaged
from gpumatrix.plugin.triton import rebuild
from gpumatrix.plugin.triton.rebuild import Rebuilt, SourceModule
from gpumatrix.plugin.triton.sources import Description, mentions, text_digest, to_json

# With these alone, a list of configs is the same on every machine.
_PURE_IMPORTS = ("triton", "triton.Config", "triton.cdiv", "triton.next_power_of_2")
_PURE_MODULES = ("itertools", "math")
_PURE_TRITON = {name.partition(".")[2] for name in _PURE_IMPORTS}
_IMPURE_BUILTINS = {"open", "eval", "exec", "__import__", "globals", "getattr"}
_dump = functools.cache(ast.dump)


def read_kernel(functions: str, root: Path, files: Iterable[str]) -> KernelSource:
    """What the tree at ``root`` has for a record's ``functions``. It never raises.

    Launches are looked for in the kernel's own file, and in ``files``.
    """
    try:
        records = json.loads(functions)
        if (file := records[0]["file"]) and not _has(root / file, records[0]["name"]):
            return KernelSource(f"{file} has no function {records[0]['name']}", is_gone=True)
        return _Reader(records, root).source(files)
    except Exception as error:
        return KernelSource(f"{type(error).__name__}: {error}".replace(f"{root}/", ""))


def definitions_in(files: Iterable[str], root: Path) -> dict[Definition, str]:
    """A digest for each Triton function. A file that is absent, or is no Python, has none."""
    found: dict[Definition, str] = {}
    for file in files:
        for name, node in _functions_in(root / file):
            if rebuild.kind_of(node):
                key, parts = Definition(file, name), [node.args, *node.body]
                found[key] = text_digest("".join([found.get(key, ""), *map(_dump, parts)]))
    return found


def unresolved_names(functions: Iterable[Any]) -> list[str]:
    """The globals that a rebuilt function names and its module binds, but which have no value."""
    return sorted(
        {
            dotted
            for function in functions
            for dotted in mentions(function.src).dotted
            if (name := dotted.partition(".")[0]) not in mentions(function.src).local
            and name not in function.__globals__
            and name in rebuild.bindings(Path(function.fn.__code__.co_filename))
        }
    )


def _functions_in(path: Path) -> list[tuple[str, ast.FunctionDef]]:
    try:
        return rebuild.definitions(path)
    except (LookupError, SyntaxError, ValueError):
        return []


def _has(path: Path, name: str) -> bool:
    return path.exists() and any(found == name for found, _ in rebuild.definitions(path))


class _Reader:
    def __init__(self, records: list[dict[str, Any]], root: Path) -> None:
        self._records, self._root = records, root
        self._rebuilt = Rebuilt(records, root)
        self._modules = [self._rebuilt.module(r["module"], r["file"]) for r in records]

    def source(self, files: Iterable[str]) -> KernelSource:
        kernel, module = self._rebuilt.kernel, self._modules[0]
        given: dict[tuple[int, ...], Any]
        given = {(n,): self._rebuilt.value({"function": n}) for n in range(len(self._records))}
        description = Description(kernel, given, str(self._root))
        node = next(
            node
            for _, node in rebuild.definitions(module.path)
            if node.lineno >= kernel.starting_line_number and node.name == kernel.__name__
        )
        tuner = next((each for each in node.decorator_list if _configs_of(each)), None)
        others = [each for each in node.decorator_list if each is not tuner]
        launchers = [
            each
            for _, each in rebuild.definitions(module.path)
            if not rebuild.kind_of(each) and node.name in _names(each)
        ]
        launching = self._reach(module, [*others, *node.args.defaults, *launchers])
        for file in files:
            other = SourceModule(file.removesuffix(".py").replace("/", "."), self._root / file)
            found = [f for _, f in _functions_in(other.path) if node.name in _subscripted(f)]
            launching += self._reach(other, found) if other.path != module.path else []
        source = KernelSource(
            content=text_digest(to_json(description.content)),
            functions=tuple(Definition(r["file"], r["name"]) for r in description.records),
            launching=_digest(launching),
            computed=_digest(self._computed()),
        )
        if not isinstance(tuner, ast.Call) or not (listed := _configs_of(tuner)):
            return source
        pruning = [each.value for each in tuner.keywords if each.arg == "prune_configs_by"]
        code = self._reach(module, [listed, *pruning])
        try:
            configs = tuple(map(_config, self._evaluate(module, listed)))
        except Exception:  # it asks the device, or the environment
            configs = ()
        names = {name for config in configs for name, _ in config} or _keys(code)
        return source._replace(
            is_tuned=True,
            tuned_names=frozenset(names & {*kernel.arg_names}),
            configs=configs or None,
            is_pruned=bool(pruning),
            tuning=_digest(code),
        )

    def _computed(self) -> list[ast.AST]:
        """What binds the globals of the record. Literals are rebuilt, and so left out."""
        code: list[ast.AST] = []
        for module, record in zip(self._modules, self._records, strict=True):
            for name, value in record["names"].items():
                if not (isinstance(value, dict) and value.keys() & {"module", "language"}):
                    found = self._reach(module, [ast.parse(name)])[1:]
                    code += [] if len(found) == 1 and _is_literal(found[0]) else found
        return code

    def _reach(self, module: SourceModule, nodes: list[Any]) -> list[ast.AST]:
        """``nodes`` and all that binds the names in them, also in other modules of the tree."""
        found: list[ast.AST] = list(nodes)
        waiting = [(module, name) for node in nodes for name in _dotted_names(node)]
        seen = set()
        for owner, dotted in waiting:
            if (owner, dotted) in seen:
                continue
            seen.add((owner, dotted))
            name, _, rest = dotted.partition(".")
            body = rebuild.syntax_of(owner.path).body
            bound = rebuild.bindings(owner.path).get(name, [])
            is_data = any(isinstance(node, ast.Assign | ast.AnnAssign) for node in bound)
            found += [each for each in body if is_data and _changes(each, name)]
            for node in bound:
                parts: list[ast.AST] = list(_conditions(owner, node))
                if isinstance(node, ast.Import | ast.ImportFrom):
                    if there := self._imported(owner, node, name, rest):
                        waiting.append(there)
                elif isinstance(node, ast.FunctionDef) and rebuild.kind_of(node):
                    found.append(ast.Constant(f"{owner.name}.{name}"))
                else:
                    parts.append(node)
                found += parts
                waiting += [(owner, each) for part in parts for each in _dotted_names(part)]
        return found

    def _imported(
        self, module: SourceModule, node: ast.Import | ast.ImportFrom, name: str, rest: str
    ) -> tuple[SourceModule, str] | None:
        """The module of the tree that a dotted name leads to, and the name in there."""
        parts = ".".join(filter(None, [rebuild.imported_name(module, node, name), rest])).split(".")
        for length in range(len(parts) - 1, 0, -1):
            try:
                found = self._rebuilt.module(".".join(parts[:length]))
            except LookupError:
                continue
            is_ours = found.path.is_relative_to(self._root) and not is_packaged(str(found.path))
            return (found, ".".join(parts[length:])) if is_ours else None
        return None

    def _evaluate(self, module: SourceModule, node: ast.expr) -> Any:
        code = compile(ast.Expression(node), module.path, "eval", dont_inherit=True)
        return eval(code, self._scope(module, node))

    def _scope(self, module: SourceModule, node: ast.AST) -> dict[str, Any]:
        """Each name is looked up before any code runs, so that none can catch its absence."""
        scope = {}
        for dotted in _dotted_names(node):
            name, _, rest = dotted.partition(".")
            if name in rebuild.bindings(module.path):
                scope[name] = self._value(module, name)
            elif name in _IMPURE_BUILTINS or not hasattr(builtins, name):
                raise LookupError(name)
            if name == "triton" and rest not in _PURE_TRITON:
                raise LookupError(dotted)
        return scope

    def _value(self, module: SourceModule, name: str) -> Any:
        (node,) = rebuild.bindings(module.path)[name]
        body = rebuild.syntax_of(module.path).body
        if node not in body or any(_changes(statement, name) for statement in body):
            raise LookupError(name)
        match node:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                return self._evaluate(module, value)
            case ast.FunctionDef(decorator_list=[]):
                scope = self._scope(module, node)
                exec(compile(ast.Module([node], []), module.path, "exec"), scope)
                return scope[name]
            case ast.Import() | ast.ImportFrom():
                full = rebuild.imported_name(module, node, name)
                top, _, inner = full.partition(".")
                if full in _PURE_IMPORTS or top in _PURE_MODULES:
                    pure = importlib.import_module(top)
                    return getattr(pure, inner) if inner else pure
                if there := self._imported(module, node, name, ""):
                    return self._value(*there)
        raise LookupError(name)


def _configs_of(decorator: ast.expr) -> ast.expr | None:
    if not isinstance(decorator, ast.Call):
        return None
    named = (each.value for each in decorator.keywords if each.arg == "configs")
    first = decorator.args[:1] if "autotune" in ast.unparse(decorator.func) else []
    return next(iter([*named, *first]), None)


def _config(config: Any) -> Config:
    values = config.all_kwargs()
    if not all(isinstance(value, int | str | None) for value in values.values()):
        raise LookupError("a config holds an object")
    return tuple(sorted(values.items()))


def _keys(code: list[ast.AST]) -> set[str]:
    """All that this code may use as the key of a dictionary."""
    nodes = [node for part in code for node in ast.walk(part)]
    keys = [key for node in nodes if isinstance(node, ast.Dict) for key in node.keys]
    named = {node.arg or "" for node in nodes if isinstance(node, ast.keyword)}
    return named | {str(key.value) for key in keys if isinstance(key, ast.Constant)}


@functools.cache
def _changes(statement: ast.stmt, name: str) -> bool:
    """Whether a statement of a module may alter a list in place, such as with ``append``."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return False
    for node in ast.walk(statement):
        is_stored_into = isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load)
        if (is_stored_into or isinstance(node, ast.Expr)) and name in _names(node):
            return name != "triton"
    return False


def _conditions(module: SourceModule, node: ast.stmt) -> Iterator[ast.expr]:
    for top in rebuild.syntax_of(module.path).body:
        if top is not node and top.lineno <= node.lineno <= (top.end_lineno or 0):
            yield from (each.test for each in ast.walk(top) if isinstance(each, ast.If))


def _is_literal(node: ast.AST) -> bool:
    if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
        return False
    try:
        rebuild.literal(node.value)
    except LookupError:
        return False
    return True


@functools.cache
def _subscripted(node: ast.AST) -> set[str]:
    owners = (each.value for each in ast.walk(node) if isinstance(each, ast.Subscript))
    return {ast.unparse(owner).rpartition(".")[2] for owner in owners}


@functools.cache
def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


@functools.cache
def _dotted_names(node: ast.AST) -> list[str]:
    mentioned = mentions(ast.unparse(node))
    return [name for name in mentioned.dotted if name.partition(".")[0] not in mentioned.local]


def _digest(code: list[ast.AST]) -> str:
    return text_digest("".join(sorted(set(map(_dump, code)))))
