"""One run's agent on one node: it carries out the driver's commands and reports what happens."""

from __future__ import annotations

import asyncio
import dataclasses
import logging
import os
import shutil
import sys
import threading
import traceback
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpumatrix.devices.discovery import still_named, with_mask
from gpumatrix.devices.inventory import take_inventory
from gpumatrix.errors import PoolError
from gpumatrix.model import Device
from gpumatrix.model import messages as m
from gpumatrix.model.files import ARTIFACTS_VARIABLE
from gpumatrix.model.inputs import Surroundings
from gpumatrix.model.secrets import Secrets
from gpumatrix.node.agent import variables
from gpumatrix.node.agent.artifacts import ArtifactCollector, folder_of
from gpumatrix.node.agent.compilers import Compilers
from gpumatrix.node.agent.host import Host
from gpumatrix.node.agent.inspection import examine
from gpumatrix.node.agent.launcher import Launcher
from gpumatrix.node.agent.lease_manager import LeaseManager, Reserver, machine_leases
from gpumatrix.node.agent.leases import Rank
from gpumatrix.node.agent.log_relay import LogRelay
from gpumatrix.node.agent.preparation import surroundings_of
from gpumatrix.node.agent.servers import ForkServer
from gpumatrix.node.agent.supervisor import Supervisor
from gpumatrix.node.agent.trees import digest_of
from gpumatrix.node.agent.warming import Startup, Warming
from gpumatrix.node.process.commands import Completed
from gpumatrix.node.process.wire import Spawn

_log = logging.getLogger(__name__)

_TICK = 0.1
_SPAWN_TRIES = 3
# Results are gathered for this long, unless something that the driver must answer comes first.
_LINGER = 0.2


class Agent:
    """Commands are carried out in order. Each ``Start`` is answered by exactly one ``Exited``.

    ``send``, ``poll`` and ``close`` may be called from any thread.
    """

    def __init__(
        self,
        name: str | None,
        environ: Mapping[str, str],
        lease_folder: Path,
        rank: Rank,
        reserver: Reserver | None = None,
    ) -> None:
        self.inventory = take_inventory(name, environ)
        self.host = Host(environ)
        self._devices = {device.id: device for device in self.inventory.devices}
        self._leases = LeaseManager(
            self.inventory.devices,
            machine_leases(environ),
            lease_folder,
            rank,
            reserver,
            self._emit,
        )
        self._servers: dict[tuple[str, str], Warming] = {}
        self._setups: dict[tuple[str, str], asyncio.Future[Completed | None]] = {}
        self._workers: dict[int, Supervisor | Launcher | None] = {}  # None until it is spawned
        self._told: dict[int, m.Tell] = {}  # each worker's first, for a process that replaces it
        self._artifacts = ArtifactCollector(self._emit)
        self._tasks: set[asyncio.Task[None]] = set()
        self._events: list[m.Event | m.Logged] = []
        self._secrets = Secrets()
        self._urgent = False
        self._broken: str | None = None
        self._news = threading.Condition()
        self._relay = LogRelay(self._emit)
        self._compilers = Compilers(self.host, self._emit)
        _log.debug("the agent is process %d, with its cache in %s", os.getpid(), self.host.cache)
        self._in_order = ThreadPoolExecutor(1)
        self._hashing = ThreadPoolExecutor(1)
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(256))
        self._loop.set_exception_handler(self._on_error)
        self._loop.call_soon(self._tick)
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def send(self, commands: Sequence[m.Command]) -> None:
        self._loop.call_soon_threadsafe(self._obey, commands)

    def poll(self, patience: float) -> list[m.Event | m.Logged]:
        with self._news:
            for _ in range(max(1, round(patience / _LINGER))):
                if self._news.wait_for(lambda: self._urgent, _LINGER) or self._events:
                    break
            if self._broken:
                trace = self._secrets.hide(self._broken)
                raise PoolError(f"the agent on {self.inventory.name} failed:\n{trace}")
            events, self._events, self._urgent = self._events, [], False
        return events

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()

    async def _close(self) -> None:
        running = [worker.exited for worker in self._workers.values() if worker]
        self._obey([m.Kill(worker) for worker in self._workers])
        if running:
            await asyncio.wait(running, timeout=10)
        for server in self._servers.values():
            server.close()
        self._obey([m.Release(device) for device in self._devices])
        await asyncio.to_thread(self._compilers.close)
        self.host.close()
        self._relay.close()

    def _emit(self, event: m.Event | m.Logged) -> None:
        """All that leaves the node goes through here."""
        event = self._secrets.hide_in(event)
        with self._news:
            self._events.append(event)
            if not isinstance(event, m.Finished | m.Logged):
                self._urgent = True
                self._news.notify()

    def _on_error(self, loop: object, context: dict[str, Any]) -> None:
        """The driver then treats this node as lost, and nothing waits for an answer forever."""
        error = context.get("exception")
        self._broken = "".join(traceback.format_exception(error)) if error else context["message"]

    def _tick(self) -> None:
        self._loop.call_later(_TICK, self._tick)
        self._leases.update()
        for worker in self._workers.values():
            if worker and not worker.exited.done():
                worker.check_deadline()

    def _obey(self, commands: Sequence[m.Command]) -> None:
        for command in commands:
            if launch := getattr(command, "launch", None):
                self._secrets |= launch.secrets
            match command:
                case m.Acquire(device, ticket):
                    self._leases.acquire(device, ticket)
                case m.Release(device):
                    self._leases.release(device)
                case m.Inspect():
                    self._begin(self._inspect(command))
                case m.Start():
                    self._workers[command.worker] = None
                    self._begin(self._supervise(command))
                case m.Compile():
                    self._compilers.obey(command)
                case m.Prepare():
                    self._begin(self._prepare(command))
                case m.Forget(root):
                    self._forget(root)
                case _:
                    self._tell_worker(command)
        if any(isinstance(command, m.Acquire) for command in commands):
            self._leases.update()

    def _tell_worker(self, command: m.Assign | m.Describe | m.Recall | m.Kill | m.Tell) -> None:
        worker = self._workers.get(command.worker)
        if isinstance(command, m.Tell) and command.worker in self._workers:
            self._told.setdefault(command.worker, command)
        if worker is None or worker.exited.done():
            if isinstance(command, m.Kill) and worker is None and command.worker in self._workers:
                del self._workers[command.worker]
                self._emit(m.Exited(command.worker, m.End.STOPPED))
        elif isinstance(command, m.Kill):
            worker.kill()
        elif isinstance(command, m.Recall):
            worker.recall()
        elif not isinstance(command, m.Tell) or isinstance(worker, Supervisor):
            worker.send(command)  # type: ignore[arg-type]  # a launcher's ranks are told nothing

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda task: task.result())

    def _forget(self, root: str) -> None:
        for key in [key for key in self._servers if key[0] == root]:
            self._servers.pop(key).close()
        self._setups = {key: done for key, done in self._setups.items() if key[0] != root}
        self.host.builds.forget(root)

    def _cards(self, devices: Sequence[str]) -> list[Device]:
        return [card for name in devices if (card := self._devices[name]).is_gpu]

    async def _supervise(self, start: m.Start) -> None:
        basetemp = self.host.basetemp(start.launch, start.worker)
        if (exited := await self._set_up(start)) is None:
            source = self.host.local(start.launch.source)
            async with self._artifacts.around(start, source, folder_of(basetemp)):
                exited = await self._run_worker(start)
        self._told.pop(start.worker, None)
        if start.worker in self._workers:
            worker = self._workers.pop(start.worker)
            if worker and worker.stuck:
                for device in start.devices:
                    self._emit(m.Inspected(device, "a process on it does not end when killed"))
            self._emit(exited)
        await asyncio.to_thread(shutil.rmtree, basetemp, ignore_errors=True)

    async def _set_up(self, start: m.Start) -> m.Exited | None:
        launch = start.launch
        if not launch.source.build:
            return None
        key = (launch.source.root, launch.source.build)
        if key not in self._setups:
            _log.info("setting up %s, unless this tree has had it: %s", launch.target, launch.setup)
            cards = self._cards(start.devices)
            self._setups[key] = self._loop.run_in_executor(None, self.host.set_up, launch, cards)
        if (failure := await self._setups[key]) is None:
            return None
        message = f"the setup command {failure.problem}: {launch.setup}"
        return m.Exited(start.worker, m.End.CRASHED, m.Stage.SETUP, None, message, failure.output)

    async def _run_worker(self, start: m.Start) -> m.Exited:
        launch, cards = start.launch, self._cards(start.devices)
        if any(card.index for card in cards):
            cards = await asyncio.to_thread(still_named, cards)
        source = self.host.local(launch.source)
        basetemp = self.host.basetemp(launch, start.worker)
        own = {
            **{k: v for k, v in with_mask({}, cards).items() if k not in launch.env},
            "GPUMATRIX_DEVICE": start.devices[0],
            "GPUMATRIX_DEVICES": ",".join(start.devices),
            ARTIFACTS_VARIABLE: str(folder_of(basetemp)),
        }
        spawn = Spawn(start, source, own, str(basetemp), bool(cards), str(self.host.cache))
        if launch.launcher:
            return await self._launch_ranks(spawn)
        warming = self._server(launch, cards)
        problem = "its Python ended at once, or hangs"
        try:
            for _ in range(_SPAWN_TRIES):
                if start.worker not in self._workers:
                    break
                warming = self._server(launch, cards)
                if exited := await self._spawn(warming, spawn):
                    return exited
                _log.info("worker %d did not come up; trying again", start.worker)
                await asyncio.sleep(_TICK)
        except OSError as error:
            problem = str(error)
        output = warming.server.output
        reason = output.strip().rpartition("\n")[2] or problem
        message = f"cannot start pytest with {launch.python or 'the Python of Ray'}: {reason}"
        return m.Exited(start.worker, m.End.CRASHED, m.Stage.SETUP, None, message, output)

    def _server(self, launch: m.Launch, cards: Sequence[Device]) -> Warming:
        source = self.host.local(launch.source)
        # A server sees no card but one, and its forks get their own masks before any use.
        env = self.host.environment(launch, [c for c in self._all_cards() if _alike(c, cards)][:1])
        key = (
            launch.source.root,
            digest_of((launch.target.suite, launch.python, sorted(env.items()))),
        )
        if key not in self._servers or self._servers[key].is_closed:
            python = self.host.python(launch)
            named = python or "the Python of Ray"
            _log.info("a fork server for %s runs %s in %s", launch.target, named, source.root)
            server = ForkServer(
                python, env, source.root, self.host.cache, launch.command is not None
            )
            self._servers[key] = Warming(self.host, server, self._in_order)
        return self._servers[key]

    async def _prepare(self, command: m.Prepare) -> None:
        launch, answer = command.launch, Surroundings()
        if command.imports is None:
            answer = await asyncio.to_thread(surroundings_of, self.host, command)
        else:
            warming = self._server(launch, self._cards([command.device]))
            await asyncio.to_thread(warming.import_ahead, launch, command.imports, command.observed)
        self._emit(m.Recorded(command.worker, (answer,)))

    async def _launch_ranks(self, spawn: Spawn) -> m.Exited:
        start = spawn.start
        if start.worker not in self._workers:
            return m.Exited(start.worker, m.End.STOPPED)
        launcher = self._workers[start.worker] = Launcher(spawn, self._emitter(spawn))
        env = {**self.host.environment(start.launch, self._cards(start.devices)), **spawn.env}
        python = self.host.python(start.launch) or sys.executable
        launcher.begin(python, env, self._leases.fds(start.devices))
        return await launcher.exited

    def _emitter(self, spawn: Spawn) -> Callable[[m.Event], None]:
        """For one worker's events: it completes the fingerprint that the worker sends."""
        start = spawn.start
        # The slow hash is made while pytest starts.
        counted = self._hashing.submit(
            variables.fingerprint_of,
            self.host.environ,
            start.launch.env,
            spawn.source.project,
            start.launch.secrets,
        )

        def emit(event: m.Event) -> None:
            if isinstance(event, m.Ready) and event.fingerprint:
                whole = dataclasses.replace(event.fingerprint, variables=counted.result())
                event = event._replace(fingerprint=whole)
            self._emit(event)

        return emit

    def _all_cards(self) -> list[Device]:
        return self._cards(list(self._devices))

    async def _spawn(self, warming: Warming, spawn: Spawn) -> m.Exited | None:
        """None if the process is to be started again."""
        start, server = spawn.start, warming.server
        startup = Startup(warming, spawn, self._emitter(spawn))
        worker = Supervisor(start, spawn.source.root, startup.emit, startup.on_imports)
        self._workers[start.worker] = worker
        if start.role is m.Role.WORKER and start.worker in self._told:
            worker.send(self._told[start.worker])
        worker.exited.add_done_callback(lambda _: server.give_up() if worker.overdue else None)
        leased = () if start.role is m.Role.CONTROLLER else start.devices
        fds = [*worker.fds, *map(os.dup, self._leases.fds(leased))]
        try:
            await asyncio.to_thread(server.spawn, spawn, fds)
        finally:
            for fd in fds:
                os.close(fd)
        exited = await worker.exited
        if exited and startup.stands(exited):
            return exited
        self._workers[start.worker] = None
        return None

    async def _inspect(self, command: m.Inspect) -> None:
        cards = self._cards([command.device])
        answer = m.Inspected(command.device, None)
        if cards or command.canary:
            answer = await asyncio.to_thread(examine, self.host, command, cards)
        self._emit(answer)


def _alike(card: Device, cards: Sequence[Device]) -> bool:
    return bool(cards) and card.name == cards[0].name
