"""How code in a worker hears from the driver, and reports to it, apart from outcomes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

_T = TypeVar("_T")


class Records:
    """Instructions from the driver's recorders, and records on their way to them.

    Both are values of types from ``gpumatrix.model``. What is posted during a test reaches the
    driver just before that test's outcome, and is lost if the process dies first.
    """

    def __init__(self, instructions: Sequence[object], cache: Path) -> None:
        #: The node's folder for what outlasts a run.
        self.cache = cache
        self._instructions = list(instructions)
        self._posted: deque[object] = deque()
        self._sources: list[Callable[[], None]] = []

    def instruction(self, kind: type[_T]) -> _T | None:
        return next((one for one in self._instructions if isinstance(one, kind)), None)

    def provide(self, instruction: object) -> None:
        """Add one that the worker itself has for the features."""
        self._instructions.append(instruction)

    def post(self, record: object) -> None:
        """Any thread may call it."""
        self._posted.append(record)

    def before_sending(self, source: Callable[[], None]) -> None:
        """Call ``source`` after collection, after each test and at the end, so it can post."""
        self._sources.append(source)

    def take(self) -> tuple[object, ...]:
        for source in self._sources:
            source()
        return tuple(self._posted.popleft() for _ in range(len(self._posted)))
