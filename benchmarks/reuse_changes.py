"""Small seeded changes to a project's files, of which most break something."""

from __future__ import annotations

import ast
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

KINDS = ("kernel", "helper", "constant", "data", "conftest")
_OPERATORS: dict[type, type] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Add,
    ast.FloorDiv: ast.Mod,
    ast.Div: ast.Mult,
    ast.Mod: ast.FloorDiv,
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
    ast.LtE: ast.Gt,
    ast.GtE: ast.Lt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
    ast.In: ast.NotIn,
    ast.NotIn: ast.In,
}


class Change(NamedTuple):
    kind: str
    path: str
    line: int
    start: int  # in the file's bytes
    end: int
    text: str

    def applied(self, source: bytes) -> bytes:
        """A Python file also gets a comment that moves all its lines."""
        moved = b"# moved\n" * self.path.endswith(".py")
        return moved + source[: self.start] + self.text.encode() + source[self.end :]


def changes_to(root: Path, paths: list[str], seed: int) -> dict[str, list[Change]]:
    """By kind, shuffled. They are drawn without regard to what the tests run."""
    found: dict[str, list[Change]] = {kind: [] for kind in KINDS}
    for path in paths:
        source = (root / path).read_bytes()
        for change in (_in_code if path.endswith(".py") else _in_data)(path, source):
            found[change.kind].append(change)
    for changes in found.values():
        random.Random(seed).shuffle(changes)
    return found


def _in_data(path: str, source: bytes) -> Iterator[Change]:
    """A number grows, or a word is misspelt."""
    for found in re.finditer(rb"\b\d+\b|(?<=\")[a-z_]+(?=\")", source):
        text = str(int(found[0]) * 2 + 1) if found[0].isdigit() else f"{found[0].decode()}x"
        yield Change("data", path, source.count(b"\n", 0, found.start()) + 1, *found.span(), text)


def _in_code(path: str, source: bytes) -> Iterator[Change]:
    starts = [0]
    for line in source.splitlines(keepends=True):
        starts.append(starts[-1] + len(line))

    def visit(node: ast.AST, kind: str) -> Iterator[Change]:
        if isinstance(node, ast.expr) and (other := _instead_of(node)):
            start = starts[node.lineno - 1] + node.col_offset
            end = starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
            own = "conftest" if path.endswith("conftest.py") else kind
            yield Change(own, path, node.lineno, start, end, f"({ast.unparse(other)})")
        children = list(ast.iter_child_nodes(node))
        if isinstance(node, ast.FunctionDef):
            is_kernel = any(".jit" in ast.unparse(each) for each in node.decorator_list)
            kind = "kernel" if is_kernel else "helper"
            children = [*node.args.defaults, *node.body]
        elif isinstance(node, ast.AnnAssign):
            children = [node.value] if node.value else []
        elif isinstance(node, ast.JoinedStr | ast.Raise):
            children = []
        for child in children:
            yield from visit(child, kind)

    return visit(ast.parse(source), "constant")


def _instead_of(node: ast.expr) -> ast.expr | None:
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        return ast.BinOp(node.left, _OPERATORS[type(node.op)](), node.right)
    if isinstance(node, ast.Compare) and len(node.ops) == 1:
        return ast.Compare(node.left, [_OPERATORS[type(node.ops[0])]()], node.comparators)
    if isinstance(node, ast.Constant) and isinstance(node.value, int | float):
        return ast.Constant(not node.value if isinstance(node.value, bool) else node.value * 2 + 1)
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id.isupper():
        return ast.Constant(None)
    return None
