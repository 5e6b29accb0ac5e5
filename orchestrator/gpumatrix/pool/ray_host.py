"""The process that owns a private Ray. When its input closes, it ends Ray and all below it.

It reads one line of JSON, and answers with a line that holds Ray's address.
"""

from __future__ import annotations

import json
import os
import shutil
import sys
import threading
import traceback
from typing import Any

from gpumatrix.runner import reaper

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
    from ray._private import accelerators
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class BareNode(Node):
        def start_api_server(self, **_: Any) -> None:
            """It asks cloud metadata addresses where it runs, even with the dashboard off."""

    # Ray's search for accelerators asks a metadata address on some machines. Agents find GPUs.
    accelerators.get_all_accelerator_resource_names = set

    def start(settings: dict[str, Any], address: str | None) -> Any:
        settings = {**_NODE, "temp_dir": folder, "gcs_address": address, **settings}
        head = settings["gcs_address"] is None
        return BareNode(RayParams(**settings), head, shutdown_at_exit=False, spawn_reaper=False)

    address = str(start(nodes[0], None).gcs_address)
    for settings in nodes[1:]:
        start(settings, address)
    return address
