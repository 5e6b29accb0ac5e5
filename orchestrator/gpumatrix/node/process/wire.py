"""Pickled messages over a Unix socket, between an agent and the processes that it supervises."""

from __future__ import annotations

import signal
import socket
import struct
from collections import deque
from collections.abc import Mapping, Sequence
from pickle import dumps, loads  # bound here: tests patch what they like
from typing import Any, NamedTuple

from gpumatrix.model.messages import Finished, Source, Start

#: Makes a worker write the stacks of its threads, even while native code holds the GIL.
STACK_SIGNAL = signal.SIGRTMIN + 7

#: How torchrun, Open MPI, MPICH and srun tell a process its rank, and the number of ranks.
RANK_VARIABLES = (
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)

_HEADER = struct.Struct("!I")
_MOST_FDS = 64
_PROTOCOL = 5


class Spawn(NamedTuple):
    """To a fork server, with the descriptors: control, channel, tokens, output, then leases."""

    start: Start
    source: Source  # with the root as it is on this node
    env: Mapping[str, str]
    basetemp: str
    has_gpu: bool
    cache: str = ""  # the node's cache folder


class Import(NamedTuple):
    module: str
    env: Mapping[str, str | None]  # how the environment differed when it was imported
    origin: str | None


class Preload(NamedTuple):
    """From a worker, through the agent, to its fork server."""

    imports: tuple[Import, ...]
    by_tests: bool = False  # and not by the collection, which every worker makes


class Imported(NamedTuple):
    """From a worker that has collected, and began with none of the heavy libraries."""

    installation: str  # a digest of its interpreter and packages
    steps: tuple[Import, ...]  # in order, without those that another of them made
    by_conftests: int  # so many steps came before the collection
    files: tuple[str, ...]  # the project's modules, from its root


class ImportAhead(NamedTuple):
    """To a new fork server, from an earlier run's ``Imported``. It comes with one descriptor."""

    installation: str
    steps: tuple[Import, ...]
    files: tuple[str, ...]
    exact: bool  # whether a worker has to take every step
    project: str  # the user's checkout
    observed: bool = False  # the workers will record their inputs


class ProcessStarted(NamedTuple):
    pid: int


class ProcessEnded(NamedTuple):
    """From a guard: the exit code, negative for a signal, and the processes that it ended."""

    code: int
    strays: tuple[tuple[str, str | None, float], ...]  # command, test if known, start time


class Capturing(NamedTuple):
    """The files in which pytest gathers output; they outlive a crash if the agent opens them."""

    paths: tuple[str, ...]


class Collecting(NamedTuple):
    file: str | None


class Started(NamedTuple):
    test: str
    timeout: float | None  # the test's own, where it is marked with one


class Deadline(NamedTuple):
    """A plugin gives the running test so many seconds from now; None takes that back."""

    seconds: float | None


class Waiting(NamedTuple):
    """A process begins or ceases to wait for another. While it waits, it has no deadline."""

    waits: bool


class Leaving(NamedTuple):
    invisible: str | None


class Joined(NamedTuple):
    """From a process that a launcher has started. It is answered with a ``Spawn``."""

    rank: int | None
    size: int | None

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> Joined:
        for rank, size in RANK_VARIABLES:
            if environ.get(rank, "").isdecimal():
                known = environ.get(size, "").isdecimal()
                return cls(int(environ[rank]), int(environ[size]) if known else None)
        return cls(None, None)


class Failing(NamedTuple):
    """A rank's record of a test that has failed, and has not been torn down."""

    so_far: Finished


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self._buffer = bytearray()
        self._messages: deque[Any] = deque()

    @classmethod
    def of(cls, fd: int) -> Channel:
        connection = socket.socket(fileno=fd)
        connection.set_inheritable(False)
        connection.setblocking(True)
        return cls(connection)

    def fileno(self) -> int:
        return self.socket.fileno()

    def close(self) -> None:
        self.socket.close()

    def send(self, *messages: object) -> None:
        self.socket.sendall(b"".join(map(frame, messages)), socket.MSG_NOSIGNAL)

    def send_with_fds(self, message: object, fds: Sequence[int]) -> None:
        data = frame(message)
        socket.send_fds(self.socket, [data[: _HEADER.size]], fds, socket.MSG_NOSIGNAL)
        self.socket.sendall(data[_HEADER.size :], socket.MSG_NOSIGNAL)

    def receive_with_fds(self) -> tuple[Any, list[int]]:
        header, fds, _, _ = socket.recv_fds(self.socket, _HEADER.size, _MOST_FDS)
        if not header:
            raise EOFError
        (size,) = _HEADER.unpack(header)
        with self.socket.makefile("rb", buffering=0) as stream:
            body = b""
            while len(body) < size:
                if not (part := stream.read(size - len(body))):
                    raise EOFError
                body += part
        return loads(body), fds

    def receive(self) -> Any:
        while not self._messages:
            self._messages.extend(self.read())
        return self._messages.popleft()

    def read(self, flags: int = 0) -> list[Any]:
        """The messages that one read completes. Raises EOFError once the other side is gone."""
        try:
            data = self.socket.recv(1 << 18, flags)
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        buffer = self._buffer
        buffer += data
        messages, position = [], 0
        while len(buffer) - position >= _HEADER.size:
            body = position + _HEADER.size
            end = body + _HEADER.unpack_from(buffer, position)[0]
            if end > len(buffer):
                break
            messages.append(loads(buffer[body:end]))
            position = end
        del buffer[:position]
        return messages


def frame(message: object) -> bytes:
    body = dumps(message, _PROTOCOL)
    return _HEADER.pack(len(body)) + body
