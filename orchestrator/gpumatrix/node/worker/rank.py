"""What a launcher starts for each rank: it joins the agent, and becomes an ordinary worker."""

from __future__ import annotations

import os
import socket
import sys
from os import getpid
from time import time

import pytest

from gpumatrix.model.messages import Finished, Recorded
from gpumatrix.node.process import reaper
from gpumatrix.node.process.wire import Channel, Failing, Joined, Spawn
from gpumatrix.node.worker import bytecode, forkserver, installation, worker
from gpumatrix.plugin.outcomes import Tally
from gpumatrix.plugin.signatures import Signatures
from gpumatrix.text import printable

_CLOCKS = (time,)  # freezing time does not replace what a tuple holds


def main() -> None:
    """``SOCKET``. The launcher sees this process succeed, so only the agent ends other ranks."""
    reaper.unblock_signals()
    installation.fingerprint()
    place, name = os.path.split(sys.argv[1])
    folder = os.open(place, os.O_RDONLY)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(f"/proc/self/fd/{folder}/{name}")  # a socket's path must be short
        agent = Channel(connection)
        agent.send(Joined.of(os.environ))
        spawn, fds = agent.receive_with_fds()
    os.close(folder)
    bytecode.keep_in(os.path.join(spawn.cache, "bytecode"))
    channel, tokens = forkserver.fork_worker(*fds)
    sys.exit(worker.run(spawn, channel, tokens, plugins_of(spawn, channel)))


def plugins_of(spawn: Spawn, channel: int) -> list[object]:
    """What a rank has beyond a worker."""
    early = EarlyFailures(spawn, Channel.of(os.dup(channel)))
    return [early, early.signatures]


class EarlyFailures:
    """Reports a failure ahead of its test's teardown, which waits for the other ranks."""

    def __init__(self, spawn: Spawn, channel: Channel) -> None:
        self._id, self._channel, self._pid = spawn.start.worker, channel, getpid()
        self.signatures = Signatures([spawn.source.root, spawn.source.project], spawn.basetemp)
        self._tally, self._began = Tally(), 0.0

    def pytest_runtest_logstart(self) -> None:
        self._tally, self._began = Tally(), _CLOCKS[0]()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self._tally.add(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> None:
        tally = self._tally
        if tally.failed and getpid() == self._pid:
            so_far = Finished(
                self._id,
                printable(item.nodeid),
                tally.outcome,
                _CLOCKS[0]() - self._began,
                self._began,
                tally.message,
                tally.log,
                tally.phase,
                signature=self.signatures.take(tally.failed),
            )
            self._channel.send(Recorded(self._id, (Failing(so_far),)))
