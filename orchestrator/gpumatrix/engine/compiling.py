"""The driver's side of compiling ahead: from the store's record to the nodes, and back."""

from __future__ import annotations

import logging
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpumatrix import defaults
from gpumatrix.engine.importing import Importing
from gpumatrix.engine.pool_state import PoolState
from gpumatrix.engine.recorders import JobContext, Recorder
from gpumatrix.engine.request import Request
from gpumatrix.errors import UsageError
from gpumatrix.model import Device, ResultKey, Target
from gpumatrix.model import messages as m
from gpumatrix.model.compiling import (
    CompileAhead,
    CompileResult,
    CompileTask,
    KernelText,
    KernelUses,
    NewEntries,
    Parcel,
    Readiness,
    RecordKernels,
    ServerEnded,
    Specialisation,
    TargetUses,
)
from gpumatrix.scheduler.compile_plan import Wanted, Work, is_within, latest_uses, plan_work
from gpumatrix.scheduler.compile_queue import CompileQueue
from gpumatrix.text import choices_hint, count, file_of

_log = logging.getLogger(__name__)

# With one of these, only collecting tells which tests will run.
_SELECTS = re.compile(r"-[km]|--(deselect|ignore|lf|last-failed|sw|stepwise)")

#: What each node has been asked for, or has used, in a tree: the session's later jobs skip it.
Covered = dict[tuple[str, Target], set[Wanted]]


def checked_mode(request: Request) -> CompileAhead:
    given, modes = request.compile_ahead, [str(mode) for mode in CompileAhead]
    if given not in modes:
        raise UsageError(f"--compile-ahead: unknown {given[:80]!r}", choices_hint(given, modes))
    return CompileAhead(given)


@dataclass
class _TargetState:
    target: Target
    queue: CompileQueue = field(default_factory=CompileQueue)
    launch: m.Launch | None = None  # set once a device is wanted for it
    work: list[Work] | None = None
    tasks: list[CompileTask] = field(default_factory=list)
    processes: dict[str, int] = field(default_factory=dict)  # by node
    users: set[str] = field(default_factory=set)


class Compiling(Recorder):
    """Records what a job's tests compile, compiles ahead, and holds leases back meanwhile.

    A lease also waits for what its node is ``importing``.

    Nothing here can change an outcome: a test compiles for itself whatever it does not find.
    """

    def __init__(
        self,
        context: JobContext,
        pool: PoolState,
        targets: Iterable[Target],
        launch_of: Callable[[Target, Device], m.Launch],
        durations: Callable[[Target], Mapping[str, float]],
        done: Mapping[Target, Collection[str]],
        covered: Covered,
        importing: Importing,
    ) -> None:
        self._importing = importing
        self._context, self._pool, self._launch_of = context, pool, launch_of
        self._durations, self._done, self._covered = durations, done, covered
        self._mode = checked_mode(context.request)
        self._targets = {target: _TargetState(target) for target in targets}
        self._processes: dict[int, tuple[_TargetState, str]] = {}
        self._put_off: dict[str, tuple[Device, m.Acquire, float]] = {}
        self._quiet: set[str] = set()  # nodes on which a benchmark has begun
        self._texts: set[KernelText] = set()
        self._used: list[TargetUses] = []

    def instructions(self, launch: m.Launch, device: Device) -> Iterable[object]:
        suite = self._context.suites.get(launch.target.suite)
        timed = self._context.job.exclusive or (suite is not None and suite.kind == "benchmark")
        if timed and device.node not in self._quiet:
            self._quiet.add(device.node)
            self.lose(device.node, alive=True)
        return [RecordKernels(launch.autotune, watch_launches=not timed)]

    def take(self, launch: m.Launch, device: Device, record: object) -> None:
        target = launch.target
        if isinstance(record, KernelText):
            self._texts.add(record)
        elif isinstance(record, KernelUses):
            simulated = self._context.simulated
            self._used.append(TargetUses(target, simulated, launch.autotune, time.time(), record))
            used = (Wanted(use.functions, use.arguments, use.variables) for use in record.uses)
            self._covered.setdefault((device.node, target), set()).update(used)
        elif isinstance(record, NewEntries) and target in self._targets:
            self._targets[target].queue.used(device.node, record.entries)

    def close(self) -> None:
        store, run_id = self._context.store, self._context.run_id
        if self._used and store and run_id is not None:
            from gpumatrix.store import specialisations

            specialisations.add_texts(store, run_id, self._texts)
            specialisations.add_uses(store, run_id, self._used)

    def puts_off(self, device: Device, acquire: m.Acquire, now: float) -> bool:
        """The job wants a device. If this keeps the command, ``advance`` returns it later."""
        if self._mode is CompileAhead.OFF or device.node in self._quiet:
            return False
        for state in self._targets.values():
            if state.target.hardware == device.hardware and device.node not in state.users:
                self._add_user(state, device)
        held = device.id in self._pool.leased
        if self._mode is CompileAhead.BEFORE and not held:
            self._importing.ask(device)
            if not self._is_ready(device):
                self._put_off[device.id] = (device, acquire, now + defaults.LONGEST_COMPILE_WAIT)
        return device.id in self._put_off

    def give_up(self, device: str) -> None:
        """The job no longer wants a device."""
        self._put_off.pop(device, None)

    def waiting(self) -> dict[str, str]:
        """For each hardware whose lease is put off: why, in words."""
        left: dict[str, int] = defaultdict(int)
        for device, _, _ in self._put_off.values():
            left[device.hardware] = max(left[device.hardware], self._awaited(device))
        slow = (d.hardware for d, _, _ in self._put_off.values() if self._importing.is_slow(d))
        kernels = {name: f"compiling {count(n, 'kernel')} ahead" for name, n in left.items() if n}
        return dict.fromkeys(slow, "importing libraries ahead") | kernels

    def selected(self, target: Target, tests: Collection[str]) -> None:
        """Collecting has shown which tests will run."""
        state = self._targets.get(target)
        if state is None or state.launch is None:
            return
        chosen = {"", *tests}
        if state.work is None:
            self._plan(state, chosen.__contains__, all_at_once=False)
            for node in sorted(state.users):
                self._ask(state, node)
        else:
            state.queue.keep_only({n for n, work in enumerate(state.work) if work.tests & chosen})

    def hear(self, event: m.Recorded) -> None:
        """From a node's compile server, or from its cache."""
        self._importing.hear(event)
        if event.worker not in self._processes:
            return
        state, node = self._processes[event.worker]
        for record in event.records:
            if isinstance(record, CompileResult):
                if record.readiness in (Readiness.FAILED, Readiness.OTHER_TOOLCHAIN):
                    reason = record.problem or "its toolchain differs"
                    _log.info(
                        "%s leaves a kernel of %s to the tests: %s", node, state.target, reason
                    )
                state.queue.answered(node, record)
            elif isinstance(record, Parcel):
                state.queue.received(node, record)
            elif isinstance(record, ServerEnded):
                _log.info("%s cannot compile ahead for %s: %s", node, state.target, record.problem)
                state.queue.remove_node(node)

    def lose(self, node: str, alive: bool = False) -> None:
        for state in self._targets.values():
            state.queue.remove_node(node)
            if not alive:
                state.users.discard(node)
                self._processes.pop(state.processes.pop(node, 0), None)
        if not alive:
            self._importing.lose(node)
            self._put_off = {name: w for name, w in self._put_off.items() if w[0].node != node}

    def advance(self, now: float) -> list[m.Acquire]:
        """Sends the nodes their orders, and returns the leases that need wait no longer."""
        for state in self._targets.values():
            self._send(state)
        waits = self._put_off.items()
        due = [name for name, (d, _, until) in waits if now > until or self._is_ready(d)]
        for name in due:
            late = self._awaited(self._put_off[name][0])
            _log.info("%s %s", name, f"waits no longer for {late}" if late else "has its kernels")
        return [self._put_off.pop(name)[1] for name in due]

    def stop(self) -> None:
        """Ends all compiling for this job."""
        for state in self._targets.values():
            state.queue.close()
            self._send(state)
            if tally := +state.queue.tally:
                figures = ", ".join(f"{n} {what}" for what, n in sorted(tally.items()))
                _log.info("kernels ahead of the tests of %s: %s", state.target, figures)

    def _add_user(self, state: _TargetState, device: Device) -> None:
        if state.launch is None:
            launch = self._launch_of(state.target, device)
            if launch.command is not None:
                return
            # The source is all that is needed, so no suite's setup is waited for.
            state.launch = launch._replace(source=launch.source._replace(build="", apart=False))
            for node in sorted({d.node for d in self._pool.registry} - self._quiet):
                self._add_node(state, node)
            request = self._context.request
            unknown = request.shard or any(map(_SELECTS.match, request.pytest_args))
            if self._context.job.only is not None or not unknown:
                all_at_once = self._mode is CompileAhead.BEFORE
                self._plan(state, self._will_run(state.target), all_at_once)
        self._add_node(state, device.node)
        state.users.add(device.node)
        self._ask(state, device.node)

    def _add_node(self, state: _TargetState, node: str) -> None:
        if node not in state.processes:
            state.processes[node] = next(self._pool.ids)
            self._processes[state.processes[node]] = (state, node)
            cores = self._pool.registry.nodes[node].inventory.cores
            state.queue.add_node(node, cores, any(d.node == node for d in self._devices(state)))

    def _devices(self, state: _TargetState) -> list[Device]:
        pinned = self._context.job.devices
        fitting = (d for d in self._pool.registry if d.hardware == state.target.hardware)
        return [device for device in fitting if pinned is None or device.id in pinned]

    def _will_run(self, target: Target) -> Callable[[str], bool]:
        """As far as can be known before collecting."""
        job, done = self._context.job, self._done.get(target, ())
        root, suite = job.root or self._context.request.root, self._context.suites[target.suite]
        only = None if job.only is None else set(job.only[target])

        def will_run(test: str) -> bool:
            if only is not None and test and not {test, file_of(test)} & only:
                return False
            within = not suite.paths or any(is_within(test, path) for path in suite.paths)
            # Ids are relative to pytest's root, which need not be the project's.
            is_ours = (root / file_of(test)).is_file()
            return test not in done and (within or not is_ours)

        return will_run

    def _plan(self, state: _TargetState, runs: Callable[[str], bool], all_at_once: bool) -> None:
        from gpumatrix.store import specialisations

        context, target = self._context, state.target
        state.work = []
        if context.store is None or state.launch is None:
            return
        policy = state.launch.autotune
        recorded = specialisations.uses_on(context.store, target, context.simulated)
        tests = [used for used in latest_uses(recorded, policy) if runs(used.test)]
        if not tests:
            return
        durations, first = self._durations(target), context.job.first

        def rank(test: str) -> tuple[Any, ...]:
            given = first(ResultKey(target, test)) if first and test else ()
            return bool(test), given, -durations.get(test, math.inf), test

        workers = sum(device.workers for device in self._devices(state))
        planned = plan_work(tests, policy, rank, workers, all_at_once)
        texts = specialisations.texts(context.store, {d for w in planned for d in w.wanted[:2]})
        state.work = [work for work in planned if texts.keys() >= set(work.wanted[:2])]
        for number, ((functions, arguments, variables), _, _) in enumerate(state.work):
            found = Specialisation(texts[functions], texts[arguments], variables)
            state.tasks.append(CompileTask(number, found))
        _log.info("%s recorded for %s", count(len(state.work), "specialisation"), target)

    def _ask(self, state: _TargetState, node: str) -> None:
        work, covered = state.work or [], self._covered.setdefault((node, state.target), set())
        tasks = [task for task in state.tasks if work[task.number].wanted not in covered]
        covered.update(work[task.number].wanted for task in tasks)
        state.queue.ask(node, tasks, (n for n, one in enumerate(work) if one.awaited))

    def _is_ready(self, device: Device) -> bool:
        return not (self._awaited(device) or self._importing.is_awaited(device))

    def _awaited(self, device: Device) -> int:
        states = (s for s in self._targets.values() if s.target.hardware == device.hardware)
        return sum(state.queue.awaited_on(device.node) for state in states)

    def _send(self, state: _TargetState) -> None:
        if state.launch is None:
            return
        commands: dict[str, list[m.Command]] = defaultdict(list)
        for node, order in state.queue.advance():
            if node in state.processes:
                commands[node].append(m.Compile(state.processes[node], state.launch, order))
        for node, some in commands.items():
            self._pool.registry.nodes[node].send(some)
