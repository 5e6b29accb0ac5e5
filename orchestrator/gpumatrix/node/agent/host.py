"""A node as test processes meet it: its folders, its environment and a suite's setup."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpumatrix.devices.discovery import with_mask
from gpumatrix.model import Device
from gpumatrix.model.messages import Launch, Source
from gpumatrix.node.agent.caches import cache_folder, kernel_caches
from gpumatrix.node.agent.leases import is_locked, locked, try_lock
from gpumatrix.node.agent.trees import TreeCache, digest_of, state_of
from gpumatrix.node.process.commands import Completed, run_command

_SETUP_TIMEOUT = 2 * 3600.0


class Host:
    def __init__(self, environ: Mapping[str, str]) -> None:
        # Ray's variables hold the cluster's token, and would make a test's own Ray join the pool.
        self.environ = {k: v for k, v in environ.items() if not k.startswith("RAY_")}
        self.cache = cache_folder(environ)
        self._kernel_caches = kernel_caches(environ, self.cache)
        self.trees = TreeCache(self.cache)
        self._scratch = self._new_scratch()

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def local(self, source: Source) -> Source:
        root = str(self.trees.root(source.digest)) if source.digest else source.root
        return source._replace(root=root)

    def basetemp(self, launch: Launch, worker: int) -> Path:
        """As under xdist, the workers of a target share its parent."""
        shared = self._scratch / digest_of((launch.run_uid, launch.target))[:8]
        shared.mkdir(exist_ok=True)
        return shared / f"w{worker}"

    def environment(self, launch: Launch, cards: Sequence[Device]) -> dict[str, str]:
        """For the processes of a target that use ``cards``."""
        source = self.local(launch.source)
        defaults = {
            "PYTHONHASHSEED": "0",  # sets must come out in one order in all processes
            **self._kernel_caches,
            **({"OMP_NUM_THREADS": str(launch.threads)} if launch.threads else {}),
        }
        env = {**defaults, **with_mask(self.environ, cards), **launch.env}
        if env["PYTHONHASHSEED"] in ("", "random"):
            env["PYTHONHASHSEED"] = str(int(launch.run_uid[:7], 16))
        if launch.python and os.sep in launch.python:  # as if its environment were activated
            folder = os.path.dirname(os.path.join(source.root, launch.python))
            env["PATH"] = os.pathsep.join(filter(None, [folder, env.get("PATH")]))
        given = env.get("PYTHONPATH", "").split(os.pathsep)
        paths = [_moved(path, source) for path in given if path]
        paths += [os.path.normpath(os.path.join(source.root, p)) for p in source.import_roots]
        if paths:
            env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(paths))
        hardware = launch.facts.hardware
        return {**env, "PWD": source.root, "GPUMATRIX_HARDWARE": hardware, "GPUMATRIX_WORKER": "1"}

    def set_up(self, launch: Launch, cards: Sequence[Device]) -> Completed | None:
        """Run the suite's setup command unless this tree has had it. Returns a failure."""
        assert launch.setup is not None
        source = self.local(launch.source)
        root = Path(source.root)
        # A shipped tree never changes, and takes its marks along when it is pruned.
        marks = root.parent if source.digest else self.cache / "setup" / digest_of(source.root)
        mark = marks / digest_of((launch.setup, launch.python, sorted(launch.env.items())))

        def state() -> str:
            return source.digest or state_of(root, source.outputs)

        with locked(marks / "setup.lock"):
            if mark.exists() and mark.read_text() == state():
                return None
            before, python = state(), launch.python or sys.executable
            env = self.environment(launch._replace(threads=None, python=python), cards)
            done = run_command(["sh", "-c", launch.setup], env, source.root, _SETUP_TIMEOUT)
            if done.problem:
                mark.unlink(missing_ok=True)
                return done
            # What this command has built does not outdate the setup of other suites.
            current = [other for other in marks.glob("?" * 24) if other.read_text() == before]
            after = state()
            for path in (mark, *current):
                path.write_text(after)
        return None

    def _new_scratch(self) -> Path:
        parent = self.cache / "tmp"
        with locked(parent / "lock"):
            for lock in parent.glob("*/lock"):
                with contextlib.suppress(OSError):
                    if not is_locked(lock):  # its agent was killed
                        shutil.rmtree(lock.parent, ignore_errors=True)
            folder = Path(tempfile.mkdtemp(dir=parent, prefix=""))
            try_lock(folder / "lock")
        return folder


def _moved(path: str, source: Source) -> str:
    """Absolute, so that a conftest may change directory; and into the tree that is tested."""
    full = Path(os.path.normpath(os.path.join(source.root, path)))
    if full.is_relative_to(source.project) and not full.is_relative_to(source.root):
        moved = Path(source.root, full.relative_to(source.project))
        return str(moved if moved.exists() or "-packages" not in path else full)
    return str(full)
