"""From a request and a matrix to the suites and hardware of a run."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from gpumatrix.analysis.shards import Shard
from gpumatrix.devices.inventory import parse_declared
from gpumatrix.engine.request import Request
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix, Profile, Suite, Variant
from gpumatrix.matrix.hardware import own_name
from gpumatrix.matrix.membership import holds
from gpumatrix.matrix.model import DEFAULT_SUITE as DEFAULT_SUITE
from gpumatrix.model import DEFAULT_VARIANT
from gpumatrix.model.tracks import BRANCH_HINT, is_branch_name
from gpumatrix.text import choices_hint, file_of

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    suites: dict[str, Suite]  # with their paths narrowed, and relative to the root
    variants: dict[str, Variant]
    hardware: tuple[str, ...]  # none: whatever the pool has
    simulate: list[tuple[str, int]]
    partial: bool
    leftover: bool  # the default suite is only what the others leave, and may be empty
    narrowed: bool = False  # by paths or pytest's arguments, which makes it partial


def make_plan(request: Request, matrix: Matrix) -> Plan:
    _check_numbers(request)
    if request.branch and not is_branch_name(request.branch):
        raise UsageError(f"--branch: {request.branch[:80]!r} is not a branch's name", BRANCH_HINT)
    profile = Profile("")
    if request.profile is not None:
        profile = _look_up("--profile", "profile", request.profile, matrix.profiles)
    known = {name: rooted(suite, request.root, matrix) for name, suite in matrix.suites.items()}
    known_or_default = {DEFAULT_SUITE: Suite(DEFAULT_SUITE), **known}
    names = request.suites or profile.suites or known or [DEFAULT_SUITE]
    suites = {name: _look_up("--suite", "suite", name, known_or_default) for name in names}
    whole = set(suites) >= set(profile.suites or known)
    # To commands alone, paths are the names of tests.
    if request.paths and not all(suite.command for suite in suites.values()):
        suites = {name: suite for name, suite in suites.items() if not suite.command}
        named = bool(request.suites or profile.suites or not known)
        suites = _narrow(suites if named or known else {}, request, open_ended=not named)
    for suite in suites.values():
        for path in suite.paths:
            _check_exists(path, suite, request)
    hardware = tuple(dict.fromkeys(name_of(text, matrix) for text in request.hardware))
    whole &= not hardware or set(hardware) >= set(profile.hardware)
    usual = profile.variants or tuple(matrix.variants) or (DEFAULT_VARIANT,)
    variants = {name: matrix.variant(name, "--variant") for name in request.variants or usual}
    whole &= variants.keys() >= set(usual) and Shard.parse(request.shard).total == 1
    narrowed = any(known) or any("::" in p or (request.root / p).is_file() for p in request.paths)
    narrowed = bool(request.pytest_args or (request.paths and narrowed))
    return Plan(
        suites,
        variants,
        hardware or profile.hardware,
        _simulated(request, matrix),
        partial=not whole or narrowed,
        narrowed=narrowed,
        leftover=DEFAULT_SUITE not in known and len(suites) > 1,
    )


def name_of(text: str, matrix: Matrix) -> str:
    return matrix.hardware_name(text) or own_name(text)


def _look_up(flag: str, noun: str, name: str, known: Mapping[str, T]) -> T:
    if name not in known:
        raise UsageError(f"{flag}: unknown {noun} {name!r}", choices_hint(name, known))
    return known[name]


def _check_numbers(request: Request) -> None:
    for name in ("workers_per_device", "timeout", "collect_timeout", "max_queue", "check_budget"):
        if (value := getattr(request, name)) is not None and not value > 0:
            raise UsageError(f"--{name.replace('_', '-')}: {value} is not above 0")
    for name in ("retries", "wait", "hunt_seconds", "max_artifacts"):
        if not (value := getattr(request, name)) >= 0:
            raise UsageError(f"--{name.replace('_', '-')}: {value} is not 0 or more")


def _simulated(request: Request, matrix: Matrix) -> list[tuple[str, int]]:
    if request.simulate is None:
        return []
    if request.address is not None:
        raise UsageError(
            "--simulate starts a pool of its own, and cannot go with --address",
            "to declare devices on a cluster's node, start it with GPUMATRIX_SIMULATE=L4=2",
        )
    declared = parse_declared(request.simulate, "--simulate")
    for text, _ in declared:
        if matrix.hardware_name(text) is None:
            hint = (
                f"{choices_hint(text, matrix.hardware)}, or add it under `hardware` in the matrix"
            )
            raise UsageError(f"--simulate: unknown hardware {text!r}", hint)
    return [(name_of(text, matrix), number) for text, number in declared]


def _relative(path: str, base: Path, root: Path) -> str:
    file, separator, test = path.partition("::")
    full = base / file
    if full.is_absolute() and not full.is_relative_to(root):
        full = full.resolve()  # the root may have been reached through a link
    return os.path.relpath(full, root) + separator + test


def rooted(suite: Suite, root: Path, matrix: Matrix) -> Suite:
    """Paths are from the matrix's folder where they exist there, and else from the root."""
    folder = (root / matrix.path).parent if matrix.path else root

    def from_root(path: str) -> str:
        beside = (folder / file_of(path)).exists()
        return _relative(path, folder if beside else root, root)

    if "--pyargs" in suite.args:
        return suite
    return dataclasses.replace(suite, paths=tuple(map(from_root, suite.paths)))


def _narrow(suites: dict[str, Suite], request: Request, open_ended: bool) -> dict[str, Suite]:
    """A path runs as part of each suite that holds it, with that suite's settings."""
    importable = "--pyargs" in request.pytest_args
    paths = [p if importable else _relative(p, request.root, request.root) for p in request.paths]
    chosen: dict[str, list[str]] = {}
    rest: list[str] = []
    covered: list[str] = []
    for path in dict.fromkeys(paths):
        holders = [s for s in suites.values() if any(holds(own, path) for own in s.paths)]
        holders = holders or [suite for suite in suites.values() if not suite.paths]
        within = [(s, own) for s in suites.values() for own in s.paths if holds(path, own)]
        for suite, part in [*((suite, path) for suite in holders), *within]:
            chosen.setdefault(suite.name, []).append(part)
        if holders:
            continue
        if not open_ended and not within:
            raise UsageError(f"{path} is in none of the suites {', '.join(suites)}")
        rest += [path] * open_ended
        covered += [own for _, own in within if "::" not in own]
    narrowed = {
        name: dataclasses.replace(suites[name], paths=tuple(dict.fromkeys(parts)))
        for name, parts in chosen.items()
    }
    if rest:
        ignored = tuple(f"--ignore={path}" for path in covered)
        name = DEFAULT_SUITE if DEFAULT_SUITE not in suites else "other"
        narrowed[name] = Suite(name, tuple(rest), args=ignored)
    return narrowed


def _check_exists(path: str, suite: Suite, request: Request) -> None:
    file = file_of(path)
    if "--pyargs" in (*suite.args, *request.pytest_args):
        return
    place = "" if request.paths else f"suite {suite.name!r}: "
    if not (request.root / file).exists() and not suite.setup:  # which may make it
        raise UsageError(f"{place}{file}: no such file or folder in {request.root}")
    if request.address is not None and file.startswith(".."):
        hint = "run gpumatrix in a folder that holds the whole project"
        raise UsageError(
            f"{place}{file} is outside {request.root}, which is all that is shipped", hint
        )
