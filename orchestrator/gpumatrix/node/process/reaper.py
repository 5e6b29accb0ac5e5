"""Ending every descendant of this process, and nothing else.

A subreaper inherits each orphan below it, whatever session it has moved to. Only direct children
are signalled: until they are waited for, their ids cannot pass to another process. Test
environments may lack psutil, so this reads /proc itself.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Container
from pathlib import Path
from typing import NamedTuple

import gpumatrix

#: For tests. The driver and the agents need what the package's metadata says.
OLDEST_PYTHON = (3, 10)
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


class Child(NamedTuple):
    command: str
    test: str | None  # the test that was running when it was started, if its environment tells
    started: float


def python_command(module: str, python: str | None = None) -> list[str]:
    """Calls ``main()`` of one of our modules, in a Python that need not have gpumatrix.

    Any Python can read the command, so that one which is too old can say so.
    """
    home = str(Path(gpumatrix.__file__).parent.parent)
    too_old = "it is Python %d.%d, and tests need {}.{} or later".format(*OLDEST_PYTHON)
    code = (
        f"import sys; sys.version_info >= {OLDEST_PYTHON} "
        f"or sys.exit({too_old!r} % sys.version_info[:2]); "
        "sys.path[:] = [sys.argv.pop(1)] + [entry for entry in sys.path if entry]; "
        "import gpumatrix; del sys.path[0]; "
        f"from {module} import main; main()"
    )
    return [python or sys.executable, "-c", code, home]


def unblock_signals() -> None:
    """Ray's workers block SIGINT, and their children inherit that."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent(number: int = signal.SIGKILL) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number, 0, 0, 0)


def reap() -> tuple[dict[int, int], bool]:
    """Exit codes of the children that have ended, and whether any are left."""
    codes: dict[int, int] = {}
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return codes, False
    return codes, True


def end_descendants(grace: float = 0.0) -> list[Child]:
    """Kill what has not left by itself after ``grace`` seconds, and wait until all are gone."""
    patience = time.monotonic() + grace
    killed: dict[int, Child] = {}
    while reap()[1]:
        if time.monotonic() >= patience:
            killed = kill_children() | killed
        time.sleep(0.01)
    return list(killed.values())


def kill_children(spare: Container[int] = ()) -> dict[int, Child]:
    killed = {}
    for pid, started in _children().items():
        if pid not in spare:
            with contextlib.suppress(OSError):
                killed[pid] = _describe(pid, started)
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
    return killed


def _children() -> dict[int, float]:
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    me, children = os.getpid(), {}
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError):
            fields = Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            if int(fields[1]) == me:
                children[int(name)] = booted + int(fields[19]) / os.sysconf("SC_CLK_TCK")
    return children


def _describe(pid: int, started: float) -> Child:
    def strings(name: str) -> list[str]:
        return Path(f"/proc/{pid}/{name}").read_bytes().decode(errors="replace").split("\0")

    mark = "PYTEST_CURRENT_TEST="
    tests = (entry for entry in strings("environ") if entry.startswith(mark))
    test = next(tests, "").removeprefix(mark).rpartition(" (")[0]
    command = " ".join(strings("cmdline")).strip()
    forked = "from gpumatrix.node.worker.forkserver import main" in command
    return Child("a fork of the test process" if forked else command, test or None, started)
