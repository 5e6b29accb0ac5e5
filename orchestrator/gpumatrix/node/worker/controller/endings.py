"""How a pytest session can end badly beside its tests, in a worker or in the controller."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Generator
from typing import Any

import pytest

from gpumatrix.model.controller import SessionFailure, StopWanted
from gpumatrix.node.worker.controller.exit_status import StatusSetters
from gpumatrix.plugin.output import LOG_LIMIT, MESSAGE_LIMIT
from gpumatrix.plugin.places import Call, place_of
from gpumatrix.text import clean


class Endings:
    """A pytest plugin. It finds why pytest would not exit with 0, and tells each cause once."""

    def __init__(self, root: str, tell: Callable[[SessionFailure | StopWanted], None]) -> None:
        self._root, self._tell = root, tell
        self._explained = False
        self._setters: StatusSetters | None = None
        #: The test that is running.
        self.test: str | None = None

    def failure(self, message: str, log: str = "", test: str | None = None) -> SessionFailure:
        message = clean(message.replace(f"{self._root}/", ""), MESSAGE_LIMIT)
        return SessionFailure(message, clean(log, LOG_LIMIT), test)

    def stops(self, session: pytest.Session) -> bool:
        """Whether a hook or a test has asked the session to stop."""
        if reason := session.shouldfail or session.shouldstop:
            self._stop(f"pytest was told to stop: {reason}")
        return bool(reason)

    def on_status(self, status: int) -> None:
        """``status`` is pytest's, or 0 if the tests' outcomes account for it."""
        if status and not self._explained:
            message = f"a hook or a plugin made pytest exit with status {status}"
            for how in (self._setters and self._setters.describe()) or [""]:
                self._tell(self.failure(f"{message}\n{how}".strip()))

    def on_exception(self, error: BaseException) -> None:
        """One that came out of pytest itself, as those of its last hooks do."""
        log = "".join(traceback.format_exception(error))
        for inner in getattr(error, "exceptions", None) or [error]:
            message = f"pytest failed at the end of its session: {self.words_of(inner)}"
            self._tell(self.failure(message, log))

    def words_of(self, error: BaseException) -> str:
        """Its whole message, and the project's statement that raised it."""
        stack = [
            Call(frame.f_code.co_filename, line or 0, frame.f_code.co_name)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename.startswith(f"{self._root}/")
        ]
        where = [f"at `{one.statement}` in {one.function}" for one in place_of(stack, [self._root])]
        return "\n".join(["".join(traceback.format_exception_only(error)).strip(), *where[-1:]])

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._setters = StatusSetters(session, self._root)

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, pytest.exit.Exception):
            exit = excinfo.value
            self._stop(f"pytest.exit was called: {exit.msg}", fails=exit.returncode != 0)
        elif isinstance(excinfo.value, pytest.Session.Interrupted):
            self._stop(f"pytest was told to stop: {excinfo.value}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_internalerror(self, excrepr: object, excinfo: Any) -> None:
        self._explained = True
        message = f"pytest had an internal error: {excinfo.exconly()}"
        self._tell(self.failure(message, str(excrepr), self.test))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None, None, None]:
        try:
            with self._setters.listening() if self._setters else contextlib.nullcontext():
                return (yield)
        except pytest.exit.Exception as exit:
            if exit.returncode:
                self._explained = True
                self._tell(self.failure(f"pytest.exit was called: {exit.msg}"))
            raise

    def _stop(self, reason: str, fails: bool = True) -> None:
        if not self._explained:
            self._explained = True
            self._tell(StopWanted(self.failure(reason).message, fails))
