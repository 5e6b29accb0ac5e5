"""A short process in the tests' interpreter, which tells what a worker would meet there."""

from __future__ import annotations

import json
import sys
from pathlib import Path

from gpumatrix.node.worker import installation
from gpumatrix.plugin.inputs.origins import state_of


def main() -> None:
    """``FILE`` holds a list of paths, and is given the answer instead. Both are JSON."""
    file = Path(sys.argv[1])
    outside = {path: state_of(path) for path in json.loads(file.read_bytes())}
    file.write_text(json.dumps([installation.fingerprint().parts, outside]))
