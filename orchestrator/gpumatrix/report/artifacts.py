"""Writes a run's artifacts into a folder, for a CI system to keep."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from gpumatrix.errors import GpumatrixError
from gpumatrix.model.files import Artifact, File
from gpumatrix.node.process import files
from gpumatrix.store import Store, artifacts

_LONGEST_NAME = 120


def write(store: Store, run_id: int, folder: Path) -> int:
    """Under ``SUITE/HARDWARE/VARIANT``, by test and attempt, or by node. Says how many."""
    written = 0
    for place, artifact in _placed(store, run_id):
        data = artifacts.content(store, artifact.digest) if artifact.digest else None
        name = "/".join([*map(_folder_name, place), artifact.name])
        try:
            written += len(files.write([File(name, artifact.size, data)], folder))
        except (OSError, ValueError) as error:
            raise GpumatrixError(f"--artifacts: cannot write into {folder}: {error}") from None
    return written


def _placed(store: Store, run_id: int) -> Iterator[tuple[tuple[str, ...], Artifact]]:
    for (suite, variant, hardware), node, artifact in artifacts.of_suites(store, run_id):
        yield (suite, hardware, variant, f"node-{node}"), artifact
    for result in store.results(run_id):
        for number, attempt in enumerate(result.attempts, 1):
            place = (result.suite, result.hardware, result.variant, result.test, str(number))
            yield from ((place, artifact) for artifact in attempt.artifacts)


def _folder_name(text: str) -> str:
    """Different texts get different names, which every file system takes."""
    plain = re.sub(r"[^\w.-]+|^\.+", "_", text, flags=re.ASCII)[-_LONGEST_NAME:]
    checksum = zlib.crc32(text.encode(errors="surrogatepass"))
    return plain if plain == text else f"{plain}-{checksum:08x}"
