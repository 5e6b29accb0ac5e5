"""Warms a fork server: before the lease by a record, and afterwards by what its workers import."""

from __future__ import annotations

import logging
from collections.abc import Callable
from concurrent.futures import Executor

from gpumatrix.model import controller as c
from gpumatrix.model import messages as m
from gpumatrix.node.agent.host import Host
from gpumatrix.node.agent.import_records import ImportRecord
from gpumatrix.node.agent.servers import ForkServer
from gpumatrix.node.process.wire import Imported, Preload, Spawn

_log = logging.getLogger(__name__)


class Warming:
    """Belongs to one fork server. ``in_order`` has one thread, for what may block."""

    def __init__(self, host: Host, server: ForkServer, in_order: Executor) -> None:
        self.server = server
        #: The record that the server has imported by, until a worker bears it out.
        self.guess: ImportRecord | None = None
        self.is_closed = False
        self._host, self._in_order = host, in_order
        self._imported: list[tuple[m.Launch, Imported]] = []

    def import_ahead(self, launch: m.Launch, scope: m.ImportScope, observed: bool) -> None:
        """Blocks until it is done. It does nothing once the server has been started."""
        record = ImportRecord(self._host, launch)
        if (imports := record.read(scope)) is None or self.server.is_started:
            return
        self.guess = record if imports.steps else None
        if self.server.import_ahead(imports._replace(observed=observed), launch.collect_timeout):
            names = ", ".join(step.module for step in imports.steps if "." not in step.module)
            _log.info("imported ahead for %s: %s", launch.target, names or "no library")
        else:
            reason = self.server.output.strip().rpartition("\n")[2] or "it ended, or hangs"
            _log.info("nothing is imported ahead for %s: %s", launch.target, reason)
            self.guess = None

    def learn(self, start: m.Start, message: Preload | Imported) -> None:
        launch = start.launch
        if isinstance(message, Preload):
            _log.debug("worker %d imported %d modules", start.worker, len(message.imports))
            self._in_order.submit(self.server.preload, message)
            return
        whole = start.files is None and not start.skip_files
        if whole and launch.source.root == launch.source.project and launch.check is None:
            self._imported = [one for one in self._imported if one[0] != launch]
            self._imported.append((launch, message))

    def bear_out(self) -> None:
        if self.guess and not self.is_closed:
            self.guess.judge(right=True)
            self._in_order.submit(self.server.trust)
            self.guess = None

    def refute(self, guess: ImportRecord) -> None:
        """A process has met other imports, whatever the others met. The server is of no use."""
        if not self.is_closed:
            guess.judge(right=False)
            self.close()

    def close(self) -> None:
        """Only what the server has shown to touch no device is recorded for the next run."""
        self.is_closed = True
        self.server.close()
        for launch, imported in self._imported:
            ImportRecord(self._host, launch).write(imported, self.server.harmless)
        self._imported = []


class Startup:
    """One start of a process. From a server that has guessed, it counts only once it is ready.

    Until then the driver hears nothing of it but its wish for the controller's input, so that the
    process can be replaced.
    """

    def __init__(self, warming: Warming, spawn: Spawn, emit: Callable[[m.Event], None]) -> None:
        self._warming, self._start, self._emit = warming, spawn.start, emit
        self._unproven = warming.guess
        # Importing beside a benchmark that runs on the processors would disturb it.
        self._is_timed = spawn.start.alone and not spawn.has_gpu
        self._events: list[m.Event] = []
        self._imports: list[Preload | Imported] = []

    def emit(self, event: m.Event) -> None:
        told = event.message if isinstance(event, m.Told) else None
        if self._unproven and (isinstance(event, m.Ready) or isinstance(told, c.Opened)):
            self._unproven = None
            if isinstance(event, m.Ready):
                self._warming.bear_out()
            for held in self._events:
                self._emit(held)
            if not self._is_timed:
                self._pass_imports_on()
        if self._unproven and not (isinstance(event, m.Logged) or isinstance(told, c.InputWanted)):
            self._events.append(event)
        else:
            self._emit(event)

    def on_imports(self, message: Preload | Imported) -> None:
        self._imports.append(message)
        if not (self._unproven or self._is_timed):
            self._pass_imports_on()

    def stands(self, exited: m.Exited) -> bool:
        """The process has ended. False if that may be the guess's doing."""
        if not self._unproven:
            self._pass_imports_on()
        elif exited.end is not m.End.STOPPED:
            _log.info("process %d starts again, cold; it %s", exited.worker, exited.message)
            self._warming.refute(self._unproven)
            return False
        return True

    def _pass_imports_on(self) -> None:
        for message in self._imports:
            self._warming.learn(self._start, message)
        self._imports = []
