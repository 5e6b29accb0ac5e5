"""Tells from a conftest's source that its import does nothing in the controller alone.

Many conftests read xdist's variables only to give each worker a GPU or a port of its own. Their
workers need not wait for the controller, which would double the time that imports take.
"""

from __future__ import annotations

import ast
import linecache
from types import FrameType

_PREFIX = "PYTEST_XDIST_"


def may_rely_on_controller(name: str, frame: FrameType | None) -> bool:
    """``frame`` is reading the variable ``name``.

    Libraries read every variable when they copy the environment, or search it for their own. That
    is no question about the role, and shows in that no code on the stack spells the name.
    """
    if not name.startswith(_PREFIX):
        return False
    while frame and not _spells(frame, name):
        frame = frame.f_back
    if frame is None or frame.f_code.co_name != "<module>":
        return frame is not None
    return not has_worker_branches_only("".join(linecache.getlines(frame.f_code.co_filename)))


def _spells(frame: FrameType, name: str) -> bool:
    code = frame.f_code
    values = (*code.co_consts, *map(frame.f_globals.get, code.co_names))
    return any(type(value) is str and value == name for value in values)


def has_worker_branches_only(source: str) -> bool:
    """Whether the module's role leads only into ``if`` blocks that the controller passes over."""
    names: set[str] = set()

    def is_role(node: ast.AST) -> bool:
        text = node.value if isinstance(node, ast.Constant) else None
        named = isinstance(node, ast.Name) and node.id in names
        return named or (isinstance(text, str) and text.startswith(_PREFIX))

    def is_unset(node: ast.expr) -> bool:
        """It is None where the variables are not set."""
        match node:
            case ast.Call(func=ast.Attribute(attr="get" | "getenv"), args=[name], keywords=[]):
                return isinstance(name, ast.Constant) and is_role(name)
        return isinstance(node, ast.Name) and is_role(node)

    def is_false(node: ast.expr) -> bool:
        match node:
            case ast.BoolOp(op=ast.And(), values=values):
                return any(map(is_false, values))
            case ast.Compare(left, [ast.IsNot()], [ast.Constant(value=None)]):
                return is_unset(left)
            case ast.Compare(ast.Constant() as name, [ast.In()], [ast.Attribute(attr="environ")]):
                return is_role(name)
        return is_unset(node)

    understood = False
    for statement in ast.parse(source).body:
        match statement:
            case ast.Assign([ast.Name(name)], value) if is_unset(value):
                names.add(name)
            case ast.If(test, orelse=[]) if is_false(test):
                understood = True
            case ast.FunctionDef(name) if name.startswith("pytest_"):
                pass  # hooks are called after the wait
            case _ if any(map(is_role, ast.walk(statement))):
                return False
    return understood
