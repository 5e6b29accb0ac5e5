"""Finds and loads the matrix. YAML and pydantic are imported only when there is a file."""

from __future__ import annotations

import os
from pathlib import Path

from gpumatrix.errors import UsageError
from gpumatrix.matrix.model import Matrix

DEFAULT_FILE = "hardware_matrix.yaml"
_MISNAMED = ("hardware_matrix.yml", "hardware-matrix.yaml", "hardware-matrix.yml")
LARGEST_FILE = 2 << 20


def load_matrix(path: Path | None = None) -> Matrix:
    """Load ``path``; without one, ./hardware_matrix.yaml or else the bare catalogue."""
    if path is None:
        path = Path(DEFAULT_FILE)
        if not os.path.lexists(path):
            _refuse_misnamed()
            return Matrix()
    return parse_matrix(_read(path), path)


def parse_matrix(content: bytes | str, path: Path = Path(DEFAULT_FILE)) -> Matrix:
    """The matrix in ``content``. ``path`` is where errors say that it came from."""
    from gpumatrix.matrix.build import build

    return build(content.encode() if isinstance(content, str) else content, path)


def _refuse_misnamed() -> None:
    """Running without rules that someone took the trouble to write would mislead them."""
    for name in _MISNAMED:
        if Path(name).is_file():
            raise UsageError(
                f"found {name}, but the matrix is looked for in {DEFAULT_FILE}",
                f"rename it, or pass --matrix {name}",
            )


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file", "`gpumatrix init` writes a first one") from None
    except OSError as error:
        raise UsageError(f"{path}: cannot read the matrix: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise UsageError(
            f"{path}: too large for a matrix: over {LARGEST_FILE >> 20} MiB",
            "cover many tests with one pattern, such as 'tests/test_mm.py::*'",
        )
    return content
