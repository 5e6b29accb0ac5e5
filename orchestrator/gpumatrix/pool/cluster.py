"""A Ray cluster with one of our agents on each node that can run tests."""

from __future__ import annotations

import atexit
import contextlib
import functools
import logging
import os
import socket
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import gpumatrix
from gpumatrix.errors import PoolError
from gpumatrix.pool import LEAVING_THREAD, actor, shipping
from gpumatrix.pool.demand import Demand
from gpumatrix.pool.events import PoolEvent
from gpumatrix.pool.link import Link
from gpumatrix.pool.private import NAME_LABEL
from gpumatrix.pool.ray_release import RayRelease

_log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0
# A node is given up at this many strikes: one for each agent in a row that ended without a
# result, and three for one that never started.
_STRIKES = 9
_CLOSE_SECONDS = 12.0


class Cluster:
    """Keeps an agent on each working node, and tells of nodes that come and go, until ``close``.

    It uses only Ray's public interfaces, so that it can join any supported release.
    """

    def __init__(
        self,
        address: str,
        priority: int,
        private: Mapping[str, Mapping[str, str]] | None,
        environ: Mapping[str, str],
        tell: Callable[[PoolEvent], None],
    ) -> None:
        """``private`` gives each node of a private Ray what it has beyond ``environ``."""
        _connect(address)
        ray.cloudpickle.register_pickle_by_value(actor)
        self._actor_class: Any = ray.remote(actor.AgentActor)
        self._private, self._environ, self._tell = private, dict(environ), tell
        home = str(Path(gpumatrix.__file__).parent.parent)
        # It is packed while Ray starts the first agent's process.
        self._code = functools.cache(shipping.own_code) if private is None else lambda: home
        self._rank = (-priority, time.time_ns())
        self._silence = float(os.environ.get("GPUMATRIX_NODE_TIMEOUT") or 30)
        self._trees: dict[str, shipping.Tree] = {}
        self._links: dict[str, Link] = {}  # by Ray's node id
        self._strikes: Counter[str] = Counter()
        self._alive: set[str] = set()
        self._left: frozenset[str] = frozenset()
        self._demand = Demand()
        self._closing = threading.Event()
        self._look()
        self._code()  # a failure shows here even if no node has come yet
        self._watcher = threading.Thread(target=self._watch, daemon=True, name="nodes")
        self._watcher.start()

    def pending(self) -> set[str]:
        """The nodes that are alive and whose agent is on its way, for the first time or again."""
        return {
            link.name
            for node, link in list(self._links.items())
            if node in self._alive and (link.is_cut or link.inventory is None)
            if node not in self._left
            if self._strikes[node] < _STRIKES and not self._is_headless
        }

    def digest_of(self, root: Path, outputs: Collection[str]) -> str | None:
        """Make a tree ready to be shipped. None where the nodes see it as it is."""
        if self._private is not None:
            return None
        tree = shipping.list_tree(root, outputs)
        self._trees[tree.digest] = tree
        return tree.digest

    def demand(self, accelerators: Mapping[str, Sequence[int]]) -> None:
        """Show an autoscaler these requests and no others. Each is a number of GPUs on one node."""
        self._demand.wanted = accelerators

    def leave_node(self, name: str) -> None:
        """End a node's agent without a ``NodeDown``, so that an autoscaler finds the node idle."""
        for node, link in list(self._links.items()):
            if link.name == name:
                self._left |= {node}
                link.finish(_CLOSE_SECONDS)

    def return_to(self, names: Collection[str] | None = None) -> None:
        """Give nodes that were left an agent again, if they are still there. By default, all."""
        self._left = frozenset(
            node for node in self._left if names is not None and self._links[node].name not in names
        )

    def close(self) -> None:
        """Without a head node each call to Ray blocks, so leaving is not waited for forever."""
        self._closing.set()
        leaving = threading.Thread(target=self._leave, daemon=True, name=LEAVING_THREAD)
        leaving.start()
        leaving.join(1.0 if self._is_headless else 2 * _CLOSE_SECONDS)
        if leaving.is_alive():
            atexit.unregister(ray.shutdown)

    @property
    def _is_headless(self) -> bool:
        return time.monotonic() - self._looked > self._silence

    def _leave(self) -> None:
        self._watcher.join()
        links = list(self._links.values())
        with contextlib.suppress(Exception):
            if closing := [ref for link in links if (ref := link.begin_closing())]:
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
        for link in links:
            link.kill()
        for link in links:
            link.join(1.0)
        ray.shutdown()

    def _watch(self) -> None:
        while not self._closing.wait(_WATCH_SECONDS):
            try:
                self._look()
                self._demand.update(time.monotonic())
            except Exception as error:
                self._alive = set()
                for link in list(self._links.values()):
                    link.cut("Ray's head node does not answer", str(error))

    def _look(self) -> None:
        nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"] and _is_used(node)}
        self._alive, self._looked = set(nodes), time.monotonic()
        for gone in self._links.keys() - nodes.keys():
            self._links[gone].cut("Ray has declared it dead")
        for node, info in sorted(nodes.items()):
            link = self._links.get(node)
            if link is None:
                self._open(node, self._name(info), info)
            elif link.is_cut and node not in self._left and self._strikes[node] < _STRIKES:
                strikes = self._strikes[node] + (1 if link.inventory else 3)
                self._strikes[node] = 0 if link.has_results else strikes
                if self._strikes[node] < _STRIKES:
                    self._open(node, link.name, info)

    def _name(self, info: dict[str, Any]) -> str:
        name = info["Labels"].get(NAME_LABEL) or info["NodeManagerHostname"]
        taken = {link.name for node, link in self._links.items() if node in self._alive}
        return f"{name}-{info['NodeID'][:6]}" if name in taken else str(name)

    def _open(self, node: str, name: str, info: dict[str, Any]) -> None:
        handle = self._actor_class.options(
            num_cpus=0,
            max_concurrency=4,
            max_restarts=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        ).remote()
        environ = None if self._private is None else self._environ
        overrides = dict((self._private or {}).get(name, {}))
        gpus = int(info["Resources"].get("GPU", 0))
        folder, orphaned_after = _folder_on(info), 2 * self._silence
        boot = (self._code(), folder, name, environ, overrides, self._rank, gpus, orphaned_after)
        self._links[node] = Link(name, handle, boot, self._trees, self._silence, self._tell)


def _is_used(node: dict[str, Any]) -> bool:
    """A head that was started with no resources is not meant to work."""
    return bool(node["Resources"].get("CPU") or node["Resources"].get("GPU"))


def _folder_on(node: dict[str, Any]) -> str:
    """A place in the node's folder of this Ray session, which lasts as long as the node."""
    place = Path(node["RayletSocketName"]).parent
    return str((place.parent if place.name == "sockets" else place) / "gpumatrix")


def _connect(address: str) -> None:
    if ray.is_initialized():
        raise PoolError("this process is already connected to Ray", "call ray.shutdown() first")
    release = RayRelease.parse(ray.__version__)
    _log.info("joining Ray %s at %s", ray.__version__, address)
    if os.environ.get("RAY_AUTH_MODE") == "token" and not release.has_tokens:
        warning = f"Ray {release} checks no token: whoever reaches {address} can run code there"
        print(f"warning: {warning}; Ray 2.52 and newer do check", file=sys.stderr)
    host, _, port = address.rpartition("://")[2].rpartition(":")
    try:
        if host and port.isdecimal():  # Ray itself would try for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
    except Exception as error:
        hint = "is the cluster running, with the same Ray and Python, and is RAY_AUTH_TOKEN set?"
        raise PoolError(f"cannot join Ray at {address}: {error}", hint) from None
