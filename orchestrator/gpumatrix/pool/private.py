"""A Ray of our own, on loopback, behind a token, and gone with this process however that ends."""

from __future__ import annotations

import json
import os
import secrets
import select
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpumatrix.errors import PoolError
from gpumatrix.node.process.reaper import python_command

#: A Ray label that gives a node another name than its host's.
NAME_LABEL = "gpumatrix/name"

#: On AMD, Ray raises an error where it finds this mask. Agents get it past Ray.
REFUSED_MASK = "ROCR_VISIBLE_DEVICES"

_START_SECONDS = 120
# Ray's sockets lie 62 characters below its folder, and a socket's path holds 107.
_LONGEST_PARENT = 25
# Ray reads its token once in a process, so all private pools of a process have the same.
_TOKEN = secrets.token_hex(32)

#: What both Ray's processes and its driver need, the driver before it imports ray.
RAY_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": _TOKEN,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback only
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",
}
_QUIET = {
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_worker_prestart": "1",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # tests keep the priority of the command
    "RAY_task_events_report_interval_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # it would kill the agent for a test's appetite
}


class PrivateRay:
    """Starts in the background: ``address`` waits for it."""

    def __init__(self, nodes: Sequence[Mapping[str, object]] = ({},)) -> None:
        """Each node is given by the ``RayParams`` in which it differs from a bare one."""
        parent = tempfile.gettempdir()
        folder = tempfile.mkdtemp(
            prefix="gm-", dir=parent if len(parent) <= _LONGEST_PARENT else "/tmp"
        )
        self.folder = Path(folder)
        # With this file in its home, Ray does not ask the cloud what it runs on.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        outer = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        outer.pop(REFUSED_MASK, None)
        # Ray's own processes must not import the project, nor go through a proxy to loopback.
        inner = {"HOME": folder, "no_proxy": "*", "NO_PROXY": "*", "OMP_NUM_THREADS": "1"}
        with (self.folder / "host.log").open("w") as log:
            self._host = subprocess.Popen(
                python_command("gpumatrix.pool.ray_host"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=folder,
                env={**outer, **RAY_SETTINGS, **_QUIET, **inner, "PYTHONPATH": _absolute_paths()},
                text=True,
                start_new_session=True,  # Ctrl-C is for the driver, which has results to store
            )
        self.pid = self._host.pid
        assert self._host.stdin is not None
        print(json.dumps({"folder": folder, "nodes": nodes}), file=self._host.stdin, flush=True)

    def address(self) -> str:
        assert self._host.stdout is not None
        reply = {"error": f"it did not answer within {_START_SECONDS} s"}
        if select.select([self._host.stdout], [], [], _START_SECONDS)[0]:
            reply = json.loads(self._host.stdout.readline() or "{}")
        if "address" not in reply:
            cause = reply.get("error") or (self.folder / "host.log").read_text()
            raise PoolError(f"cannot start Ray: {cause.strip()}")
        return str(reply["address"])

    def close(self) -> None:
        self._host.communicate()


def _absolute_paths() -> str:
    paths = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    return os.pathsep.join(os.path.abspath(path) for path in paths if path)
