"""The driver's line to one agent. Once it is cut, nothing more from that agent is believed."""

from __future__ import annotations

import contextlib
import logging
import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

import ray

from gpumatrix.devices.inventory import Inventory
from gpumatrix.errors import GpumatrixError
from gpumatrix.model import messages as m
from gpumatrix.pool.events import NodeDown, NodeUp, PoolEvent
from gpumatrix.pool.shipping import Tree, parcels
from gpumatrix.text import first_line

_log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_BOOT_SECONDS = 60.0
_SHIP_SECONDS = 600.0


class Link:
    """Tells ``NodeUp``, then the agent's events in order, and at most one ``NodeDown``."""

    def __init__(
        self,
        name: str,
        actor: Any,
        boot: tuple[Any, ...],
        trees: Mapping[str, Tree],
        silence: float,
        tell: Callable[[PoolEvent], None],
    ) -> None:
        self.name = name
        self.inventory: Inventory | None = None
        self.is_cut = False
        self.has_results = False
        self._actor, self._trees, self._silence, self._tell = actor, trees, silence, tell
        self._shipped: set[str | None] = {None}
        self._outbox: queue.SimpleQueue[list[m.Command] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = [self._spin(self._listen, boot), self._spin(self._speak)]

    def send(self, commands: list[m.Command]) -> None:
        self._outbox.put(commands)

    def cut(self, reason: str, log: str = "") -> None:
        if self._fall_silent(NodeDown(self.name, reason, log)):
            _log.info("node %s is cut off: %s\n%s", self.name, reason, log)
            self.kill()

    def begin_closing(self) -> Any:
        """A reference that is ready when the agent has ended its processes, or None."""
        return self._actor.close.remote() if self._fall_silent() and self.inventory else None

    def finish(self, seconds: float) -> None:
        """End a sound agent in the background, and tell nothing more."""

        def close() -> None:
            with contextlib.suppress(Exception):
                ray.wait([self._actor.close.remote()], timeout=seconds)
            self.kill()

        if self._fall_silent():
            self._spin(close)

    def kill(self) -> None:
        with contextlib.suppress(Exception):  # the cluster itself may be gone
            ray.kill(self._actor)

    def join(self, seconds: float) -> None:
        for thread in self._threads:
            thread.join(seconds)

    def _fall_silent(self, last_words: NodeDown | None = None) -> bool:
        with self._lock:
            was_cut = self.is_cut
            if last_words and not was_cut:
                self._tell(last_words)
            self.is_cut = True
        self._outbox.put(None)
        return not was_cut

    def _spin(self, work: Callable[..., None], *arguments: Any) -> threading.Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except Exception as error:
                self.cut(_reason(error), str(error))

        thread = threading.Thread(target=guarded, daemon=True, name=f"link-{self.name}")
        thread.start()
        return thread

    def _listen(self, boot: tuple[Any, ...]) -> None:
        inventory = ray.get(self._actor.boot.remote(*boot), timeout=_BOOT_SECONDS)
        _log.info("node %s has joined: %s", self.name, inventory)
        self._pass_on(NodeUp(self.name, inventory, self.send))
        self.inventory = inventory
        while not self.is_cut:
            if events := ray.get(self._actor.poll.remote(_POLL_SECONDS), timeout=self._silence):
                self._pass_on(self._without_log(events))
                self.has_results = self.has_results or m.Finished in map(type, events)

    def _without_log(self, events: list[m.Event | m.Logged]) -> list[m.Event]:
        for line in (event for event in events if type(event) is m.Logged):
            logging.getLogger(line.logger).log(line.level, "[%s] %s", self.name, line.message)
        return [event for event in events if not isinstance(event, m.Logged)]

    def _pass_on(self, news: PoolEvent) -> None:
        with self._lock:
            if not self.is_cut:
                self._tell(news)

    def _speak(self) -> None:
        """One call at a time, which keeps commands in order."""
        while (commands := self._outbox.get()) is not None:
            while not self._outbox.empty():
                if (more := self._outbox.get()) is None:
                    return
                commands += more
            for command in commands:
                launch = getattr(command, "launch", None)
                if launch and launch.source.digest not in self._shipped:
                    self._ship(self._trees[str(launch.source.digest)])
            ray.get(self._actor.send.remote(commands), timeout=self._silence)

    def _ship(self, tree: Tree) -> None:
        def call(*arguments: Any) -> Any:
            return ray.get(self._actor.trees.remote(*arguments), timeout=_SHIP_SECONDS)

        for parcel in parcels(tree, call("missing", tree.digest, tree.entries)):
            call("add", parcel)
        call("build", tree.digest, tree.entries)
        _log.info("node %s has the tree %s", self.name, tree.digest)
        self._shipped.add(tree.digest)


def _reason(error: Exception) -> str:
    if isinstance(error, ray.exceptions.GetTimeoutError):
        return "it stopped answering"
    if isinstance(error, ray.exceptions.RayActorError):
        return "its agent or the node itself died"
    cause = getattr(error, "cause", None) or error
    return first_line(cause.message if isinstance(cause, GpumatrixError) else repr(cause))
