"""Has the agent keep the deadlines of pytest-timeout's thread method.

That method ends the process with ``os._exit``, which could not be told from a crash.
"""

from __future__ import annotations

from collections.abc import Callable
from time import monotonic, sleep  # bound here: tests patch what they like
from typing import Any

import pytest

from gpumatrix.node.process.wire import Deadline

_CLOCK = (monotonic,)  # freezing time replaces what a module holds by name


class ThreadTimeout:
    def __init__(self, send: Callable[[Deadline], None]) -> None:
        self._send = send
        self._ends: float | None = None

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_set_timer(self, settings: Any) -> bool | None:
        if settings.method != "thread":
            return None
        self._ends = _CLOCK[0]() + settings.timeout
        self._send(Deadline(settings.timeout))
        return True

    @pytest.hookimpl(tryfirst=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self) -> bool | None:
        if self._ends is None:
            return None
        overdue, self._ends = _CLOCK[0]() > self._ends, None
        while overdue:  # the agent, which looks only now and then, is about to end this process
            sleep(1)
        self._send(Deadline(None))
        return True
