"""Compiles an autotuner's configs on the node's free cores, into Triton's cache on disk.

Threads would share one interpreter lock, so the work is done by forks of the worker. They have
the kernel exactly as the worker has it, and never touch the device. They only save time: the
worker goes on to compile each config as usual, finds it on disk, and meets any error itself.
"""

from __future__ import annotations

import contextlib
import fcntl
import gc
import hashlib
import os
import select
import signal
import struct
import sys
import termios
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.runtime import _async_compile, cache
from triton.runtime.driver import driver

from gpumatrix.plugin import torch_device
from gpumatrix.plugin.kernel_cache import take_core
from gpumatrix.plugin.kernel_clock import now
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton.support import Need
from gpumatrix.plugin.triton.tuning import Tuning, replaced
from gpumatrix.plugin.tuning_state import TuningState


class _Compilation(NamedTuple):
    """The arguments of ``JITFunction._do_compile``."""

    key: Any
    signature: Any
    device: Any
    constexprs: Any
    options: Any
    attrs: Any
    warmup: bool


PURPOSE = "compiling a kernel's configs in parallel"
NEEDS = (
    Need(
        "triton.runtime.jit",
        "JITFunction._do_compile",
        _Compilation._fields,
        uses=("device_caches", "ASTSource"),
    ),
    Need("triton.runtime.cache", "get_cache_key"),
    Need("triton.runtime.cache", "get_cache_manager"),
    Need("triton.runtime._async_compile", "active_mode"),
    Need("triton.knobs", "compilation.always_compile"),
    Need("triton.knobs", "runtime.jit_post_compile_hook"),
)

_TICKET = struct.Struct("H")
_MOST_TICKETS = 2048  # what the smallest pipe holds
_LOOK_FOR_CORES = 0.05
# A fork can inherit a lock that another thread held. The worker then does without it.
_PATIENCE = 120.0
_NICENESS = 10


def install(records: Records) -> None:
    if (state := records.instruction(TuningState)) and state.setup.cores > 1:
        compiler = ParallelCompiler(state.setup.cores, records.cache)
        state.precompile = compiler.compile


class ParallelCompiler:
    """One fork has the waiting worker's own core. Each other one needs ``take_core`` to agree."""

    def __init__(self, cores: int, node_cache: Path) -> None:
        self._cores, self._node_cache = cores, node_cache

    def compile(self, tuning: Tuning) -> float:
        """Returns the seconds that one config took, or 0 if there was nothing to share out."""
        function = tuning.function
        if not function or knobs.compilation.always_compile:
            return 0.0
        if len(tuning.configs) < 2 or _async_compile.active_mode.get() is not None:
            return 0.0
        missing = _missing(function, tuning)[:_MOST_TICKETS]
        if len(missing) < 2:
            return 0.0
        with contextlib.suppress(OSError):  # no memory or no descriptors to spare
            return self._share_out(function, missing) / len(missing)
        return 0.0

    def _share_out(self, function: Any, work: list[_Compilation]) -> float:
        """Returns the sum of the forks' lifetimes."""
        tickets, writer = os.pipe()
        os.write(writer, b"".join(map(_TICKET.pack, range(len(work)))))
        os.close(writer)
        forks: dict[int, _Fork] = {}
        seconds, progress, since = 0.0, (len(work), 0), now()
        try:
            while (left := _left(tickets)) or forks:
                if (left, len(forks)) != progress:
                    progress, since = (left, len(forks)), now()
                elif now() - since > _PATIENCE:
                    break
                own_is_free = all(fork.core is not None for fork in forks.values())
                wanted = left and len(forks) < min(self._cores, len(work))
                asks = wanted and not own_is_free
                core = take_core(self._node_cache, self._cores) if asks else None
                if wanted and (own_is_free or core is not None):
                    fork = _Fork(core, lambda nice: _serve(function, work, tickets, nice))
                    forks[fork.fd] = fork
                    continue
                watcher = select.poll()
                for fd in forks:
                    watcher.register(fd)
                for fd, _ in watcher.poll(_LOOK_FOR_CORES * 1000):
                    seconds += forks.pop(fd).end()
                    if _left(tickets):  # it has crashed, and so might each successor
                        os.read(tickets, _MOST_TICKETS * _TICKET.size)
        finally:
            os.close(tickets)
            for fork in forks.values():
                fork.end()
        return seconds


class _Fork:
    """A child process. ``fd`` becomes readable when it has ended."""

    def __init__(self, core: int | None, serve: Callable[[bool], NoReturn]) -> None:
        self.core, self._began = core, now()
        with contextlib.ExitStack() as undo:
            if core is not None:
                undo.callback(os.close, core)
            self.fd, theirs = os.pipe()
            undo.callback(os.close, self.fd)
            try:
                with warnings.catch_warnings():  # the child compiles under the test's own filters
                    warnings.simplefilter("ignore", DeprecationWarning)  # about threads
                    pid = os.fork()
                if pid == 0:
                    serve(core is not None)
            finally:
                os.close(theirs)
            self._pid, self._undo = pid, undo.pop_all()

    def end(self) -> float:
        with self._undo, contextlib.suppress(ProcessLookupError, ChildProcessError):
            if self.core is not None:
                fcntl.flock(self.core, fcntl.LOCK_UN)  # later forks have inherited it
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        return now() - self._began


def _left(tickets: int) -> int:
    (size,) = struct.unpack("i", fcntl.ioctl(tickets, termios.FIONREAD, bytes(4)))
    return int(size) // _TICKET.size


def _missing(function: Any, tuning: Tuning) -> list[_Compilation]:
    """What timing the configs is going to compile."""
    asked: list[_Compilation] = []
    missing: dict[str, _Compilation] = {}

    def note(*args: Any, **kwargs: Any) -> None:
        asked.append(_Compilation(*args, **kwargs))

    with replaced(function, _do_compile=note):
        for config in tuning.configs:
            kwargs = {**tuning.kwargs, **config.all_kwargs()}
            with contextlib.suppress(Exception):  # timing it will meet the same error
                if config.pre_hook:  # it may shape a descriptor, which is part of the signature
                    config.pre_hook({**tuning.tuner.nargs, **kwargs})
                tuning.tuner.fn.run(*tuning.args, **{**kwargs, "warmup": True})
    for one in asked:
        with contextlib.suppress(Exception):
            source = function.ASTSource(function, one.signature, one.constexprs, one.attrs)
            backend = function.device_caches[one.device][3]
            variables = get_cache_invalidating_env_vars()
            key = cache.get_cache_key(source, backend, one.options, variables)
            digest = hashlib.sha256(key.encode()).hexdigest()
            if not cache.get_cache_manager(digest).get_group(f"{source.name[:150]}.json"):
                missing[digest] = one
    return list(missing.values())


def _serve(function: Any, work: list[_Compilation], tickets: int, nice: bool) -> NoReturn:
    """The life of a fork."""
    try:
        gc.disable()  # freeing a tensor or a kernel would call the device's driver
        os.nice(_NICENESS if nice else 0)
        silence = os.open(os.devnull, os.O_WRONLY)
        for fd in (1, 2):
            os.dup2(silence, fd)
        sys.stdout = sys.stderr = open(silence, "w")  # noqa: SIM115
        knobs.runtime.jit_cache_hook = knobs.runtime.jit_post_compile_hook = None
        _do_without_the_device(function, work[0].device)
        while ticket := os.read(tickets, _TICKET.size):
            with contextlib.suppress(Exception):
                function._do_compile(*work[_TICKET.unpack(ticket)[0]])
    finally:
        os._exit(0)


def _do_without_the_device(function: Any, device: Any) -> None:
    target = function.device_caches[device][2]
    driver.active.get_current_target = lambda: target
    driver.active.get_current_device = lambda: device
    # A project's code that asked torch and caught the error would compile another kernel.
    for module in torch_device.modules().values():
        vars(module)["_lazy_init"] = lambda: os._exit(0)
