"""An open pool as executions use it: its news in one queue, and what is known of its devices."""

from __future__ import annotations

import contextlib
import itertools
import queue
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpumatrix import messages as m
from gpumatrix.engine.roster import Member, Roster
from gpumatrix.pool.news import News, NodeDown, NodeUp

if TYPE_CHECKING:
    from gpumatrix.pool.cluster import Cluster

_MOST_AT_ONCE = 64


class Site:
    cluster: Cluster

    def __init__(self, roster: Roster) -> None:
        self.roster = roster
        self.inbox: queue.SimpleQueue[News] = queue.SimpleQueue()
        self.ids = itertools.count(1)
        self.inspected: set[str] = set()
        self.quarantined: set[str] = set()
        self.leased: set[str] = set()  # or asked for
        #: Why nodes are out of use, by their names.
        self.down: dict[str, NodeDown] = {}
        self.interrupted = False

    def interrupt(self) -> None:
        """Safe to call from a signal handler."""
        self.interrupted = True
        self.inbox.put([])

    def news(self, patience: float) -> Iterator[list[Member] | NodeDown | m.Event]:
        """What has happened, with the roster kept in step. A list holds devices that joined."""
        with contextlib.suppress(queue.Empty):
            for position in range(_MOST_AT_ONCE):
                news = self.inbox.get(block=not position, timeout=patience)
                if isinstance(news, NodeUp):
                    self.down.pop(news.name, None)
                    yield self.roster.add(news)
                elif isinstance(news, NodeDown):
                    self.down[news.name] = news
                    self.roster.remove(news.name)
                    self.leased &= self.roster.members.keys()
                    yield news
                else:
                    yield from news

    def catch_up(self, wait_for_any: float = 0.0) -> None:
        """Wait until each living node has an agent, or has shown that it cannot have one."""
        deadline = time.monotonic() + wait_for_any
        while True:
            pending = self.cluster.pending()
            for _ in self.news(0.02 if pending or not self.roster.members else 0):
                pass
            empty = not self.roster.members and time.monotonic() < deadline
            if not (pending or empty) and self.inbox.empty():
                return

    def is_returning(self, hardware: str) -> bool:
        """Whether a node that had this hardware is about to get a new agent."""
        away = (node for node in self.down if hardware in self.roster.kinds.get(node, ()))
        pending = self.cluster.pending()
        return any(node in pending for node in away) or not self.inbox.empty()
