"""The folder in which a worker's running test leaves its artifacts."""

from __future__ import annotations

import contextlib
import os
import shutil
from os import listdir  # bound here: tests patch what they like

from gpumatrix.model.files import ARTIFACTS_VARIABLE, Left
from gpumatrix.node.process import files
from gpumatrix.node.process.wire import Spawn
from gpumatrix.plugin.records import Records


def send_artifacts(spawn: Spawn, records: Records) -> None:
    """After each test, post what is in the folder and empty it for the next."""
    folder, start = spawn.env[ARTIFACTS_VARIABLE], spawn.start

    def post() -> None:
        with contextlib.suppress(OSError):  # the test may have removed the folder
            if not listdir(folder):
                return
            if limit := start.launch.artifact_limit:
                records.post(Left(start.worker, files.gather(folder, limit=limit)))
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.makedirs(folder)

    os.makedirs(folder, exist_ok=True)
    records.before_sending(post)
