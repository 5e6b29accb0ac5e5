"""Runs a setup command, a canary or a launcher under a guard."""

from __future__ import annotations

import contextlib
import signal
import socket
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

from gpumatrix.node.process.reaper import python_command
from gpumatrix.node.process.wire import Channel, ProcessEnded
from gpumatrix.plugin.output import head_and_tail
from gpumatrix.text import describe_exit, first_line


class Completed(NamedTuple):
    code: int | None  # None: it ran out of time
    output: str

    @property
    def problem(self) -> str | None:
        if self.code is None:
            return "ran out of time"
        return describe_exit(self.code) if self.code else None

    @property
    def last_line(self) -> str:
        return first_line(self.output.strip().rpartition("\n")[2])


def run_command(
    command: Sequence[str], env: Mapping[str, str], cwd: str, timeout: float
) -> Completed:
    with tempfile.TemporaryFile() as output:
        guard, control = start_guarded(command, env, cwd, output)
        with contextlib.closing(control):
            code = _exit_code(control, timeout)
        with contextlib.suppress(subprocess.TimeoutExpired):
            guard.wait(10)
        return Completed(code, head_and_tail(output.fileno()))


def start_guarded(
    command: Sequence[str],
    env: Mapping[str, str],
    cwd: str,
    output: IO[bytes],
    leases: Sequence[int] = (),
) -> tuple[subprocess.Popen[bytes], Channel]:
    """The guard, and the channel that takes signals for the command and tells of its end."""
    ours, theirs = socket.socketpair()
    with theirs:
        guard = subprocess.Popen(
            [
                *python_command("gpumatrix.node.process.process_guard"),
                str(theirs.fileno()),
                *command,
            ],
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno(), *leases],
            start_new_session=True,
        )
    return guard, Channel(ours)


def _exit_code(control: Channel, timeout: float) -> int | None:
    control.socket.settimeout(timeout)
    try:
        while not isinstance(message := control.receive(), ProcessEnded):
            pass
    except TimeoutError:
        return None
    except EOFError:
        return -signal.SIGKILL
    return message.code
