"""The agent's side of one worker: its deadline, its output, and what its end means."""

from __future__ import annotations

import asyncio
import bisect
import contextlib
import os
import re
import signal
import socket
import time
from collections.abc import Callable
from typing import Any

from gpumatrix.model import Outcome
from gpumatrix.model.controller import Closed, SessionFailure
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.messages import (
    Assign,
    BatchWanted,
    Describe,
    End,
    Event,
    Exited,
    Finished,
    Ready,
    Returned,
    Stage,
    Start,
    Stray,
    Tell,
    Told,
)
from gpumatrix.node.agent.death import signature_of_death
from gpumatrix.node.agent.live_output import LiveOutput
from gpumatrix.node.process.wire import (
    STACK_SIGNAL,
    Capturing,
    Channel,
    Collecting,
    Deadline,
    Imported,
    Leaving,
    Preload,
    ProcessEnded,
    ProcessStarted,
    Started,
    Waiting,
    frame,
)
from gpumatrix.plugin.output import LOG_LIMIT, MESSAGE_LIMIT, Output, head_and_tail, last_error
from gpumatrix.text import clean, clip, describe_exit

# Each signal, and the seconds that it is given.
_ESCALATION = ((STACK_SIGNAL, 0.3), (signal.SIGTERM, 2.0), (signal.SIGKILL, 60.0))
_BUSY_SERVER = 60.0  # more, before it is born: its server may be importing
_LONGEST_EXIT = 60.0
_PYTEST_USAGE_ERROR = 4
# The frames of a stack dump that are the same for every test.
_PLUMBING = re.compile(
    r'(?m)^(?:  File "(?:<string>|.*/(?:_pytest|pluggy|gpumatrix/(?:node|plugin))/.*)"'
    r", line \d+ in .*"
    r"|Extension modules: .*)\n?"
)
_CONFTEST = re.compile(r"""(?:while loading conftest '|File ")([^'"\n]*conftest\.py)""")


class Supervisor:
    """All methods run on the agent's event loop."""

    def __init__(
        self,
        start: Start,
        root: str,
        emit: Callable[[Event], None],
        on_imports: Callable[[Preload | Imported], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._start, self._root = start, root
        self._emit, self._on_imports = emit, on_imports
        control, their_control = socket.socketpair()
        channel, their_channel = socket.socketpair()
        self._control, self._channel = Channel(control), Channel(channel)
        channel.setblocking(False)
        self._tokens, self._token_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._pipe, their_pipe = os.pipe()
        os.set_blocking(self._pipe, False)
        #: For the fork server. Whoever sends them closes them.
        self.fds = [
            their_control.detach(),
            their_channel.detach(),
            os.dup(self._tokens),
            their_pipe,
        ]
        #: Done when the worker is gone: with None if it never came to life.
        self.exited: asyncio.Future[Exited | None] = self._loop.create_future()
        #: True if a process did not end when it was killed.
        self.stuck = False
        #: True if its fork server never answered.
        self.overdue = False
        self._output = Output()
        self._live = LiveOutput(start, emit) if start.launch.live else None
        self._captures: list[int] = []
        self._unsent = b""
        self._started = False
        self._log_wanted = False  # even if it ends cleanly
        self._end: End | None = None
        self._invisible: str | None = None
        self._history: list[tuple[float, str]] = []
        self._escalation = list(_ESCALATION)
        self._enter(Stage.START, None, start.launch.collect_timeout)
        self._deadline: float | None = time.monotonic() + self._allowance + _BUSY_SERVER
        self._loop.add_reader(self._control, self._read_control)
        self._loop.add_reader(self._channel, self._read_channel)
        self._loop.add_reader(self._pipe, self._read_output)

    def send(self, command: Assign | Describe | Tell) -> None:
        if isinstance(command, Assign):
            os.write(self._token_writer, bytes(len(command.tests)))
        self._unsent += frame(command)
        self._flush()
        if self._end is None and not isinstance(command, Tell):
            self._deadline = time.monotonic() + self._allowance

    def recall(self) -> None:
        taken = b""
        with contextlib.suppress(BlockingIOError):
            taken = os.read(self._tokens, 1 << 16)
        self._emit(Returned(self._start.worker, len(taken)))

    def kill(self) -> None:
        self._end = End.STOPPED
        self._escalation = [_ESCALATION[-1]]
        self._escalate()

    def check_deadline(self) -> None:
        if self._deadline is not None and time.monotonic() >= self._deadline:
            self._read_channel()
            if self._deadline is not None and time.monotonic() >= self._deadline:
                self._end = self._end or End.TIMEOUT
                self._escalate()

    def _escalate(self) -> None:
        if not self._started:
            self.overdue = self._end is End.TIMEOUT
            self._finish(None)
            return
        if not self._escalation:
            self.stuck = True
            self._finish(ProcessEnded(-signal.SIGKILL, ()))
            return
        number, patience = self._escalation.pop(0)
        self._deadline = time.monotonic() + patience
        with contextlib.suppress(OSError):
            self._control.send(int(number))

    def _enter(self, stage: Stage, subject: str | None, allowance: float) -> None:
        self._stage, self._subject, self._since = stage, subject, time.time()
        self._allowance = allowance
        self._deadline = time.monotonic() + allowance
        self._at_start = self._deadline, allowance

    def _read_control(self) -> None:
        try:
            messages = self._control.read()
        except EOFError:  # the guard was killed, and its child with it
            self._finish(ProcessEnded(-signal.SIGKILL, ()) if self._started else None)
            return
        for message in messages:
            if isinstance(message, ProcessStarted):
                self._started = True
                if self._stage is Stage.START:
                    self._enter(Stage.START, None, self._allowance)
            else:
                self._finish(message)

    def _read_channel(self) -> bool:
        try:
            messages = self._channel.read()
        except BlockingIOError:
            return False
        except EOFError:
            self._loop.remove_reader(self._channel)
            return False
        for message in messages:
            # Past its deadline a test is a timeout, whatever it does with the signals.
            if self._end is not End.TIMEOUT:
                self._on_message(message)
        return True

    def _on_message(self, message: Any) -> None:
        launch = self._start.launch
        match message:
            case Started(test, own):
                self._enter(Stage.TEST, test, max(launch.timeout, (own or 0) * 1.1))
                self._history.append((self._since, test))
                self._output.clear()
            case Deadline(seconds) if self._stage is Stage.TEST and self._end is None:
                self._shorten(seconds)
            case Deadline():
                pass
            case Finished():
                self._stage, self._subject = Stage.WAIT, None
                self._emit(message)
            case Collecting(file):
                self._enter(Stage.COLLECT, file, launch.collect_timeout)
            case Capturing(paths):
                with contextlib.suppress(OSError):
                    self._captures.extend(os.open(path, os.O_RDONLY) for path in paths)
            case Preload() | Imported():
                self._on_imports(message)
            case Waiting(waits):
                if self._end is None:
                    self._deadline = None if waits else time.monotonic() + self._allowance
            case Told(_, told):
                self._log_wanted |= isinstance(told, SessionFailure | Closed)
                self._emit(message)
            case Leaving(invisible):
                self._invisible = invisible
                self._enter(Stage.EXIT, None, min(launch.collect_timeout, _LONGEST_EXIT))
            case _:
                if isinstance(message, Ready):
                    self._enter(Stage.WAIT, None, launch.collect_timeout)
                if self._end is None and (
                    isinstance(message, BatchWanted) or self._stage is Stage.WAIT
                ):
                    self._deadline = None  # it waits for the driver
                self._emit(message)

    def _shorten(self, seconds: float | None) -> None:
        """To a plugin's own limit, or back to what the test had at its start."""
        ends, allowance = self._at_start
        if seconds is not None:
            ends, allowance = min((ends, allowance), (time.monotonic() + seconds, seconds))
        self._deadline, self._allowance = ends, allowance

    def _read_output(self) -> bool:
        try:
            data = os.read(self._pipe, 1 << 20)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(self._pipe)
        self._output.add(data)
        if self._live:
            self._live.add(data)
        return bool(data)

    def _flush(self) -> None:
        try:
            sent = self._channel.socket.send(self._unsent, socket.MSG_NOSIGNAL)
        except BlockingIOError:
            sent = 0
        except OSError:
            sent = len(self._unsent)
        self._unsent = self._unsent[sent:]
        if self._unsent:
            self._loop.add_writer(self._channel, self._flush)
        else:
            self._loop.remove_writer(self._channel)

    def _finish(self, ended: ProcessEnded | None) -> None:
        if self.exited.done():
            return
        while self._read_channel():
            pass
        for _ in range(8):  # bounded: with its guard killed, a stray may go on writing
            self._read_output()
        if self._live:
            self._live.close()
        stopped = Exited(self._start.worker, End.STOPPED) if self._end is End.STOPPED else None
        self.exited.set_result(self._explain(ended) if ended else stopped)
        self._deadline = None
        self._loop.remove_writer(self._channel)
        for source in (self._control, self._channel):
            self._loop.remove_reader(source)
            source.close()
        self._loop.remove_reader(self._pipe)
        for fd in (self._pipe, self._tokens, self._token_writer, *self._captures):
            os.close(fd)

    def _explain(self, ended: ProcessEnded) -> Exited:
        captured = (head_and_tail(fd) for fd in self._captures)
        log = clip(
            "\n".join(filter(None, [*captured, _PLUMBING.sub("", str(self._output))])).strip(),
            LOG_LIMIT,
        )
        subject = self._subject
        if self._stage is Stage.START and (conftest := _CONFTEST.search(log)):
            subject = os.path.relpath(conftest[1], self._root)
        log = self._start.launch.secrets.hide(log)  # before a signature is made of it
        end, message = self._cause(ended.code, log, subject)
        exited = Exited(
            self._start.worker,
            end,
            self._stage,
            subject,
            clip(message, MESSAGE_LIMIT),
            log if end is not End.CLEAN or self._log_wanted else "",
            self._since,
            time.time() - self._since,
            tuple(Stray(clean(c, 200), test or self._test_at(at)) for c, test, at in ended.strays),
            self._invisible,
            self._start.launch.facts,
        )
        if end not in (End.CRASHED, End.KILLED, End.TIMEOUT):
            return exited
        roots = [self._root, self._start.launch.source.project]
        if ended.code == _PYTEST_USAGE_ERROR and self._stage is Stage.START:
            signature = FailureSignature.from_message(Outcome.ERROR, message, roots)  # a conftest
        else:
            signature = signature_of_death(exited, str(self._output), roots)
        return exited._replace(signature=signature)

    def _cause(self, code: int, log: str, subject: str | None) -> tuple[End, str]:
        if self._end is End.TIMEOUT:
            return self._end, f"timed out after {self._allowance:g} s"
        if self._end is not None:
            return self._end, ""
        if self._stage is Stage.EXIT and code == 0:
            return End.CLEAN, ""
        if code == _PYTEST_USAGE_ERROR and self._stage not in (Stage.TEST, Stage.EXIT):
            if self._stage is Stage.START and subject:
                return End.CRASHED, last_error(log)
            return End.USAGE, log
        killed = code in (-signal.SIGKILL, -signal.SIGTERM)
        reason = f"\n{last_error(log)}" if code > 0 and re.search("(?m)^E ", log) else ""
        message = f"crashed: the process {describe_exit(code)}{reason}"
        return (End.KILLED if killed else End.CRASHED), message

    def _test_at(self, moment: float) -> str | None:
        position = bisect.bisect(self._history, (moment + 0.01, ""))  # /proc rounds down to ticks
        return self._history[position - 1][1] if position else None
