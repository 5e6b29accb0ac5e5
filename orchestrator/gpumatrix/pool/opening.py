"""Starts or joins a pool in two steps, so that other work can overlap with Ray's start."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from gpumatrix.devices.inventory import SIMULATE_VARIABLE
from gpumatrix.pool.events import PoolEvent
from gpumatrix.pool.private import NAME_LABEL, RAY_SETTINGS, REFUSED_MASK, PrivateRay

if TYPE_CHECKING:
    from gpumatrix.pool.cluster import Cluster

#: What the driver sets before it imports ray, for any pool.
DRIVER_SETTINGS = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # or, under `uv run`, Ray uploads the current folder
    "RAY_USAGE_STATS_ENABLED": "0",
    # A minute after losing its head node, Ray would end this process with the status of a failure.
    "RAY_gcs_rpc_server_reconnect_timeout_s": "86400",
    "RAY_task_events_report_interval_ms": "0",
    # Whatever log_to_driver says, Ray prints each lost process to stdout, even after the verdict.
    "RAY_DEDUP_LOGS": "1",
    "RAY_DEDUP_LOGS_SKIP_REGEX": "^",
}
_LOOPBACK = ("127.", "localhost:", "[::1]")


class Pool:
    """The cluster at ``address``, or without one a private Ray, which begins to start at once.

    ``connect`` waits for it. ``close`` ends what was started, and restores the environment.
    """

    def __init__(self, address: str | None, simulate: Sequence[tuple[str, int]] = ()) -> None:
        self._address = address
        self._environ = dict(os.environ)
        self._cluster: Cluster | None = None
        self._ray: PrivateRay | None = None
        self._nodes: dict[str, dict[str, str]] = {}
        for hardware, number in simulate:
            name = f"simulated-{hardware}"
            name += f"-{len(self._nodes) + 1}" if name in self._nodes else ""
            self._nodes[name] = {SIMULATE_VARIABLE: f"{hardware}={number}"}
        self._settings = dict(DRIVER_SETTINGS)
        if address is None:
            self._ray = PrivateRay([{"labels": {NAME_LABEL: name}} for name in self._nodes] or [{}])
            self._settings |= {**RAY_SETTINGS, "no_grpc_proxy": "127.0.0.1"}
        elif address.startswith(_LOOPBACK):
            # Or Ray learns its own address by aiming a socket at a public name server.
            self._settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"

    def connect(self, priority: int, tell: Callable[[PoolEvent], None]) -> Cluster:
        os.environ.update(self._settings)  # some are read when ray is imported
        mask = os.environ.pop(REFUSED_MASK, None)  # the driver uses no GPU
        try:
            from gpumatrix.pool.cluster import Cluster

            address = self._ray.address() if self._ray else str(self._address)
            private = self._nodes if self._ray else None
            self._cluster = Cluster(address, priority, private, self._environ, tell)
        finally:
            if mask is not None:
                os.environ[REFUSED_MASK] = mask
        return self._cluster

    def close(self) -> None:
        try:
            if self._cluster:
                self._cluster.close()
        finally:
            if self._ray:
                self._ray.close()
            for name in self._settings:
                os.environ.pop(name, None)
                if name in self._environ:
                    os.environ[name] = self._environ[name]
