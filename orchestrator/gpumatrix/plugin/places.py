"""Names the statements of a stack by their text, so that moving them changes nothing."""

from __future__ import annotations

import ast
import copy
import linecache
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from gpumatrix.model.failure import Frame, shortened
from gpumatrix.plugin.packages import is_packaged
from gpumatrix.text import printable

_LONGEST_STATEMENT = 200
_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_RUNNER = r"^<|/(?:_pytest|pluggy|unittest|gpumatrix/(?:node|plugin))/"


class Call(NamedTuple):
    """One level of a stack, as Python reports it."""

    file: str
    line: int
    function: str


def place_of(
    stack: Iterable[Call], roots: Sequence[str], *, running: bool = False
) -> tuple[Frame, ...]:
    """The project's part of a stack that starts at the outermost call.

    A ``running`` stack was caught at a moment of chance, so it ends at the loop that it is in.
    """
    calls = [call for call in dict.fromkeys(stack) if not re.search(_RUNNER, call.file)]
    calls = [call for call in calls if _is_own(call.file, roots)] or calls
    frames = []
    for call in calls:
        path = _path_to(_parse("".join(linecache.getlines(call.file))), call.line)
        loops = (ast.While, ast.For) if call is calls[-1] else (ast.While,)
        depths = [n for n, node in enumerate(path) if running and isinstance(node, loops)]
        frames.append(_frame(call, path[: depths[0] + 1] if depths else path))
        if depths:
            break
    return tuple(frames)


def stack_in_dump(dump: str, *, main_thread: bool) -> list[Call]:
    """The stack of the thread that got the signal, or of the main one, in faulthandler's dump."""
    threads = re.findall(r"(?m)^(Current thread|Thread|Stack) .*first\):\n((?:  .*\n?)*)", dump)
    current = [thread for thread in threads if thread[0] != "Thread"]
    _, lines = ((not main_thread and current) or threads or [("", "")])[-1]
    found = re.findall(r'(?m)^  File "(.*)", line (\d+) in (.*)', lines)
    return [Call(_unescaped(file), int(line), name) for file, line, name in reversed(found)]


def _unescaped(file: str) -> str:
    escape = r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U(000[0-9a-f]{5}))"
    return re.sub(escape, lambda match: chr(int(match[1] or match[2] or match[3], 16)), file)


def _is_own(file: str, roots: Sequence[str]) -> bool:
    inside = (file[len(root) :] for root in roots if file.startswith(os.path.join(root, "")))
    return not all(map(is_packaged, inside))


@lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # Cython, a template, or a file that has changed since
        return ast.Module([], [])


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _statements(child)


def _path_to(node: ast.AST, line: int) -> list[ast.AST]:
    """``node``, and each statement within it that holds the line, from the outside in."""
    holding = (s for s in _statements(node) if s.lineno <= line <= (s.end_lineno or s.lineno))
    inner = next(holding, None)
    return [node, *(_path_to(inner, line) if inner else ())]


def _in_order(scope: ast.AST) -> Iterator[ast.stmt]:
    for statement in _statements(scope):
        yield statement
        if not isinstance(statement, _SCOPES):
            yield from _in_order(statement)


def _header(statement: ast.AST) -> str:
    """A statement without the blocks under it, in one spelling."""
    bare = copy.copy(statement)
    vars(bare).update({name: [] for name in _BLOCKS if hasattr(bare, name)})
    return " ".join(ast.unparse(bare).split())


def _frame(call: Call, path: Sequence[ast.AST]) -> Frame:
    *around, statement = path
    text, occurrence = linecache.getline(call.file, call.line).strip(), 0
    if around:
        scope = next(node for node in reversed(around) if isinstance(node, _SCOPES))
        text = _header(statement)
        peers = [other for other in _in_order(scope) if type(other) is type(statement)]
        earlier = peers[: next(n for n, other in enumerate(peers) if other is statement)]
        occurrence = sum(_header(other) == text for other in earlier)
    return Frame(call.function, shortened(printable(text), _LONGEST_STATEMENT), occurrence)
