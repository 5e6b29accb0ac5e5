"""The agent's side of a fork server."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpumatrix.node.process.reaper import python_command
from gpumatrix.node.process.wire import Channel, ImportAhead, Preload, Spawn
from gpumatrix.plugin.output import head_and_tail


class ForkServer:
    """Started when first needed, and again if it dies. Sending may block: use a thread."""

    def __init__(
        self, python: str | None, env: Mapping[str, str], root: str, cache: Path, for_command: bool
    ) -> None:
        self._worker = f"gpumatrix.node.worker.{'command' if for_command else 'worker'}"
        self._command = python_command("gpumatrix.node.worker.forkserver", python)
        self._env, self._root = env, root
        self._bytecode = str(cache / "bytecode")
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: Channel | None = None
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._harmless = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        self._preloaded: set[str] = set()
        self._stays_cold = False

    @property
    def output(self) -> str:
        return head_and_tail(self._output.fileno())

    @property
    def is_started(self) -> bool:
        return self._process is not None

    @property
    def harmless(self) -> set[str]:
        """The modules that it has imported without touching a device."""
        fd = self._harmless.fileno()
        return set(os.pread(fd, os.fstat(fd).st_size, 0).decode().splitlines())

    def spawn(self, spawn: Spawn, fds: Sequence[int]) -> None:
        """Raises OSError if the server's Python cannot be started at all."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._launch()
            self._send(spawn, fds)

    def preload(self, imports: Preload) -> None:
        """Each module once only, and none after imports have ended a server."""
        with self._lock:
            new = tuple(one for one in imports.imports if one.module not in self._preloaded)
            if new and not self._stays_cold:
                self._preloaded.update(one.module for one in new)
                self._send(imports._replace(imports=new), [])

    def import_ahead(self, imports: ImportAhead, patience: float) -> bool:
        """Start the server, and wait for it. After a failure, the next worker starts a new one."""
        done, theirs = os.pipe()
        with contextlib.suppress(OSError), self._lock:  # a worker will tell why it cannot start
            if self._process is None:
                self._launch()
                self._send(imports, [theirs])
        os.close(theirs)
        answer = os.read(done, 1) if select.select([done], [], [], patience)[0] else b""
        os.close(done)
        if not answer:
            with self._lock:
                self.close()
                self._process = None
        return bool(answer)

    def trust(self) -> None:
        """What it has imported ahead has proved right."""
        with self._lock:
            self._send(Preload(()), [])

    def give_up(self) -> None:
        """It hangs, perhaps in an import."""
        self._stays_cold = True
        if self._process is not None:
            self._process.kill()

    def close(self) -> None:
        """Its workers have guards of their own, and go on."""
        if self._process is not None and self._channel is not None:
            self._process.kill()
            self._process.wait()
            self._channel.close()

    def _send(self, message: object, fds: Sequence[int]) -> None:
        assert self._channel is not None
        with contextlib.suppress(OSError):  # it has just ended, which the supervisor will see
            self._channel.send_with_fds(message, fds)

    def _launch(self) -> None:
        # One that was killed from outside learns its imports again, from its next worker.
        self._stays_cold |= (
            self._process is not None and self._process.returncode != -signal.SIGKILL
        )
        self._preloaded.clear()
        self.close()
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            fds = theirs.fileno(), self._harmless.fileno()
            self._process = subprocess.Popen(
                [*self._command, *map(str, fds), self._bytecode, self._worker],
                env=self._env,
                cwd=self._root,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=fds,
                start_new_session=True,
            )
