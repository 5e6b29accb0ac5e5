"""``gpumatrix check``, ``explain`` and ``init``."""

from __future__ import annotations

import dataclasses
import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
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

_GIVEN_FACTS = ("torch", "triton", "cuda", "rocm", "driver")


def check(
    matrix: MatrixFile = None,
    collect: Annotated[
        bool, typer.Option(help="Collect the tests on the pool, to find rules that match none.")
    ] = True,
    address: run_options.Address = None,
    simulate: run_options.Simulate = None,
) -> None:
    """Validate the matrix and lint its rules. Exits 1 for a lint, 2 for a file that is invalid."""
    from gpumatrix.matrix import DEFAULT_FILE, load_matrix
    from gpumatrix.matrix.lint import lint, missing_paths

    loaded = load_matrix(matrix)
    if loaded.path is None:
        raise UsageError(f"there is no {DEFAULT_FILE} here", "`gpumatrix init` writes a first one")
    root, collected, complete = Path.cwd(), None, True
    # A run refuses suites whose paths are missing, and that lint comes first.
    if collect and loaded.rules and not any(missing_paths(loaded, root)):
        collected, complete = _collect(loaded, address, simulate)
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


def _collect(matrix: Matrix, address: str | None, simulate: str | None) -> tuple[Collected, bool]:
    from gpumatrix.engine import Request
    from gpumatrix.workflows.survey import survey

    collected, troubles = survey(Request(matrix=matrix.path, address=address, simulate=simulate))
    for trouble in troubles:
        print(printable(f"not collected: {trouble.message}"), file=sys.stderr)
    return collected, not troubles


def explain(
    test: Annotated[str, typer.Argument(metavar="TEST", help="A pytest node id.")],
    hardware: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: this machine's.")
    ] = None,
    matrix: MatrixFile = None,
    param: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A parameter of the test. Default: collect it."),
    ] = None,
    fact: Annotated[
        list[str] | None,
        typer.Option(metavar="torch=2.6", help="A version. Default: this environment's."),
    ] = None,
) -> None:
    """Say which rule applies to a test on some hardware, and why the others do not."""
    from gpumatrix.devices.discovery import discover
    from gpumatrix.matrix import load_matrix
    from gpumatrix.matrix.explain import explain as lines
    from gpumatrix.plugin.local_hardware import choose_hardware

    loaded = load_matrix(matrix)
    local = choose_hardware(loaded, discover(), hardware)
    facts = dataclasses.replace(local.facts(), **_versions(fact))  # type: ignore[arg-type]
    test = test.removeprefix("./")
    params: Mapping[str, str] | None = _pairs("--param", param) or None
    if params is None and any(rule.params and rule.names(test) for rule in loaded.rules):
        from gpumatrix.workflows.survey import params_of_test

        params = params_of_test(loaded, local, test)
    print(printable("\n".join(lines(loaded.rules, test, params, facts, date.today()))))


def _pairs(option: str, texts: Sequence[str] | None, names: Collection[str] = ()) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals) or (names and name not in names):
            hint = f"NAME is one of {', '.join(names)}" if names else None
            raise UsageError(f"{option} {text!r}: expected NAME=VALUE", hint)
        pairs[name] = value
    return pairs


def _versions(texts: Sequence[str] | None) -> dict[str, str]:
    versions = _pairs("--fact", texts, _GIVEN_FACTS)
    for name, version in versions.items():
        if not re.match(r"\d", version):
            raise UsageError(f"--fact {name}: {version!r} is not a version", "write it like 2.6.1")
    return versions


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
