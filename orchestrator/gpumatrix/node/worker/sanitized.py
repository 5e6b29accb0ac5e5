"""Moves a worker into a process of its own under compute-sanitizer, which cannot attach later.

The process that the agent knows stays as a relay. It hands its channel over a socket, passes
signals on, and ends as the tool does.
"""

from __future__ import annotations

import contextlib
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpumatrix.model.checks import Check, SanitizerLog
from gpumatrix.model.messages import Role
from gpumatrix.node.process import reaper
from gpumatrix.node.process.wire import STACK_SIGNAL, Channel, Spawn
from gpumatrix.plugin.output import head_and_tail
from gpumatrix.text import describe_exit

PROGRAM = "compute-sanitizer"
# Parts of the mangled names of the kernels of torch, and of the libraries that it calls.
_LEFT_OUT = (
    *("_ZN2at", "_ZN14at_cuda_detail", "_ZN3c10", "_ZN13pytorch_flash"),
    *("nvjet_", "_xmma_", "ncclDevKernel"),
)
_LAST_BYTES = 2000  # of the log go with a crash
_COMMON = """--print-limit 0 --strip-paths no --show-backtrace device --target-processes all
    --launch-timeout 0 --require-cuda-init no --max-connections 256"""
_OPTIONS = {
    # The kernel ends and the context lives, so the worker goes on after a bug.
    Check.MEMCHECK: "--destroy-on-device-error kernel --padding 2048 --report-api-errors no",
    Check.RACECHECK: "--racecheck-report analysis --racecheck-detect-level error",
}


def options_of(check: Check, log: str) -> list[str]:
    left_out = (word for part in _LEFT_OUT for word in ("--kernel-name-exclude", f"kns={part}"))
    usual = f"{_COMMON} {_OPTIONS[check]}".split()
    return ["--tool", str(check), "--log-file", log.replace("%", "%%"), *usual, *left_out]


def under_sanitizer(spawn: Spawn, channel: int, tokens: int) -> Spawn:
    """Returns only in the process that is to run the tests: also where the tool did not start."""
    start = spawn.start
    check, is_moved = start.launch.check, SanitizerLog in map(type, start.instructions)
    if not (check and check.uses_sanitizer) or is_moved or start.role is Role.CONTROLLER:
        return spawn
    homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
    path = [os.environ.get("PATH", os.defpath), *(f"{home}/bin" for home in homes if home)]
    if (program := shutil.which(PROGRAM, path=os.pathsep.join(path))) is None:
        problem = (
            f"{PROGRAM} is neither on PATH nor in $CUDA_HOME/bin; NVIDIA's CUDA toolkit has it"
        )
        return _told(spawn, SanitizerLog(problem=problem))
    with tempfile.TemporaryDirectory(dir=Path(spawn.basetemp).parent) as folder:
        try:
            return _told(spawn, _relay(spawn, [channel, tokens], program, check, Path(folder)))
        except OSError as error:
            return _told(spawn, SanitizerLog(problem=f"{PROGRAM} cannot be started: {error}"))


def _told(spawn: Spawn, log: SanitizerLog) -> Spawn:
    return spawn._replace(start=spawn.start._replace(instructions=(*spawn.start.instructions, log)))


def _relay(spawn: Spawn, fds: list[int], program: str, check: Check, folder: Path) -> SanitizerLog:
    """Exits once the worker has run. It returns only if the tool has started none."""
    log = folder / "log"
    python = reaper.python_command("gpumatrix.node.worker.sanitized")
    with socket.socket(socket.AF_UNIX) as listener, log.open("w+b") as written:
        with _address_in(folder) as address:
            listener.bind(address)
        listener.listen()
        tool = subprocess.Popen(
            [program, *options_of(check, str(log)), *python, str(folder)],
            preexec_fn=reaper.die_with_parent,
        )
        while not select.select([listener], [], [], 0.05)[0]:
            if tool.poll() is not None:
                ended = f"{PROGRAM} {describe_exit(tool.returncode)} before it had started pytest"
                return SanitizerLog(problem=ended, output=head_and_tail(written.fileno()))
        worker = Channel(listener.accept()[0])
        pid = worker.receive()
        worker.send_with_fds(_told(spawn, SanitizerLog(str(log))), [*fds, 1, 2])
        for fd in fds:
            os.close(fd)

        def pass_on(number: int, frame: object) -> None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

        for number in (STACK_SIGNAL, signal.SIGTERM):
            signal.signal(number, pass_on)
        if status := tool.wait():
            end = os.fstat(written.fileno()).st_size
            os.write(2, os.pread(written.fileno(), _LAST_BYTES, max(0, end - _LAST_BYTES)))
        sys.exit(status if status >= 0 else 128 - status)


@contextlib.contextmanager
def _address_in(folder: Path) -> Iterator[str]:
    """A socket's path must be short."""
    fd = os.open(folder, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{fd}/relay"
    finally:
        os.close(fd)


def main() -> None:
    """``FOLDER``. What the tool starts."""
    from gpumatrix.node.worker import bytecode, installation, rank, worker

    installation.fingerprint()
    with socket.socket(socket.AF_UNIX) as connection, _address_in(Path(sys.argv[1])) as address:
        connection.connect(address)
        relay = Channel(connection)
        relay.send(os.getpid())
        spawn, (channel, tokens, *outputs) = relay.receive_with_fds()
    for number, fd in enumerate(outputs, 1):
        os.dup2(fd, number)
        os.close(fd)
    bytecode.keep_in(os.path.join(spawn.cache, "bytecode"))
    more = rank.plugins_of(spawn, channel) if spawn.start.launch.launcher else []
    sys.exit(worker.run(spawn, channel, tokens, more))
