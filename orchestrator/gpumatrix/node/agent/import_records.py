"""What a target's workers last imported on this node, kept for the next run's fork server.

A record is JSON that names modules, variables and files. It never leaves the node.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import time
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path

from gpumatrix.model.messages import ImportScope, Launch
from gpumatrix.node.agent import variables
from gpumatrix.node.agent.host import Host
from gpumatrix.node.agent.trees import digest_of
from gpumatrix.node.process.wire import Import, ImportAhead, Imported

_log = logging.getLogger(__name__)

_KEPT_SECONDS = 14 * 24 * 3600
# A project whose imports differ in each process would be started twice in every run.
_MOST_WRONG = 2
_PAUSE_SECONDS = 24 * 3600


class ImportRecord:
    """Of one project, target and environment. A damaged or unwritable one only costs time."""

    def __init__(self, host: Host, launch: Launch) -> None:
        project = self._project = launch.source.project
        self._secrets = launch.secrets
        counted = variables.fingerprint_of(host.environ, launch.env, project, launch.secrets)
        key = (project, launch.target, launch.python, sorted(counted.items()))
        self._folder = host.cache / "imports"
        self._of_conftests = self._folder / digest_of(key)
        self._whole = self._folder / digest_of((key, launch.arguments))
        self._wrong = self._of_conftests.with_suffix(".wrong")

    def read(self, scope: ImportScope) -> ImportAhead | None:
        """With other arguments than any earlier run had, only the conftests' imports are known."""
        with contextlib.suppress(OSError):
            wrong = self._wrong.stat()
            if wrong.st_size >= _MOST_WRONG and wrong.st_mtime > time.time() - _PAUSE_SECONDS:
                return None
        exact = scope is not ImportScope.UNCHANGED
        whole = None if scope is ImportScope.CONFTESTS else self._read(self._whole, exact)
        return whole or self._read(self._of_conftests, True)

    def write(self, imported: Imported, harmless: Collection[str]) -> None:
        """Up to the first import that is not among the ``harmless``, or that may hold a secret."""

        def may_keep(step: Import) -> bool:
            shown = (variables.is_public(n, v or "", self._secrets) for n, v in step.env.items())
            return step.module in harmless and all(shown)

        steps = list(takewhile(may_keep, imported.steps))
        if left := imported.steps[len(steps) :]:
            _log.info("the next run leaves %s and later imports to its workers", left[0].module)
        parts = {self._whole: steps, self._of_conftests: steps[: imported.by_conftests]}
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, exist_ok=True)
            for file, some in parts.items():
                draft = file.with_suffix(f".{os.getpid()}")
                draft.write_text(json.dumps([imported.installation, some, imported.files]))
                draft.replace(file)
            for old in list(self._folder.iterdir()):
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()

    def judge(self, right: bool) -> None:
        """After two wrong guesses in a row, none is made for a day."""
        with contextlib.suppress(OSError):
            if right:
                self._wrong.unlink(missing_ok=True)
            else:
                with self._wrong.open("a") as marks:
                    marks.write("x")

    def _read(self, file: Path, exact: bool) -> ImportAhead | None:
        try:
            installation, steps, files = json.loads(file.read_bytes())
            imports = tuple(Import(str(module), dict(env), None) for module, env, _ in steps)
            names = tuple(map(str, files))
        except (OSError, ValueError, TypeError):
            return None
        return ImportAhead(str(installation), imports, names, exact, self._project)
