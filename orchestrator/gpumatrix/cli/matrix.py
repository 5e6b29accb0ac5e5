"""``gpumatrix check`` and ``init``."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gpumatrix.cli import run_options
from gpumatrix.cli.options import MatrixFile
from gpumatrix.errors import UsageError
from gpumatrix.text import count, printable

if TYPE_CHECKING:
    from gpumatrix.matrix import Matrix
    from gpumatrix.matrix.lint import Collected


def check(
    matrix: MatrixFile = None,
    collect: Annotated[
        bool, typer.Option(help="Collect the tests on the pool, to find rules that match none.")
    ] = True,
    address: run_options.Address = None,
    simulate: run_options.Simulate = None,
    variant: run_options.VariantNames = None,
) -> None:
    """Validate the matrix and lint its rules. Exits 1 for a lint, 2 for a file that is invalid."""
    from gpumatrix.matrix import DEFAULT_FILE, load_matrix
    from gpumatrix.matrix.lint import lint, missing_paths

    loaded = load_matrix(matrix)
    if loaded.path is None:
        raise UsageError(f"there is no {DEFAULT_FILE} here", "`gpumatrix init` writes a first one")
    root, collected, complete = Path.cwd(), None, True
    # A run refuses suites whose paths are missing, and that lint comes first.
    names_tests = loaded.rules or loaded.accepted_slowdowns
    if collect and names_tests and not any(missing_paths(loaded, root)):
        collected, complete = _collect(loaded, address, simulate, run_options.names(variant))
    found = lint(loaded, root, date.today(), collected)
    for one in found:
        note = "" if one.certain else "note: "
        print(printable(f"{loaded.path}:{one.line}: {note}{one.message}\nhint: {one.hint}"))
    problems = sum(one.certain for one in found)
    verdict = count(problems, "problem") if problems else "no problems"
    print(f"{loaded.path}: {count(len(loaded.rules), 'rule')}, {verdict} ({_basis(collected)})")
    raise typer.Exit(1 if problems else 0 if complete else 3)


def _basis(collected: Collected | None) -> str:
    if collected is None or not collected.devices:
        return "without collecting tests"
    names = sorted(device.hardware for device in collected.devices)
    shown = (f"simulated {name}" if name in collected.simulated else name for name in names)
    return f"{count(len(collected.tests), 'test')} on {', '.join(shown)}"


def _collect(
    matrix: Matrix, address: str | None, simulate: str | None, variants: Sequence[str]
) -> tuple[Collected, bool]:
    from gpumatrix.engine import Request
    from gpumatrix.workflows.survey import survey

    request = Request(matrix=matrix.path, address=address, simulate=simulate, variants=variants)
    collected, troubles = survey(request)
    for trouble in troubles:
        print(printable(f"not collected: {trouble.message}"), file=sys.stderr)
    return collected, not troubles


def init(
    matrix: MatrixFile = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Also write, or renew, the JSON Schema for editors.")
    ] = False,
) -> None:
    """Write a first hardware_matrix.yaml, for this project's tests and this machine's GPUs."""
    from gpumatrix.devices.discovery import discover
    from gpumatrix.matrix import DEFAULT_FILE, Matrix, starter

    path = matrix or Path(DEFAULT_FILE)
    exists = os.path.lexists(path)
    if exists and not schema:
        raise UsageError(f"{path} exists already", "edit it, or remove it to start anew")
    if not exists:
        names = dict.fromkeys(Matrix().identify(card).name for card in discover())
        _write(path, starter.starter(path.parent, list(names) or ["cpu"], schema=schema))
    if schema:
        _write(path.with_name(starter.SCHEMA_FILE), starter.schema_text())
    if exists:
        print(f"editors find it by this first line in {path}:\n{starter.MODELINE}")


def _write(path: Path, content: str) -> None:
    try:
        path.write_text(content, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    print(f"wrote {path}")
