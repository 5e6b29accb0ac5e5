"""Tells edits to a tree during a run from the files that the run itself writes."""

from __future__ import annotations

import dataclasses
import logging
import os
import re
import threading
import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from gpumatrix.engine.snapshot import NOT_FILES, Snapshot, content_of, is_code, stamp_of
from gpumatrix.model import Fingerprint, Incident, IncidentKind, Run, Target, Verdict
from gpumatrix.model.fingerprint import listed
from gpumatrix.node.agent.trees import IGNORE_FILE

_log = logging.getLogger(__name__)

_LEAST_PAUSE = 0.5
_PAUSE_FOR_A_SECOND_OF_WORK = 50
_MOST_REMEMBERED = 1000
# Tests go on writing for a moment after a killed driver's last heartbeat.
_LAST_WRITES_SECONDS = 3.0
_is_collected = re.compile(r"conftest\.py|pytest\.ini|test_.*\.py|.*_test\.py").fullmatch


class TreeWatch:
    """Takes a snapshot in the background, and then looks at the files again and again.

    Nothing says who wrote a file, so its kind decides. New content in a tracked file is an edit.
    So is new content in other code, unless the run is still building or is known to write that
    file, and so is a new file of tests. All else is taken for the run's own output.
    """

    def __init__(self, root: Path, outputs: Collection[str]) -> None:
        self.outputs = tuple(outputs)
        #: Files and folders that an earlier run has made, and that this one may make again.
        self.generated: Collection[str] = ()
        self._building: dict[Target, bool] = {}  # and whether it has a setup command
        self._built: set[Target] = set()
        self._shipped = False
        self._edited: set[str] = set()
        self._written: set[str] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        pool = ThreadPoolExecutor(1, "tree-watch")
        self._taken = pool.submit(self._take, root)
        pool.shutdown(wait=False)

    @property
    def snapshot(self) -> Snapshot:
        return self._taken.result()

    def wait(self) -> None:
        """Until the snapshot is taken."""
        self._taken.result()

    def remember(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Add to a run's request what ``without_own_writes`` needs to know of it."""
        with self._lock:
            written = sorted({*self._written, *(request.get("written") or ())})
        return {
            **request,
            "written": None if self._shipped else written[:_MOST_REMEMBERED],
            "outputs": sorted({*self.outputs, *request.get("outputs", ())}),
        }

    def expect(self, has_setup: Mapping[Target, bool]) -> None:
        """Until these targets are ``collected``, a setup command or a conftest may be building."""
        with self._lock:
            self._building = {t: setup for t, setup in has_setup.items() if t not in self._built}

    def collected(self, target: Target) -> None:
        if self._building.keys() == {target}:
            self.look()
        with self._lock:
            self._building.pop(target, None)
            self._built.add(target)

    def shipped(self) -> None:
        """The nodes work on a copy that has been made, so later changes do not reach the tests."""
        self.look()
        self.close()
        self._shipped = True

    def incident(self) -> Incident | None:
        """Names the edited files, as of the last ``look``."""
        with self._lock:
            edited = sorted(self._edited)
        if not edited:
            return None
        message = (
            f"files changed while the run was going, so it judges no one tree: {listed(edited)}. "
            f"Run again; if the tests write these files, name them in {IGNORE_FILE}"
        )
        return Incident(IncidentKind.TREE_CHANGED, message, Verdict.INCOMPLETE)

    def look(self) -> None:
        """Compare the files with the snapshot now."""
        snapshot = self.snapshot
        with self._lock:
            if self._closed.is_set():
                return
            for path, seen in self._stamps.items():
                if (stamp := stamp_of(f"{snapshot.root}/{path}")) != seen:
                    self._stamps[path] = stamp
                    self._on_change(snapshot, path)
            for folder, (seen, names) in self._folders.items():
                if (stamp := stamp_of(snapshot.root / folder)) != seen:
                    self._folders[folder] = (stamp, now := _names(snapshot.root / folder))
                    for name in now - names:
                        self._on_new(snapshot, os.path.join(folder, name))

    def close(self) -> None:
        self._closed.set()

    def _take(self, root: Path) -> Snapshot:
        snapshot = Snapshot.take(root, self.outputs)
        files = {path: file for path, file in snapshot.files.items() if not path.endswith("/")}
        self._stamps = {path: file.stamp for path, file in files.items()}
        code = (path for path, f in files.items() if path.endswith(".py") and not f.ignored)
        folders = {"", *(os.path.dirname(path) for path in code if not path.startswith("../"))}
        self._folders = {name: (stamp_of(root / name), _names(root / name)) for name in folders}
        threading.Thread(target=self._keep_looking, name="tree-watch", daemon=True).start()
        return snapshot

    def _keep_looking(self) -> None:
        """An edit that is undone before the run ends may have been tested too."""
        pause = _LEAST_PAUSE
        while not self._closed.wait(pause):
            began = time.thread_time()
            self.look()
            pause = max(_LEAST_PAUSE, (time.thread_time() - began) * _PAUSE_FOR_A_SECOND_OF_WORK)

    def _on_change(self, snapshot: Snapshot, path: str) -> None:
        file = snapshot.files[path]
        built = any(setup or file.ignored for setup in self._building.values())
        known = any(f"{path}/".startswith(f"{made}/") for made in self.generated)
        if not file.tracked and (built or known or path in self._written or not file.code):
            self._written.add(path)
        elif content_of(snapshot.root / path, file) != file.content:
            _log.info("%s was edited during the run", path)
            self._edited.add(path)

    def _on_new(self, snapshot: Snapshot, path: str) -> None:
        if path in snapshot.files or path in self.outputs:
            return
        if _is_collected(os.path.basename(path)) and not any(self._building.values()):
            _log.info("%s was added during the run", path)
            self._edited.add(path)
        else:
            self._written.add(path)


def _names(folder: Path) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def without_own_writes(
    snapshot: Snapshot, run: Run, then: Fingerprint, outputs: Collection[str]
) -> Fingerprint:
    """The tree's fingerprint, with what ``run`` itself wrote put back as it was in ``then``.

    A file is the run's own if it last changed while the run was alive. That was an edit only if
    the run's watch said so, and such a run has no fingerprints.
    """
    written = run.request.get("written")  # None: its tests wrote to a copy
    outputs = {*outputs, *run.request.get("outputs", ())}

    def is_own(path: str, existed: bool) -> bool:
        if path in outputs or written is None:
            return path in outputs
        file, place = snapshot.files.get(path), snapshot.root / path
        # The removal of a file shows in the time of its folder.
        left = (stamp[2] for stamp in map(stamp_of, (place, *place.parents)) if stamp[2])
        changed = (file.stamp[2] if file else next(left)) / 1e9
        expected = not existed or path in written
        if is_code(path) and not expected:
            return False
        late = run.finished is None and expected and not is_code(path)
        return run.started <= changed <= run.ended + late * _LAST_WRITES_SECONDS

    def put_back(now: Mapping[str, str], before: Mapping[str, str]) -> dict[str, str]:
        differing = {p for p in now.keys() | before.keys() if now.get(p) != before.get(p)}
        own = {p for p in differing - NOT_FILES if is_own(p, p in before)}
        kept = {path: content for path, content in now.items() if path not in own}
        return kept | {path: before[path] for path in own & before.keys()}

    now = snapshot.fingerprint()
    tree, ignored = put_back(now.tree, then.tree), put_back(now.ignored, then.ignored)
    return dataclasses.replace(now, tree=tree, ignored=ignored)
