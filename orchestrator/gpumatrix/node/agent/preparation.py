"""What a node can do for a target without a lease: describe itself, and import ahead."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import logging
import os
import tempfile
import time
from pathlib import Path

from gpumatrix.model import Fingerprint
from gpumatrix.model.inputs import RecordInputs, Surroundings
from gpumatrix.model.messages import Prepare, Start
from gpumatrix.node.agent import variables
from gpumatrix.node.agent.host import Host
from gpumatrix.node.agent.trees import digest_of
from gpumatrix.node.process.commands import run_command
from gpumatrix.node.process.reaper import python_command
from gpumatrix.node.process.wire import Import, Preload

_log = logging.getLogger(__name__)

_KEPT_SECONDS = 14 * 24 * 3600


def surroundings_of(host: Host, command: Prepare) -> Surroundings:
    """Blocks for a moment. Without a fingerprint if the tests' Python cannot be asked."""
    launch = command.launch
    source, env = host.local(launch.source), host.environment(launch, [])
    python = python_command("gpumatrix.node.worker.surroundings", host.python(launch))
    try:
        with tempfile.NamedTemporaryFile() as file:
            Path(file.name).write_text(json.dumps(command.paths))
            done = run_command([*python, file.name], env, source.root, launch.collect_timeout)
            if done.problem:
                raise OSError(f"it {done.problem}: {done.output}")
            parts, outside = json.loads(Path(file.name).read_bytes())
    except OSError as error:
        _log.info("the Python of %s cannot describe itself: %s", launch.target, error)
        return Surroundings()
    counted = variables.fingerprint_of(host.environ, launch.env, source.project, launch.secrets)
    return Surroundings(dataclasses.replace(Fingerprint(**parts), variables=counted), outside)


def keep_imports(cache: Path, start: Start, imports: Preload) -> None:
    """Of a worker that records. They stay on the node, since they hold variables' values."""
    for told in start.instructions:
        if isinstance(told, RecordInputs):
            with contextlib.suppress(OSError):
                file = _file_of(cache, told.name)
                file.parent.mkdir(mode=0o700, exist_ok=True)
                for old in () if file.exists() else list(file.parent.iterdir()):
                    if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                        os.unlink(old)
                with file.open("a") as lines:
                    print(json.dumps(imports.imports), file=lines)


def kept_imports(cache: Path, recording: str) -> list[Preload]:
    """In their order. Empty on a node that took no part in the recording."""
    try:
        lines = _file_of(cache, recording).read_text().splitlines()
        return [Preload(tuple(Import(*one) for one in json.loads(line))) for line in lines]
    except (OSError, ValueError, TypeError):
        return []


def _file_of(cache: Path, recording: str) -> Path:
    return cache / "imports" / digest_of(recording)
