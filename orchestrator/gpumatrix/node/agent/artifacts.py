"""Gathers the artifacts that no living worker sends: a dead test's, and a suite's."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpumatrix.model import Target
from gpumatrix.model import messages as m
from gpumatrix.model.files import File, Left
from gpumatrix.node.process import files

_Stamps = dict[str, tuple[int, int, int]]


def folder_of(basetemp: Path) -> Path:
    """A worker's folder for artifacts. pytest empties ``basetemp`` itself when it starts."""
    return basetemp.with_suffix(".artifacts")


class SuiteFiles:
    """The files of a tree that match a suite's patterns, and have changed since they were seen."""

    def __init__(self, source: m.Source, patterns: Sequence[str]) -> None:
        self._root, self._patterns = source.root, patterns
        self._not_theirs = tuple(f"{path}/" for path in (*source.outputs, ".git"))
        self._seen: _Stamps | None = None

    def note_stale(self) -> None:
        """What is there at the first call was left by something else."""
        if self._seen is None:
            self._seen = self._stamps()

    def gather(self, limit: int) -> tuple[File, ...]:
        before, now = self._seen or {}, self._stamps()
        self._seen = now
        return files.read(self._root, [n for n in now if now[n] != before.get(n)], limit=limit)

    def _stamps(self) -> _Stamps:
        stamps = {}
        for name in files.find(self._root, self._patterns):
            if f"{name}/".startswith(self._not_theirs):  # such as the store, with its logs
                continue
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(self._root, name))
                stamps[name] = (status.st_size, status.st_ctime_ns, status.st_ino)
        return stamps


class ArtifactCollector:
    """Serves an agent, on its event loop."""

    def __init__(self, emit: Callable[[m.Event], None]) -> None:
        self._emit = emit
        self._suites: dict[tuple[str, Target], SuiteFiles] = {}
        self._running: Counter[tuple[str, Target]] = Counter()
        self._in_order = ThreadPoolExecutor(1)

    @contextlib.asynccontextmanager
    async def around(self, start: m.Start, source: m.Source, folder: Path) -> AsyncIterator[None]:
        """Around a worker's life. A suite's files are read when none of its workers is left."""
        launch, call = start.launch, asyncio.get_running_loop().run_in_executor
        key, limit, suite = (launch.run_uid, launch.target), launch.artifact_limit, None
        folder.mkdir(exist_ok=True)
        if launch.artifacts and limit:  # not for a controller, which outlives the workers
            self._running[key] += 1
            suite = self._suites.setdefault(key, SuiteFiles(source, launch.artifacts))
            await call(self._in_order, suite.note_stale)
        yield
        self._running[key] -= bool(suite)
        if suite and not self._running[key]:
            self._send(Left(start.worker, await call(self._in_order, suite.gather, limit), True))
        self._send(Left(start.worker, await asyncio.to_thread(remains, folder, limit)))

    def _send(self, left: Left) -> None:
        if left.files:
            self._emit(m.Recorded(left.worker, (left,)))


def remains(folder: Path, limit: int) -> tuple[File, ...]:
    """Take what a worker that is gone has left in its folder."""
    found = files.gather(folder, limit=limit) if limit and not folder.is_symlink() else ()
    shutil.rmtree(folder, ignore_errors=True)
    return found
