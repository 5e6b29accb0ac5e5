"""What a node can do for a gate without a lease: describe itself."""

from __future__ import annotations

import dataclasses
import json
import logging
import tempfile
from pathlib import Path

from gpumatrix.model import Fingerprint
from gpumatrix.model.inputs import Surroundings
from gpumatrix.model.messages import Prepare
from gpumatrix.node.agent import variables
from gpumatrix.node.agent.host import Host
from gpumatrix.node.process.commands import run_command
from gpumatrix.node.process.reaper import python_command

_log = logging.getLogger(__name__)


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
