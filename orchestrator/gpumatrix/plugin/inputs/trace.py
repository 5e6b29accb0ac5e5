"""The inputs that one process has met, and under which of the project's code it met them."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from os.path import abspath, realpath
from types import CodeType, FrameType

from gpumatrix.model.inputs import MODULE_CODE, PROCESS, Input, InputKind, Observed
from gpumatrix.plugin.inputs.origins import Origin, Origins, state_of
from gpumatrix.plugin.packages import is_linked

#: The bit of ``PROCESS`` in a set of inputs.
WHOLE_PROCESS = 1


class Trace:
    """Any thread may note inputs. Sets of the code that stands above an input are bit masks."""

    def __init__(self, origins: Origins) -> None:
        self.origins = origins
        #: Since the present test began.
        self.used: set[int] = set()
        #: Set where the recorder's own work must not be observed.
        self.local = _Local()
        self._inputs = [PROCESS]
        self._numbers = {PROCESS: 0}
        self._above = [0]
        self._stack = [0]  # for code: itself, and what stood above its latest call
        self._reported: list[int] = []
        self._code: dict[tuple[str, int, str], int] = {}
        self._origins: dict[str, Origin] = {}
        self._paths: dict[str, str] = {}
        self._lock = threading.RLock()
        self._main = threading.get_ident()
        self.in_test = False
        self._older_threads: set[int | None] = set()

    def begin_test(self) -> None:
        # Threads of native code, such as autograd's, work for whoever is waiting for them.
        threads = (t for t in threading.enumerate() if type(t).__name__ != "_DummyThread")
        self._older_threads = {thread.ident for thread in threads} - {self._main}
        self.in_test = True

    def report(self, worker: int, test: str | None) -> Observed:
        """Ends the present test. What is noted until the next one counts for the whole process."""
        with self._lock:
            used, self.used, self.in_test = tuple(self.used), set(), False
            known = len(self._reported)
            new = tuple(self._inputs[known:])
            self._reported += [0] * len(new)
            numbers = {*used, *range(known, len(self._reported))}
            above = {n: self._above[n] for n in numbers if self._above[n] != self._reported[n]}
            for number, mask in above.items():
                self._reported[number] = mask
        return Observed(worker, new, above, test, used if test is not None else ())

    def note(self, one: Input, frame: FrameType | None) -> None:
        """An input of the code that runs in ``frame``, or of the whole process for None."""
        self.note_all([self.number(one)], frame)

    def note_all(self, numbers: list[int], frame: FrameType | None) -> None:
        above = self._running(frame) if frame else WHOLE_PROCESS
        for number in numbers:
            self._above[number] |= above
        self.used.update(numbers)

    def note_outside(self, path: str, frame: FrameType | None) -> None:
        with self.unobserved():
            self.note(Input(InputKind.OUTSIDE, path, state_of(path)), frame)

    def called(self, code: CodeType, frame: FrameType) -> None:
        """The project's ``code`` has begun to run in ``frame``. This is the hot path."""
        key = (code.co_filename, code.co_firstlineno, code.co_name)
        number = self._code.get(key)
        if number is None:
            number = self._code[key] = self.number(self.of_code(InputKind.CODE, code))
        above = self._running(frame.f_back)
        self._above[number] |= above
        # What a module does when it is imported, it does once for all tests.
        self._stack[number] = above | 1 << number | (key[2] == MODULE_CODE)
        self.used.add(number)

    def number(self, one: Input) -> int:
        if one not in self._numbers:
            with self._lock:
                self._inputs.append(one)
                self._above.append(0)
                self._stack.append(0)
                self._numbers[one] = len(self._inputs) - 1
        return self._numbers[one]

    def of_code(self, kind: InputKind, code: CodeType) -> Input:
        """For code whose ``origin`` is the project."""
        return Input(kind, self._paths[code.co_filename], code.co_name, code.co_firstlineno)

    def origin(self, filename: str, namespace: dict[str, object]) -> Origin:
        """Of code from ``filename``, whose globals are ``namespace``."""
        origin = self._origins.get(filename)
        if origin is None:
            with self.unobserved():
                origin = self._origins[filename] = self._first_met(filename, namespace)
        return origin

    @contextlib.contextmanager
    def unobserved(self) -> Iterator[None]:
        before, self.local.busy = self.local.busy, True
        try:
            yield
        finally:
            self.local.busy = before

    def _first_met(self, filename: str, namespace: dict[str, object]) -> Origin:
        path, file = filename, namespace.get("__file__")
        if isinstance(file, str) and os.path.basename(file) == os.path.basename(filename):
            path = file  # bytecode that was copied with a checkout names the old place
        origin = self.origins.of_code(path, str(namespace.get("__name__")))
        may_lead_in = origin is Origin.OUTSIDE or is_linked(path)
        if may_lead_in and self.origins.in_project(realpath(path)):
            origin, path = Origin.PROJECT, realpath(path)
        if origin is Origin.PROJECT:
            given, real = (self.origins.in_project(p) for p in (abspath(path), realpath(path)))
            self._paths[filename] = real or given or filename
            if real is None:
                self.note_outside(realpath(path), None)
        elif self.origins.is_outside(path):  # Triton's own code too, if it is a checkout's
            self.note_outside(path, None)
        return origin

    def _running(self, frame: FrameType | None) -> int:
        """The project's code that is running in ``frame`` and above it."""
        if (found := self._nearest(frame)) is not None:
            return found
        if not self.in_test:
            return WHOLE_PROCESS
        thread = threading.get_ident()
        if thread in self._older_threads:
            return WHOLE_PROCESS  # any test may get what it makes
        return 0 if thread == self._main else self._nearest(sys._current_frames()[self._main]) or 0

    def _nearest(self, frame: FrameType | None) -> int | None:
        paths = self._paths
        while frame is not None:
            code = frame.f_code
            if code.co_filename in paths:
                number = self._code.get((code.co_filename, code.co_firstlineno, code.co_name))
                if number is not None:
                    return self._stack[number]
            frame = frame.f_back
        return None


class _Local(threading.local):
    busy = False
