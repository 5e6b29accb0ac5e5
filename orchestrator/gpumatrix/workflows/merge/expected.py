"""The targets that the jobs of one run have to cover together."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from gpumatrix.engine import Session
from gpumatrix.engine.plan import DEFAULT_SUITE
from gpumatrix.matrix import Matrix, Profile
from gpumatrix.model import DEFAULT_VARIANT, Run, Target


class Choice(NamedTuple):
    """Names that stand in for a profile's own. An empty list leaves that axis to the profile."""

    suites: Collection[str] = ()
    variants: Collection[str] = ()
    hardware: Collection[str] = ()

    def admits(self, target: Target) -> bool:
        return all(name in names for name, names in zip(target, self, strict=True) if names)


def expected_targets(
    matrix: Matrix, profile: str | None, seen: Collection[str], choice: Choice
) -> list[Target]:
    """Those of one run on one pool. Unless its hardware is named, that is what was ``seen``."""
    named = matrix.profiles[profile] if profile else Profile("")
    return [
        Target(suite, variant, hardware)
        for suite in choice.suites or named.suites or matrix.suites or [DEFAULT_SUITE]
        for variant in choice.variants or named.variants or matrix.variants or [DEFAULT_VARIANT]
        for hardware in choice.hardware or named.hardware or seen
        if suite not in matrix.suites or hardware in (matrix.suites[suite].hardware or [hardware])
    ]


def names_hardware(matrix: Matrix, profile: str | None) -> bool:
    """Whether the matrix says on which kinds of hardware a run has to be."""
    return profile in matrix.profiles and bool(matrix.profiles[profile or ""].hardware)


def alpha_share(session: Session, run: Run) -> float:
    """The part of a gate's ``alpha`` that this job may spend: its part of the gate's targets."""
    request = session.request
    if not (request.bundle or request.shard):
        return 1.0
    own = session.store.plan(run.id)
    shares = sum(1 / session.sharding.shard_of(target).total for target in own)
    return shares / len({*expected_by(session, run), *own}) if own else 1.0


def expected_by(session: Session, run: Run) -> list[Target]:
    """The whole run's targets, as far as one of its jobs can know them."""
    choice = Choice(suites=list(session.suites) if session.request.paths else ())
    return expected_targets(session.matrix, run.profile, run.hardware, choice)


def matrix_digest(root: Path, matrix: Matrix) -> str:
    """Empty without a file."""
    return hashlib.sha256((root / matrix.path).read_bytes()).hexdigest() if matrix.path else ""
