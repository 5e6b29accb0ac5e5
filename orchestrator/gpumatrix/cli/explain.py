"""``gpumatrix explain``."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpumatrix.cli import run_options
from gpumatrix.cli.options import MatrixFile
from gpumatrix.errors import UsageError
from gpumatrix.text import choices_hint, printable

if TYPE_CHECKING:
    from gpumatrix.matrix import Matrix
    from gpumatrix.model import Facts

_GIVEN_FACTS = ("torch", "triton", "cuda", "rocm", "driver", "python")


def explain(
    test: Annotated[str, typer.Argument(metavar="TEST", help="A pytest node id.")],
    hardware: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The hardware to answer for. Default: this machine's."),
    ] = None,
    matrix: MatrixFile = None,
    param: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A parameter of the test. Default: learn them by collecting its file.",
        ),
    ] = None,
    fact: Annotated[
        list[str] | None,
        typer.Option(
            metavar="torch=2.6",
            help="Suppose this version of Python or a package. Default: the installed one.",
        ),
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="The variants to answer for. Default: all that the matrix declares."
        ),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The test's suite. Default: the first that holds the test."
        ),
    ] = None,
    marker: Annotated[
        list[str] | None,
        typer.Option(
            metavar="A,B", help="The test's markers. Default: learn them by collecting its file."
        ),
    ] = None,
) -> None:
    """Say which rule applies to a test on some hardware, and why the others do not."""
    from gpumatrix.devices.discovery import discover
    from gpumatrix.matrix import load_matrix
    from gpumatrix.matrix.explain import explain as lines
    from gpumatrix.model import DEFAULT_VARIANT, Target
    from gpumatrix.plugin.local_hardware import choose_hardware
    from gpumatrix.workflows import survey

    loaded = load_matrix(matrix)
    local = choose_hardware(loaded, discover(), hardware)
    versions, test = _versions(fact, loaded), test.removeprefix("./")
    names = run_options.names(variant) or tuple(loaded.variants) or (DEFAULT_VARIANT,)
    variants = [loaded.variant(name, "--variant") for name in names]
    suite = _suite(loaded, suite, test)
    about = [rule for rule in loaded.rules if rule.names(test)]
    wants_params = not param and any(rule.params for rule in about)
    wants_markers = not marker and any(r.when.markers or r.unless.markers for r in about)
    for number, one in enumerate(variants):
        target = Target(suite, one.name, local.hardware.name)
        params: Mapping[str, str] | None = _pairs("--param", param) or None
        markers = frozenset(run_options.names(marker)) if marker else None
        if (wants_params or wants_markers) and (found := survey.find(loaded, local, target, test)):
            params, markers = params or found.params, markers or found.markers
        facts = _supposing(survey.facts_here(loaded, local, target), versions)
        facts = dataclasses.replace(facts, markers=markers)
        text = "\n".join(lines(loaded.rules, test, params, facts, date.today()))
        print("\n" * bool(number) + printable(text))


def _suite(matrix: Matrix, asked: str | None, test: str) -> str:
    from gpumatrix.matrix.membership import Membership
    from gpumatrix.matrix.model import DEFAULT_SUITE

    if asked and asked not in (*matrix.suites, DEFAULT_SUITE):
        raise UsageError(f"--suite: unknown suite {asked!r}", choices_hint(asked, matrix.suites))
    return asked or Membership(matrix, Path.cwd()).suite_of(test)


def _supposing(facts: Facts, versions: Mapping[str, str]) -> Facts:
    own: dict[str, Any] = {name: versions[name] for name in _GIVEN_FACTS if name in versions}
    packages = tuple((name, versions.get(name, found)) for name, found in facts.packages)
    return dataclasses.replace(facts, **own, packages=packages)


def _pairs(option: str, texts: Sequence[str] | None, names: Collection[str] = ()) -> dict[str, str]:
    pairs = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        name = re.sub("[-_.]+", "-", name).lower() if names else name  # as pip compares names
        if not (name and equals) or (names and name not in names):
            hint = f"NAME is one of {', '.join(names)}" if names else None
            raise UsageError(f"{option} {text!r}: expected NAME=VALUE", hint)
        pairs[name] = value
    return pairs


def _versions(texts: Sequence[str] | None, matrix: Matrix) -> dict[str, str]:
    versions = _pairs("--fact", texts, dict.fromkeys([*_GIVEN_FACTS, *dict(matrix.asked_packages)]))
    for name, version in versions.items():
        if not re.match(r"\d", version):
            raise UsageError(f"--fact {name}: {version!r} is not a version", "write it like 2.6.1")
    return versions
