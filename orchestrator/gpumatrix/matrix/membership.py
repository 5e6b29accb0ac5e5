"""Which suite a test belongs to, where no run says so."""

from __future__ import annotations

import os
from pathlib import Path

from gpumatrix.matrix.model import DEFAULT_SUITE, Matrix
from gpumatrix.text import file_of


def holds(outer: str, inner: str) -> bool:
    """Whether a folder, a file or a node id is ``inner``, or has it inside."""
    inside = inner.startswith((f"{outer}/", f"{outer}::", f"{outer}["))
    return outer == inner or inside or (outer == "." and not inner.startswith(".."))


class Membership:
    """``root`` is the folder to which node ids are relative."""

    def __init__(self, matrix: Matrix, root: Path) -> None:
        folder = matrix.path.absolute().parent if matrix.path else root
        suites = [suite for suite in matrix.suites.values() if not suite.command]
        self._paths = [
            (os.path.relpath(folder / path, root) if (folder / file_of(path)).exists() else path, s)
            for s in suites
            for path in s.paths
        ]
        self._rest = next((suite.name for suite in suites if not suite.paths), DEFAULT_SUITE)

    def suite_of(self, test: str) -> str:
        """The first suite whose paths hold the test, or else the first that has no paths."""
        return next((suite.name for path, suite in self._paths if holds(path, test)), self._rest)
