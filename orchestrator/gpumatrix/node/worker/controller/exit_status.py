"""Finds which of a project's hooks set pytest's exit status, and what they printed.

A gate excuses a failed session only if the base's fails in the same way, and a status alone is the
same for every cause.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

import pytest

from gpumatrix.plugin.places import Call, place_of

_PLUMBING = ("_pytest", "gpumatrix", "pluggy")


class StatusSetters:
    """Watches ``session.exitstatus`` from when it is made, for the rest of the process."""

    def __init__(self, session: pytest.Session, root: str) -> None:
        self._session, self._root = session, root
        self._setters: dict[Call, CodeType] = {}
        self._printed: list[tuple[set[CodeType], str]] = []
        type(session).exitstatus = property(_status_of, self._set)  # type: ignore[assignment]

    def describe(self) -> list[str]:
        """For each statement that set a failing status: where it is, and what its hook printed."""
        found = []
        for call, code in self._setters.items():
            for function, statement, earlier in place_of([call], [self._root]):
                which = f", after {earlier} like it" if earlier else ""
                printed = "".join(text for stack, text in self._printed if code in stack)
                found.append(f"by `{statement}`{which} in {function}, {call.file}\n{printed}")
        return [words.strip() for words in found]

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Notes who prints what, to the standard streams or through the terminal reporter."""
        terminal = self._session.config.pluginmanager.get_plugin("terminalreporter")
        with pytest.MonkeyPatch.context() as patch:
            for stream in {sys.stdout, sys.stderr, getattr(terminal, "_tw", None)}:
                if hasattr(stream, "__dict__"):
                    patch.setitem(vars(stream), "write", self._noting(stream.write))  # type: ignore[union-attr]
            yield

    def _noting(self, write: Callable[..., Any]) -> Callable[..., Any]:
        def noting(text: str, **markup: Any) -> Any:
            stack = [frame.f_code for frame, _ in walk_stack(sys._getframe(1))]
            if noting.__code__ not in stack:  # the terminal writes to one of the others
                self._printed.append((set(stack), str(text)))
            return write(text, **markup)

        return noting

    def _set(self, session: pytest.Session, status: int) -> None:
        vars(session)["exitstatus"] = status
        frame = sys._getframe(1)
        if status and session is self._session and not _is_plumbing(frame):
            code = frame.f_code
            self._setters[Call(code.co_filename, frame.f_lineno, code.co_name)] = code


def _status_of(session: pytest.Session) -> int:
    return vars(session).get("exitstatus", pytest.ExitCode.OK)  # type: ignore[no-any-return]


def _is_plumbing(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] in _PLUMBING
