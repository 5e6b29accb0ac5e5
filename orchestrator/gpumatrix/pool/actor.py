"""The Ray actor that carries an agent.

It travels by value and brings gpumatrix's code along, so a node needs only Ray and always runs
the driver's version. It may therefore import nothing of gpumatrix before that code is in place.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import io
import os
import shutil
import sys
import tempfile
import threading
import time
import zipfile
from pathlib import Path
from typing import Any


class AgentActor:
    """The agent of one run on one node, as Ray calls it. ``boot`` comes before all else."""

    def boot(
        self,
        code: bytes | str,
        folder: str,
        name: str,
        environ: dict[str, str] | None,
        overrides: dict[str, str],
        rank: tuple[int, int],
        gpus: int,
        orphaned_after: float,
    ) -> Any:
        """Start the agent, and return the node's inventory.

        ``code`` is a zip archive, or the folder that holds the package on this machine. All runs
        on this node share ``folder``, for code and leases. ``gpus`` is how many Ray knows here.
        """
        import ray

        gc.freeze()  # or the imports below have the collector walk through all of Ray
        session = Path(folder)
        sys.path.insert(0, code if isinstance(code, str) else _unpack(code, session))
        from gpumatrix.node.agent.agent import Agent
        from gpumatrix.node.agent.leases import Rank
        from gpumatrix.pool.reservations import Reservations

        node = ray.get_runtime_context().get_node_id()
        self._agent = Agent(
            name,
            {**(_node_environment() if environ is None else environ), **overrides},
            session / f"leases-{node[:12]}",
            Rank(*rank),
            Reservations(node, gpus) if gpus else None,
        )
        self._polled = time.monotonic()
        threading.Thread(target=self._watch, args=(orphaned_after,), daemon=True).start()
        return self._agent.inventory

    def send(self, commands: list[Any]) -> None:
        self._agent.send(commands)

    def poll(self, patience: float) -> list[Any]:
        self._polled = time.monotonic()
        return self._agent.poll(patience)

    def trees(self, method: str, *arguments: Any) -> Any:
        return getattr(self._agent.host.trees, method)(*arguments)

    def close(self) -> None:
        self._agent.close()

    def _watch(self, orphaned_after: float) -> None:
        """Ray ends the actor of a dead driver. This is for one that is cut off or frozen."""
        while time.monotonic() - self._polled < orphaned_after:
            time.sleep(1)
        os._exit(1)


def _unpack(code: bytes, folder: Path) -> str:
    home = folder / hashlib.sha256(code).hexdigest()[:16]
    if not home.exists():
        folder.mkdir(exist_ok=True)
        draft = tempfile.mkdtemp(dir=folder)
        zipfile.ZipFile(io.BytesIO(code)).extractall(draft)
        with contextlib.suppress(OSError):  # another run was quicker
            os.rename(draft, home)
        shutil.rmtree(draft, ignore_errors=True)
    return str(home)


def _node_environment() -> dict[str, str]:
    """As ``ray start`` had it: in its workers, Ray changes device masks and thread counts."""
    import psutil  # Ray has a copy

    try:
        raylet = next(parent for parent in psutil.Process().parents() if parent.name() == "raylet")
        environ = dict(raylet.environ())
    except (StopIteration, psutil.Error):
        environ = dict(os.environ)
    # Ray's memory allocator is for Ray.
    kept = [lib for lib in environ.pop("LD_PRELOAD", "").split(":") if lib and "/ray/" not in lib]
    return {**environ, "LD_PRELOAD": ":".join(kept)} if kept else environ
