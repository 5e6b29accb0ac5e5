"""A process that compiles kernels ahead for one target: each in a fork, on the cores that are idle.

It runs in the tests' interpreter, sees no device, and ends with its forks when the agent hangs up.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys
from collections import deque
from pathlib import Path
from typing import Any

from gpumatrix.model.compiling import CompileResult, CompileTask, Readiness
from gpumatrix.node.process import reaper
from gpumatrix.node.process.wire import Channel
from gpumatrix.node.worker import bytecode
from gpumatrix.plugin.kernel_cache import take_core
from gpumatrix.plugin.triton.support import unmet

_NICENESS = 10
_POLL = 0.02
# Tests have a timeout for a compiler that hangs; this is ours.
_LONGEST_COMPILATION = 600
_LONGEST_PROBLEM = 500


def main() -> None:
    """``AGENT_FD NODE_CACHE CORES``, in the tree's root."""
    agent, node_cache = Channel.of(int(sys.argv[1])), Path(sys.argv[2])
    reaper.unblock_signals()
    reaper.adopt_orphans()
    os.nice(_NICENESS)
    bytecode.keep_in(str(node_cache / "bytecode"))
    from gpumatrix.plugin.triton import ahead

    if missing := unmet(ahead.NEEDS):
        sys.exit(f"this Triton differs from those that gpumatrix knows: {missing}")
    server = _Server(agent, ahead.Compiler(Path.cwd()), node_cache, int(sys.argv[3]))
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            server.serve()
    finally:
        reaper.end_descendants()
    os._exit(0)


class _Server:
    def __init__(self, agent: Channel, compiler: Any, node_cache: Path, cores: int) -> None:
        self._agent, self._compiler = agent, compiler
        self._node_cache, self._cores = node_cache, cores
        self._waiting: deque[tuple[CompileResult, Any]] = deque()
        #: By the pipe on which each fork says what went wrong.
        self._running: dict[int, tuple[int, CompileResult]] = {}

    def serve(self) -> None:
        while True:
            while self._waiting and (core := take_core(self._node_cache, self._cores)) is not None:
                self._fork(*self._waiting.popleft())
                os.close(core)  # the fork has it now
            watched = [self._agent.fileno(), *self._running]
            for fd in select.select(watched, [], [], _POLL if self._waiting else None)[0]:
                if fd in self._running:
                    self._agent.send([self._finish(fd)])
                else:
                    for tasks in self._agent.read():
                        self._agent.send([done for task in tasks if (done := self._take(task))])

    def _take(self, task: CompileTask) -> CompileResult | None:
        if self._is_abandoned():
            raise EOFError
        try:
            prepared = self._compiler.prepare(task.specialisation)
            name = prepared.entry.name
            if task.entry not in (None, name):
                return CompileResult(task.number, Readiness.OTHER_TOOLCHAIN, name)
            found = CompileResult(task.number, self._compiler.look(prepared), name)
        except Exception as error:
            return CompileResult(task.number, Readiness.FAILED, problem=_problem(error))
        if task.entry is None or found.readiness is Readiness.READY:
            return found
        self._waiting.append((found, prepared))
        return None

    def _is_abandoned(self) -> bool:
        poll = select.poll()
        poll.register(self._agent, select.POLLHUP)
        return bool(poll.poll(0))

    def _fork(self, result: CompileResult, prepared: Any) -> None:
        reader, writer = os.pipe()
        if pid := os.fork():
            os.close(writer)
            self._running[reader] = (pid, result)
            return
        code = 1
        try:
            self._agent.close()
            reaper.die_with_parent()
            signal.alarm(_LONGEST_COMPILATION)
            self._compiler.compile(prepared)
            code = 0
        except Exception as error:
            os.write(writer, _problem(error).encode(errors="replace"))
        finally:
            os._exit(code)

    def _finish(self, pipe: int) -> CompileResult:
        pid, result = self._running.pop(pipe)
        problem = os.read(pipe, 1 << 12).decode(errors="replace")
        os.close(pipe)
        if code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]):
            problem = problem or f"the compiler ended with status {code}"
            return result._replace(readiness=Readiness.FAILED, problem=problem)
        return result._replace(readiness=Readiness.READY)


def _problem(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error)[-_LONGEST_PROBLEM:]}"
