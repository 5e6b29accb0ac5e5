"""The agent's side of a suite's ``launcher``: its process, and a supervisor for each rank."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import os
import shlex
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from gpumatrix.model import messages as m
from gpumatrix.model.files import ARTIFACTS_VARIABLE, Left
from gpumatrix.node.agent.artifacts import remains
from gpumatrix.node.agent.lockstep import Lockstep
from gpumatrix.node.agent.supervisor import Supervisor
from gpumatrix.node.process.commands import start_guarded
from gpumatrix.node.process.reaper import python_command
from gpumatrix.node.process.wire import RANK_VARIABLES, Channel, Joined, ProcessEnded, Spawn
from gpumatrix.plugin.output import head_and_tail
from gpumatrix.text import describe_exit

_log = logging.getLogger(__name__)

# After one rank has failed, the others have so long to reach the end of the test.
_GRACE = 5.0
# For the launcher's own start, on top of the time for collecting; and for its own end.
_PATIENCE = 60.0
# Each signal, and the seconds that it is given.
_ESCALATION = ((signal.SIGTERM, 2.0), (signal.SIGKILL, 60.0))


class Launcher:
    """Stands in for the ``Supervisor`` of one worker. All methods run on the agent's event loop."""

    def __init__(self, spawn: Spawn, emit: Callable[[m.Event], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._spawn, self._start, self._emit = spawn, spawn.start, emit
        #: Done when the launcher and all its ranks are gone.
        self.exited: asyncio.Future[m.Exited] = self._loop.create_future()
        #: True if a process did not end when it was killed.
        self.stuck = False
        self._ranks: dict[int, Supervisor] = {}
        self._size = self._start.launch.gpus  # unless the launcher tells
        self._lockstep: Lockstep | None = None
        self._gone: set[int] = set()
        self._verdict: m.Exited | None = None  # stands, whatever the ranks say
        self._ending = False
        self._code: int | None = None
        self._escalation = list(_ESCALATION)
        self._deadline: float | None = None
        self._trouble_since: float | None = None
        self._cleanup = contextlib.ExitStack()

    def begin(self, python: str, env: Mapping[str, str], leases: Sequence[int]) -> None:
        launch, folder = self._start.launch, Path(self._spawn.basetemp)
        folder.mkdir()
        self._listener = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        place = os.open(folder, os.O_RDONLY)
        self._listener.bind(f"/proc/self/fd/{place}/ranks")  # a socket's path must be short
        os.close(place)
        self._listener.listen(socket.SOMAXCONN)
        self._output = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        script = folder / "gpumatrix_rank.py"
        _write_script(script, python, folder / "ranks")
        command = ["sh", "-c", 'exec "$@"', "sh", *launch.launcher, str(script)]
        env = _environment(env, launch, python)
        _log.info("worker %d is launched by %s", self._start.worker, shlex.join(launch.launcher))
        guard, self._control = start_guarded(
            command, env, self._spawn.source.root, self._output, leases
        )
        self._cleanup.callback(lambda: self._loop.run_in_executor(None, guard.wait))
        self._cleanup.callback(self._control.close)
        self._watch(self._listener, self._accept)
        self._watch(self._control.socket, self._read_control)
        self._deadline = time.monotonic() + launch.collect_timeout + _PATIENCE

    def send(self, command: m.Assign | m.Describe) -> None:
        if self._lockstep and not self._ending:
            self._lockstep.obey(command)

    def recall(self) -> None:
        self._emit(m.Returned(self._start.worker, self._lockstep.recall() if self._lockstep else 0))

    def kill(self) -> None:
        self._verdict = m.Exited(self._start.worker, m.End.STOPPED)
        self._end()

    def check_deadline(self) -> None:
        now = time.monotonic()
        for rank in self._ranks.values():
            if not rank.exited.done():
                rank.check_deadline()
        if self._lockstep and self._lockstep.in_trouble:
            self._trouble_since = self._trouble_since or now
            if now > self._trouble_since + _GRACE:
                self._end()
        else:
            self._trouble_since = None
        if self._deadline is not None and now >= self._deadline:
            if self._ending:
                self._escalate()
            elif len(self._ranks) < self._size:
                self._fail(f"ran out of time with {self._joined}", m.End.TIMEOUT)
            else:
                self._fail("did not end after its ranks had", m.End.TIMEOUT)

    @property
    def _joined(self) -> str:
        return f"{len(self._ranks)} of its {self._size} ranks started"

    def _watch(self, source: socket.socket, on_readable: Callable[[], None]) -> None:
        self._loop.add_reader(source.fileno(), on_readable)
        self._cleanup.callback(self._loop.remove_reader, source.fileno())

    def _accept(self) -> None:
        connection = self._cleanup.enter_context(self._listener.accept()[0])
        self._watch(connection, functools.partial(self._read_rank, Channel(connection)))

    def _read_rank(self, channel: Channel) -> None:
        try:
            messages = channel.read()
        except EOFError:
            self._loop.remove_reader(channel)
            return
        for joined in messages:
            self._join(joined, channel)

    def _join(self, joined: Joined, channel: Channel) -> None:
        if self._ending:
            return
        if self._lockstep is None:
            self._size = joined.size or self._size
            self._lockstep = Lockstep(self._start, self._size, self._emit, self._tell)
        rank = len(self._ranks) if joined.rank is None else joined.rank
        if rank in self._ranks or rank >= self._size:
            self._fail(f"started rank {rank} twice, or more than the {self._size} expected")
            return
        hear = functools.partial(self._hear, rank)
        supervisor = Supervisor(self._start, self._spawn.source.root, hear, lambda imports: None)
        self._ranks[rank] = supervisor
        supervisor.exited.add_done_callback(lambda done: hear(done.result() or self._unborn))
        own = {ARTIFACTS_VARIABLE: f"{self._spawn.env[ARTIFACTS_VARIABLE]}/rank{rank}"}
        spawn = self._spawn._replace(env=own, basetemp=f"{self._spawn.basetemp}/rank{rank}")
        with contextlib.suppress(OSError):  # it has just died, which its supervisor will see
            channel.send_with_fds(spawn, supervisor.fds)
        for fd in supervisor.fds:
            os.close(fd)
        if len(self._ranks) == self._size:
            self._deadline = None

    @property
    def _unborn(self) -> m.Exited:
        message = "crashed: the process ended before pytest had started"
        return m.Exited(self._start.worker, m.End.CRASHED, m.Stage.START, None, message)

    def _tell(self, rank: int, command: m.Assign | m.Describe) -> None:
        if not self._ranks[rank].exited.done():
            self._ranks[rank].send(command)

    def _hear(self, rank: int, event: m.Event) -> None:
        assert self._lockstep is not None
        self._lockstep.hear(rank, event)
        if isinstance(event, m.Exited):
            self._gone.add(rank)
            self.stuck |= self._ranks[rank].stuck
        if len(self._gone) == self._size and not self._ending:
            self._deadline = time.monotonic() + _PATIENCE
        elif self._lockstep.is_over:
            self._loop.call_soon(self._end)  # not from within a supervisor's own reading
        self._finish_if_gone()

    def _read_control(self) -> None:
        try:
            ends = [one.code for one in self._control.read() if isinstance(one, ProcessEnded)]
        except EOFError:  # its guard was killed
            ends = [-signal.SIGKILL]
        if ends:
            self._loop.remove_reader(self._control)
            self._code, self._deadline = ends[0], None
            if len(self._ranks) < self._size and not self._ending:
                self._fail(f"{describe_exit(self._code)} with {self._joined}")
            self._finish_if_gone()

    def _fail(self, problem: str, end: m.End = m.End.CRASHED) -> None:
        self._verdict = self._verdict or self._own_failure(problem, end)
        self._end()

    def _own_failure(self, problem: str, end: m.End) -> m.Exited:
        output, launch = head_and_tail(self._output.fileno()), self._start.launch
        has_run = self._lockstep and self._lockstep.has_run
        last = "" if has_run else output.strip().rpartition("\n")[2]
        message = f"the launcher {launch.launcher[0]} {problem}{last and ': '}{last}"
        stage = m.Stage.EXIT if has_run else m.Stage.START
        return m.Exited(self._start.worker, end, stage, None, message, output, facts=launch.facts)

    def _end(self) -> None:
        if self._ending or self.exited.done():
            return
        self._ending = True
        for rank in self._ranks.values():
            if not rank.exited.done():
                rank.kill()
        if self._code is None:
            self._escalate()

    def _escalate(self) -> None:
        if not self._escalation:
            self.stuck, self._code, self._deadline = True, -signal.SIGKILL, None
            self._finish_if_gone()
            return
        number, patience = self._escalation.pop(0)
        self._deadline = time.monotonic() + patience
        with contextlib.suppress(OSError):
            self._control.send(int(number))

    def _finish_if_gone(self) -> None:
        if self._code is None or len(self._gone) < len(self._ranks) or self.exited.done():
            return
        folder, limit = Path(self._spawn.env[ARTIFACTS_VARIABLE]), self._start.launch.artifact_limit
        if files := remains(folder, limit):  # of the test that the ranks were ended in
            self._emit(m.Recorded(self._start.worker, (Left(self._start.worker, files),)))
        exited = self._verdict
        if exited is None:
            assert self._lockstep is not None
            exited = self._lockstep.conclude()
            if exited.end is m.End.CLEAN and self._code and not self._ending:
                exited = self._own_failure(describe_exit(self._code), m.End.CRASHED)
        self._cleanup.close()
        self.exited.set_result(exited)


def _write_script(path: Path, python: str, address: Path) -> None:
    """It is both a shell's script, for mpirun, and Python's, for torchrun."""
    command = [*python_command("gpumatrix.node.worker.rank", python), str(address)]
    path.write_text(
        f'#!/bin/sh\n"exec" "sh" "$0.sh"\nimport os\nos.execvp({python!a}, {command!a})\n'
    )
    path.chmod(0o700)
    Path(f"{path}.sh").write_bytes(os.fsencode(f"exec {shlex.join(command)}\n"))


def _environment(env: Mapping[str, str], launch: m.Launch, python: str) -> dict[str, str]:
    """Launches on one node get different ports, and no rank of a job that runs gpumatrix."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    inherited = {name for pair in RANK_VARIABLES for name in pair}
    own = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
    own |= {name: launch.env[name] for name in own if name in launch.env}
    path = os.pathsep.join(filter(None, [env.get("PATH"), os.path.dirname(python)]))
    kept = {name: value for name, value in env.items() if name not in inherited}
    return {"PET_MASTER_PORT": own["MASTER_PORT"], **kept, **own, "PATH": path}
