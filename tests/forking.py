"""Starts `gpumatrix` as a fork of a process that has already made its imports.

Those are a third of what a small run costs, and the tests make hundreds of runs. The fork is a
process of its own, with its own session, folder, environment, output and exit status.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress

_IMPORTS = (
    *("gpumatrix.cli.run", "gpumatrix.cli.gate", "gpumatrix.cli.publish"),
    *("gpumatrix.engine.session", "gpumatrix.pool.cluster", "gpumatrix.store.store"),
    *("gpumatrix.report.terminal", "gpumatrix.report.json_report", "gpumatrix.summary.compose"),
    *("gpumatrix.workflows.gate.gate_run", "sqlalchemy.dialects.sqlite"),
)
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG", "RAY_")


def _read_at_start(env):
    return frozenset(item for item in env.items() if item[0].startswith(_READ_AT_START))


class Fork:
    """As much of ``subprocess.Popen`` as the tests use."""

    def __init__(self, arguments, cwd, env, stdout, stderr):
        ours, theirs = socket.socketpair()
        with theirs:
            fds = [theirs.fileno(), stdout.fileno(), stderr.fileno()]
            request = json.dumps([arguments, str(cwd), env]).encode()
            socket.send_fds(_server(_read_at_start(env)), [request], fds)
        self._status = os.fdopen(ours.detach(), "rb", buffering=0)
        self.pid, self.returncode = int(self._status.readline()), None

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._status], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired("gpumatrix", timeout)
            with self._status:
                self.returncode = int(self._status.readline())
        return self.returncode

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


@functools.cache
def _server(variables):
    """One for each set of the variables that Python and Ray read only once."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = {name: value for name, value in os.environ.items() if not name.startswith(_READ_AT_START)}
    with theirs:
        command = [sys.executable, "-P", __file__]
        server = subprocess.Popen(command, stdin=theirs, env=env | dict(variables), cwd="/")
    atexit.register(lambda: (ours.close(), server.wait()))
    return ours


def _serve():
    """Returns in a fork that is ready to be the command."""
    from gpumatrix.pool.opening import DRIVER_SETTINGS

    os.environ.update(DRIVER_SETTINGS, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")  # loopback only
    for module in _IMPORTS:
        importlib.import_module(module)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no zombies
    with socket.socket(fileno=os.dup(0)) as requests:
        while True:
            request, fds, *_ = socket.recv_fds(requests, 1 << 20, 3)
            if not request:
                sys.exit()
            if os.fork() == 0:
                break
            for fd in fds:
                os.close(fd)
    status, out, err = fds
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if pid := os.fork():
        os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        os._exit(0)
    os.setsid()
    os.write(status, b"%d\n" % os.getpid())
    os.close(status)
    for number, fd in enumerate((os.open(os.devnull, os.O_RDONLY), out, err)):
        os.dup2(fd, number)
        os.close(fd)
    sys.argv[1:], cwd, env = json.loads(request)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)


if __name__ == "__main__":
    _serve()
    runpy.run_module("gpumatrix", run_name="__main__", alter_sys=True)
