"""The parent of one supervised process. It outlives that process, and a dead agent too.

It holds the device's lease until the last descendant is gone, so the next holder finds the
device's memory free.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys

from gpumatrix.node.process import reaper
from gpumatrix.node.process.wire import Channel, ProcessEnded, ProcessStarted

# Time for helpers that watch their parent, such as multiprocessing's, to leave by themselves.
_GRACE = 0.3
_HELPERS = ("resource_tracker", "compile_worker", "multiprocessing.forkserver")


def watch(pid: int, control: Channel) -> None:
    """Pass on the signals that come over ``control``; kill the process when that closes."""
    with contextlib.suppress(OSError):
        control.send(ProcessStarted(pid))
    code = _wait(pid, control)
    strays = [
        tuple(child)
        for child in reaper.end_descendants(_GRACE)
        if child.command and not any(helper in child.command for helper in _HELPERS)
    ]
    with contextlib.suppress(OSError):
        control.send(ProcessEnded(code, tuple(strays)))  # type: ignore[arg-type]


def _wait(pid: int, control: Channel) -> int:
    wake, waker = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    watched = [wake, control.fileno()]
    while (code := reaper.reap()[0].get(pid)) is None:
        readable = select.select(watched, [], [], 1.0)[0]
        if wake in readable:
            os.read(wake, 4096)
        if control.fileno() in readable:
            try:
                signals = control.read()
            except EOFError:
                signals, watched = [signal.SIGKILL], [wake]
            for number in signals:
                os.kill(pid, number)
    return code


def main() -> None:
    """Guard a command: ``CONTROL_FD PROGRAM [ARGUMENT ...]``."""
    control = Channel.of(int(sys.argv[1]))
    reaper.unblock_signals()
    reaper.adopt_orphans()
    child = subprocess.Popen(sys.argv[2:], process_group=0, preexec_fn=reaper.die_with_parent)
    watch(child.pid, control)
    os._exit(0)
