"""Small questions about Python's syntax trees."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

Def = ast.FunctionDef | ast.AsyncFunctionDef

# By the last part of their names: calls that only make a value.
_HARMLESS = """
    abs bool dict enumerate float format frozenset int len list max min range round set sorted str
    sum tuple zip product Path resolve dirname abspath join getenv getLogger TypeVar namedtuple
    param constexpr Config
"""
_HARMLESS_CALLS = frozenset(_HARMLESS.split())
_HARMLESS_STARTS = ("pytest.mark.", "mark.", "os.environ.get", "re.compile", "math.")


def dump(nodes: Iterable[ast.AST | None]) -> str:
    """Equal for code that differs only in comments, layout and place."""
    return "\n".join(ast.dump(node) for node in nodes if node)


def walk(nodes: Iterable[ast.AST | None]) -> Iterator[ast.AST]:
    return (inner for node in nodes if node for inner in ast.walk(node))


def dotted(node: ast.AST) -> str:
    """ "a.b.c" for ``a.b(x).c[y]``."""
    if isinstance(node, ast.Call):
        return dotted(node.func)
    if isinstance(node, ast.Subscript):
        return dotted(node.value)
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST) -> str:
    return dotted(node).rpartition(".")[2]


def names_in(nodes: Iterable[ast.AST | None], *, called: bool = True) -> frozenset[str]:
    """Every name that the code may refer to, also as an attribute, a fixture or a string."""
    every = list(walk(nodes))
    left_out = set() if called else {node.func for node in every if isinstance(node, ast.Call)}
    names: set[str] = set()
    for node in every:
        if isinstance(node, ast.Name | ast.Attribute) and node not in left_out:
            names.add(node.id if isinstance(node, ast.Name) else node.attr)
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.alias):
            names.update(node.name.split("."))
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names.update(part for part in node.value.split(".") if part.isidentifier())
    return frozenset(names)


def strings_in(nodes: Iterable[ast.AST | None]) -> str:
    """One on each line."""
    values = (node.value for node in walk(nodes) if isinstance(node, ast.Constant))
    texts = (v.decode("latin-1") if isinstance(v, bytes) else v for v in values)
    return "\n".join(text for text in texts if isinstance(text, str))


def is_harmless(node: ast.AST | None) -> bool:
    """Whether evaluating an expression does no more than give a value."""
    if node is None:
        return True
    if isinstance(node, ast.Lambda):
        return is_harmless(node.args)
    if isinstance(node, ast.NamedExpr):
        return False
    if isinstance(node, ast.Call):
        known = last_name(node) in _HARMLESS_CALLS or dotted(node).startswith(_HARMLESS_STARTS)
        if not known:
            return False
    return all(map(is_harmless, ast.iter_child_nodes(node)))
