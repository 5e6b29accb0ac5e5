"""A node as test processes meet it: its folders, its environment and a suite's setup."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from gpumatrix.devices.discovery import with_mask
from gpumatrix.model import Device
from gpumatrix.model.messages import Launch, Source
from gpumatrix.node.agent.builds import Builds
from gpumatrix.node.agent.caches import cache_folder, kernel_caches
from gpumatrix.node.agent.leases import is_locked, locked, try_lock
from gpumatrix.node.agent.trees import TreeCache, digest_of
from gpumatrix.node.process.commands import Completed, run_command
from gpumatrix.node.process.reaper import python_command
from gpumatrix.plugin.packages import is_packaged

_SETUP_TIMEOUT = 2 * 3600.0
_START_TIMEOUT = 10.0


class Host:
    def __init__(self, environ: Mapping[str, str]) -> None:
        # Ray's variables hold the cluster's token, and would make a test's own Ray join the pool.
        self.environ = {k: v for k, v in environ.items() if not k.startswith("RAY_")}
        self.cache = cache_folder(environ)
        self._kernel_caches = kernel_caches(environ, self.cache)
        self.trees = TreeCache(self.cache)
        self.builds = Builds(self.cache)
        self._editable: dict[tuple[str | None, str], list[str]] = {}
        self._scratch = self._new_scratch()

    def close(self) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)

    def local(self, source: Source) -> Source:
        """With the root in which its tests run here. For one that builds, ask after ``set_up``."""
        root = str(self.builds.root_of(source) or self._original(source))
        roots = source.import_roots if root != source.project else ()
        return source._replace(root=root, import_roots=roots)

    def python(self, launch: Launch) -> str | None:
        """A copy of a project lacks its environments, so a relative path may be the checkout's."""
        if not launch.python or os.sep not in launch.python:
            return launch.python
        source, path = self.local(launch.source), os.path.expanduser(launch.python)
        places = [os.path.join(folder, path) for folder in (source.root, source.project)]
        return next(filter(os.path.exists, places), places[0])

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
        env = {**with_mask(self.environ, cards), **launch.env}
        env = {**defaults, **of_own_commit(env, launch.source, source.root)}
        if env["PYTHONHASHSEED"] in ("", "random"):
            env["PYTHONHASHSEED"] = str(int(launch.run_uid[:7], 16))
        if folder := os.path.dirname(self.python(launch) or ""):  # as if it had been activated
            env["PATH"] = os.pathsep.join(filter(None, [folder, env.get("PATH")]))
        given = env.get("PYTHONPATH", "").split(os.pathsep)
        paths = [_moved(path, source) for path in given if path]
        roots = (*source.import_roots, *self._editable_roots(launch, source))
        paths += [os.path.normpath(os.path.join(source.root, root)) for root in roots]
        if paths:
            env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(paths))
        return {
            **env,
            "PWD": source.root,
            "GPUMATRIX_HARDWARE": launch.facts.hardware,
            "GPUMATRIX_VARIANT": launch.target.variant,
            "GPUMATRIX_WORKER": "1",
        }

    def set_up(self, launch: Launch, cards: Sequence[Device]) -> Completed | None:
        """Run the suite's setup command unless this tree has had it. Returns a failure."""
        setup = launch.setup

        def run() -> Completed:
            if setup is None:  # it only wants a tree of its own
                return Completed(0, "")
            python = launch.python or sys.executable
            env = self.environment(launch._replace(threads=None, python=python), cards)
            root = self.local(launch.source).root
            return run_command(["sh", "-c", setup], env, root, _SETUP_TIMEOUT)

        return self.builds.build(launch, self._original(launch.source), run)

    def _editable_roots(self, launch: Launch, source: Source) -> Sequence[str]:
        """Where a target's own interpreter would import the checkout in place of this copy."""
        python = self.python(launch)
        if python in (None, sys.executable) or source.root == source.project:
            return ()
        if (python, source.project) not in self._editable:
            command = [*python_command("gpumatrix.node.process.source", python), source.project]
            try:
                told = subprocess.check_output(
                    command, env=self.environ, stderr=subprocess.DEVNULL, timeout=_START_TIMEOUT
                )
                self._editable[python, source.project] = json.loads(told.splitlines()[-1])
            except (OSError, subprocess.SubprocessError, ValueError, IndexError):
                return ()  # a setup may yet make it; otherwise its fork server says what is wrong
        return self._editable[python, source.project]

    def _original(self, source: Source) -> Path:
        return self.trees.root(source.digest) if source.digest else Path(source.root)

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


def of_own_commit(env: Mapping[str, str], source: Source, root: str) -> dict[str, str]:
    """For a tree of another commit, paths into the checkout lead to its own files, if it has them.

    ``root`` is where that tree lies on this node.
    """

    def own(found: re.Match[str]) -> str:
        rest = os.path.relpath(found[0], source.project)
        is_inside = Path(found[0]).is_relative_to(source.project)
        moved = os.path.normpath(os.path.join(root if is_inside else source.root, rest))
        return moved + "/" * found[0].endswith("/") if os.path.exists(moved) else found[0]

    if not source.repository:
        return dict(env)
    path = rf"(?:(?<![\w./-])|(?<=-[IL])){re.escape(source.repository)}(?![\w.-])[^\s:;,'\"]*"
    return {
        name: value if name == "HOME" or name.startswith("GPUMATRIX_") else re.sub(path, own, value)
        for name, value in env.items()
    }


def _moved(path: str, source: Source) -> str:
    """Absolute, so that a conftest may change directory; and into the tree that is tested."""
    full = Path(os.path.normpath(os.path.join(source.root, path)))
    if full.is_relative_to(source.project) and not full.is_relative_to(source.root):
        moved = Path(source.root, full.relative_to(source.project))
        return str(moved if moved.exists() or not is_packaged(path) else full)
    return str(full)
