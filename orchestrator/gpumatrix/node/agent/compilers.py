"""The agent's side of compiling ahead, and of passing compiled kernels between nodes."""

from __future__ import annotations

import contextlib
import io
import logging
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpumatrix.devices.discovery import NO_GPU
from gpumatrix.model import messages as m
from gpumatrix.model.compiling import Fetch, Parcel, ServerEnded, Stop, Tasks
from gpumatrix.node.agent.caches import kernel_cache_limit, triton_cache
from gpumatrix.node.agent.host import Host
from gpumatrix.node.process.reaper import python_command
from gpumatrix.node.process.wire import Channel
from gpumatrix.plugin import kernel_archive, kernel_cache
from gpumatrix.plugin.output import head_and_tail

_log = logging.getLogger(__name__)

_LARGEST_PARCEL = 16 << 20
_GRACE = 2.0
_TRIM_EVERY = 3600.0


class Compilers:
    """Carries out ``Compile`` commands in their order, and never blocks its caller.

    Whatever goes wrong here is told to the driver, and costs only time.
    """

    def __init__(self, host: Host, emit: Callable[[m.Event], None]) -> None:
        self._host, self._emit = host, emit
        self._limit = kernel_cache_limit(host.environ)
        self._servers: dict[int, _Server] = {}
        self._in_order = ThreadPoolExecutor(1)
        self._is_closed = False
        threading.Thread(target=self._trim, daemon=True).start()

    def obey(self, command: m.Compile) -> None:
        if not self._is_closed:
            self._in_order.submit(self._carry_out, command)

    def close(self) -> None:
        self._is_closed = True
        for server in list(self._servers.values()):
            server.hang_up()  # a server that does not read would block the thread
        self._in_order.shutdown(cancel_futures=True)
        for server in self._servers.values():
            server.close()

    def _carry_out(self, command: m.Compile) -> None:
        process, launch, order = command

        def tell(*records: object) -> None:
            self._emit(m.Recorded(process, records))

        try:
            match order:
                case Tasks(tasks, cores):
                    if process not in self._servers:
                        self._servers[process] = _Server(self._host, launch, cores, tell)
                    self._servers[process].send(tasks)
                case Stop() if process in self._servers:
                    self._servers.pop(process).close()
                case Fetch(entry):
                    tell(Parcel(entry, self._packed(launch, entry)))
                case Parcel(_, bytes(archive)):
                    kernel_archive.unpack(io.BytesIO(archive), self._folder(launch))
        except Exception as error:
            tell(ServerEnded(f"{type(error).__name__}: {error}"))

    def _packed(self, launch: m.Launch, name: str) -> bytes | None:
        entry, file = kernel_cache.Entry(self._folder(launch), name), io.BytesIO()
        return file.getvalue() if kernel_archive.pack([entry], file, _LARGEST_PARCEL).done else None

    def _folder(self, launch: m.Launch) -> Path:
        folder = self._host.environment(launch, [])["TRITON_CACHE_DIR"]
        return Path(self._host.local(launch.source).root, folder)

    def _trim(self) -> None:
        folder = triton_cache(self._host.environ, self._host.cache)
        stamp = self._host.cache / "kernels-trimmed"
        with contextlib.suppress(OSError):
            since = time.time() - _TRIM_EVERY
            if folder.exists() and not (stamp.exists() and stamp.stat().st_mtime > since):
                stamp.touch()
                if removed := kernel_cache.trim(folder, self._limit, since):
                    _log.info("removed the %d least recently used kernels of %s", removed, folder)


class _Server:
    """A ``compile_server`` process. It ends by itself if the agent dies."""

    def __init__(self, host: Host, launch: m.Launch, cores: int, tell: Callable[..., None]) -> None:
        self._tell = tell
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._is_wanted = True
        command = python_command("gpumatrix.node.worker.compile_server", host.python(launch))
        ours, theirs = socket.socketpair()
        self._channel = Channel(ours)
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), str(host.cache), str(cores)],
                env={**host.environment(launch, []), **NO_GPU},
                cwd=host.local(launch.source).root,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def send(self, message: object) -> None:
        with contextlib.suppress(OSError):  # it has ended, which the listener tells
            self._channel.send(message)

    def hang_up(self) -> None:
        self._is_wanted = False
        with contextlib.suppress(OSError):
            self._channel.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        self._listener.join()
        try:
            self._process.wait(_GRACE)
        except subprocess.TimeoutExpired:
            self._process.kill()  # its forks die with it
            self._process.wait()
        self._channel.close()
        self._output.close()

    def _listen(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while self._is_wanted:
                if results := self._channel.receive():
                    self._tell(*results)
        if self._is_wanted:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE)  # for its last words
            words = head_and_tail(self._output.fileno()).strip().rpartition("\n")[2]
            self._tell(ServerEnded(words or "its process ended"))
