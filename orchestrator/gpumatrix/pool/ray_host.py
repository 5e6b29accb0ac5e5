"""The process that owns a private Ray. When its input closes, it ends Ray and all below it.

It reads one line of JSON, and answers with a line that holds Ray's address.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import socket
import sys
import tempfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gpumatrix.node.process import reaper
from gpumatrix.pool import ray_release

_NODE: dict[str, Any] = {
    "node_ip_address": "127.0.0.1",
    "num_cpus": 1,  # the number of idle workers that Ray starts ahead; an agent needs one
    "num_gpus": 0,
    "object_store_memory": 200 << 20,
    "include_dashboard": False,
    "include_log_monitor": False,
    "no_monitor": True,
    "min_worker_port": 0,
    "max_worker_port": 0,
}
_HELPER = re.compile(r"^(--(?:dashboard|runtime_env)_agent_command)=.*", re.DOTALL)
_STAND_IN = r'\1=sh -c "exec sleep infinity"'
_HELPER_PORTS = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)


def main() -> None:
    reaper.adopt_orphans()
    request = json.loads(sys.stdin.readline() or "null") or sys.exit()
    answer = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    threading.Thread(target=_start_and_answer, args=(request, answer), daemon=True).start()
    sys.stdin.read()
    reaper.end_descendants()
    shutil.rmtree(request["folder"], ignore_errors=True)
    os._exit(0)


def _start_and_answer(request: dict[str, Any], answer: Any) -> None:
    try:
        reply = {"address": _start(request["folder"], request["nodes"])}
    except BaseException:
        reply = {"error": traceback.format_exc()}
    print(json.dumps(reply), file=answer, flush=True)


def _start(folder: str, nodes: list[dict[str, Any]]) -> str:
    """No public way to start Ray keeps it from calling out, so this builds its nodes directly."""
    from ray._private import accelerators
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class BareNode(Node):
        def start_api_server(self, **_: Any) -> None:
            """It asks cloud metadata addresses where it runs, even with the dashboard off."""

        def _get_unused_port(self, allocated_ports: object = None) -> int:
            """Older releases would look for one by binding to every interface."""
            return _reserve_port(for_ray=True)

    # Ray's search for accelerators asks a metadata address on some machines. Agents find GPUs.
    accelerators.get_all_accelerator_resource_names = set
    ports = _skip_helpers(BareNode) if ray_release.installed().starts_fast else {}

    def start(settings: dict[str, Any], address: str | None) -> Any:
        own = tempfile.mkdtemp(dir=folder)  # nodes that start together would pick the same names
        sockets = {f"{name}_socket_name": f"{own}/{name}" for name in ("raylet", "plasma_store")}
        # Ray opens its folder to all users, so it lies in one that stays closed.
        place = {"temp_dir": f"{folder}/ray", "gcs_address": address}
        settings = {**_NODE, **ports, **sockets, **place, **settings}
        head = settings["gcs_address"] is None
        return BareNode(RayParams(**settings), head, shutdown_at_exit=False, spawn_reaper=False)

    address = str(start(nodes[0], None).gcs_address)
    with ThreadPoolExecutor() as threads:  # each raylet sleeps for a second as it starts
        list(threads.map(lambda settings: start(settings, address), nodes[1:]))
    return address


def _skip_helpers(node_class: Any) -> dict[str, int]:
    """The fast start. Returns the ports that each node must be given.

    Each raylet would start two Python helpers, for metrics and for runtime environments, and
    wait for their ports. Nothing here uses them: they get a stand-in, and a port of ours.
    """
    from ray._private import services
    from ray._raylet import persist_port  # type: ignore[attr-defined]

    ports = {"runtime_env_agent_port": _reserve_port()}
    launch, start_raylet = services.start_ray_process, node_class.start_raylet

    def start_with_known_ports(node: Any, *arguments: Any, **options: Any) -> None:
        for name in _HELPER_PORTS:
            persist_port(node._session_dir, node._node_id, name, ports.get(name, -1))
        start_raylet(node, *arguments, **options)

    node_class.start_raylet = start_with_known_ports
    services.start_ray_process = lambda command, *more, **options: launch(
        [_HELPER.sub(_STAND_IN, part) for part in command], *more, **options
    )
    return ports


def _reserve_port(for_ray: bool = False) -> int:
    """A port that the kernel gives to nobody else. With ``for_ray``, a server may listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, for_ray)
    holder.bind(("127.0.0.1", 0))
    port: int = holder.getsockname()[1]
    holder.detach()  # stays bound until this process ends
    return port
