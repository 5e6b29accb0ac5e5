"""Which suites a change can affect, and which tests there is time for."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence

from gpumatrix.engine.nearness import Likelihood
from gpumatrix.matrix import Suite
from gpumatrix.matrix.patterns import matches
from gpumatrix.model import ResultKey
from gpumatrix.text import file_of

_CONFIGURATION = {
    "conftest.py",
    "pytest.ini",
    "pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
}
_MOST_CHOSEN = 2000


def unaffected(
    suites: Iterable[Suite], affected: Mapping[str, Sequence[str]], changed: Collection[str]
) -> list[str]:
    """The suites that have patterns in ``affected`` and that no changed path concerns."""
    return [
        suite.name
        for suite in suites
        if suite.name in affected
        and not any(_concerns(path, suite, affected[suite.name]) for path in changed)
    ]


def _concerns(path: str, suite: Suite, patterns: Sequence[str]) -> bool:
    own = [os.path.normpath(file_of(place)) for place in suite.paths]
    if any(_covers(pattern.replace("**/", "*"), path) for pattern in (*patterns, *own)):
        return True
    if any(pattern.startswith(f"{path}/") for pattern in (*patterns, *own)):
        return True  # git names a changed submodule, not the files in it
    folder, name = os.path.split(path)
    configures = name in _CONFIGURATION
    return configures and (not own or any(_covers(folder, place) for place in own))


def _covers(pattern: str, path: str) -> bool:
    pattern = os.path.normpath(pattern)
    return pattern == "." or matches(pattern, path) or matches(f"{pattern}/*", path)


def affordable(
    tests: Iterable[tuple[Likelihood, float, ResultKey]], seconds: float
) -> list[ResultKey]:
    """The likeliest, and of those the quickest, that together take less than ``seconds``."""
    chosen: list[ResultKey] = []
    for _, duration, key in sorted(tests):
        if duration < seconds and len(chosen) < _MOST_CHOSEN:
            chosen.append(key)
            seconds -= duration
    return chosen
