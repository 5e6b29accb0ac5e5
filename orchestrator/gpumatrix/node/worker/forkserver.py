"""A process that has imported what is slow to import, never touches a device, and forks workers."""

from __future__ import annotations

import contextlib
import gc
import importlib
import importlib.util
import os
import select
import sys
from collections.abc import Callable

from gpumatrix.node.process import process_guard, reaper
from gpumatrix.node.process.wire import Channel, ImportAhead, Preload, Spawn
from gpumatrix.node.worker import bytecode, early_imports, installation, preload

#: The exit status of a server whose imports have made it unfit to fork.
UNFIT = 75
OLDEST_PYTEST = 8


def main() -> None:
    """``AGENT_FD HARMLESS_FD BYTECODE_FOLDER MODULE``. A worker leaves by the module's ``run``.

    Each import that leaves the server fit to fork is named in a line of the second descriptor.
    """
    agent = Channel.of(int(sys.argv[1]))
    reaper.unblock_signals()
    reaper.adopt_orphans()
    gc.disable()
    installation.fingerprint()
    bytecode.keep_in(sys.argv[3])
    _require_pytest()
    worker = importlib.import_module(sys.argv[4])
    with open(int(sys.argv[2]), "w", buffering=1, encoding="utf-8") as harmless:
        spawn, fds = _serve(agent, lambda module: print(module, file=harmless))
    gc.enable()
    sys.exit(worker.run(spawn, *fds))


def _require_pytest() -> None:
    """The agent reports a server's last words."""
    install = f"{sys.executable} -m pip install 'pytest>={OLDEST_PYTEST}'"
    if importlib.util.find_spec("pytest") is None:
        sys.exit(f"pytest is not installed for it; run {install}")
    import pytest

    if getattr(pytest, "version_tuple", (0,))[0] < OLDEST_PYTEST:
        sys.exit(f"its pytest {pytest.__version__} is too old; run {install}")


def _serve(agent: Channel, on_harmless: Callable[[str], None]) -> tuple[Spawn, list[int]]:
    guards: set[int] = set()
    while True:
        readable = select.select([agent], [], [], 1.0)[0]
        codes = reaper.reap()[0]
        guards -= codes.keys()
        if any(codes.values()):  # a guard was killed, and what it kept has come to us
            reaper.kill_children(spare=guards)
        if not readable:
            continue
        try:
            message, fds = agent.receive_with_fds()
        except (EOFError, ConnectionError):
            os._exit(0)
        if isinstance(message, ImportAhead):
            from gpumatrix.node.worker import inputs  # it needs pytest, which may be absent

            with inputs.observing_ahead() if message.observed else contextlib.nullcontext():
                if not early_imports.OF_PROCESS.load(message, on_harmless):
                    os._exit(UNFIT)
            os.write(fds[0], b".")
            os.close(fds[0])
            continue
        if isinstance(message, Preload):
            early_imports.OF_PROCESS.trust()
            if not preload.preload(message, on_harmless):
                os._exit(UNFIT)
            continue
        gc.freeze()  # or each worker's collector copies every page
        if (pid := os.fork()) == 0:
            agent.close()
            return message, fork_worker(*fds)
        guards.add(pid)
        for fd in fds:
            os.close(fd)


def fork_worker(control: int, channel: int, tokens: int, output: int, *leases: int) -> list[int]:
    """Become a guard, and return in its child."""
    with contextlib.suppress(PermissionError):  # a launcher has given its rank a group already
        os.setsid()
    reaper.adopt_orphans()
    if pid := os.fork():
        for fd in (channel, tokens, output):
            os.close(fd)
        try:
            process_guard.watch(pid, Channel.of(control))
        finally:
            os._exit(0)
    os.setpgid(0, 0)
    reaper.die_with_parent()
    os.dup2(output, 1)
    os.dup2(output, 2)
    for fd in (control, output, *leases):
        os.close(fd)
    return [channel, tokens]
