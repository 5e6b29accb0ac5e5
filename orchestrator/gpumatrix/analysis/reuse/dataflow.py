"""Within one function: which of its code decides whether a statement runs, and with what."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import TypeGuard

from gpumatrix.analysis.reuse.syntax import walk

_Exit = ast.Return | ast.Break | ast.Continue


class Dataflow:
    """``nodes`` are all those of a function's body, and ``local`` are its own variables."""

    def __init__(self, nodes: Iterable[ast.AST], local: Collection[str]) -> None:
        self._conditions: dict[ast.AST, list[ast.AST]] = defaultdict(list)
        self._early_exits: list[tuple[int, list[ast.AST]]] = []
        self._assignments: dict[str, list[tuple[ast.AST, ast.AST]]] = defaultdict(list)
        for node in nodes:
            if isinstance(node, ast.stmt) and (conditions := _conditions_of(node)):
                for inner in (within := list(ast.walk(node))):
                    self._conditions[inner] += conditions
                if any(isinstance(inner, _Exit) for inner in within):
                    self._early_exits.append((node.lineno, conditions))
            for target, value in _assignments_of(node):
                for name in {each.id for each in walk([target]) if _is_bound(each)} & {*local}:
                    self._assignments[name].append((node, value))

    def behind(self, node: ast.AST, values: Iterable[ast.AST]) -> list[ast.AST]:
        """The values of a statement, its conditions, and the same for each variable in those."""
        line = getattr(node, "lineno", 0)
        waiting = [*values, *self._conditions.get(node, ())]
        waiting += (each for start, found in self._early_exits if start < line for each in found)
        behind: dict[ast.AST, None] = {}
        while waiting:
            if (part := waiting.pop()) in behind:
                continue
            behind[part] = None
            for name in (each.id for each in ast.walk(part) if isinstance(each, ast.Name)):
                for assignment, value in self._assignments.get(name, ()):
                    waiting += (value, *self._conditions.get(assignment, ()))
        return list(behind)


def _is_bound(node: ast.AST) -> TypeGuard[ast.Name]:
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)


def _conditions_of(node: ast.stmt) -> list[ast.AST]:
    if isinstance(node, ast.If | ast.While):
        return [node.test]
    if isinstance(node, ast.For | ast.AsyncFor):
        return [node.iter]
    if isinstance(node, ast.Match):
        return [node.subject, *(case.pattern for case in node.cases)]
    return list(node.body) if isinstance(node, ast.Try) and node.handlers else []


def _assignments_of(node: ast.AST) -> Iterator[tuple[ast.AST | None, ast.AST]]:
    if isinstance(node, ast.Assign):
        yield from ((target, node.value) for target in node.targets)
    elif isinstance(node, ast.AugAssign | ast.AnnAssign | ast.NamedExpr) and node.value:
        yield node.target, node.value
    elif isinstance(node, ast.withitem):
        yield node.optional_vars, node.context_expr
