"""Which suites a change can affect, and which tests it is likeliest to break."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from pathlib import Path, PurePath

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
_WORD = re.compile(r"[A-Za-z0-9]+")
_EMPTY_WORDS = {"test", "tests", "bench", "py", "init", "src", "main", "utils", "conftest"}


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


class Likelihood(IntEnum):
    """Why a test runs early; the lowest goes first."""

    FAILED_LATELY = 0
    FILE_CHANGED = 1
    NAMED_AFTER_A_CHANGE = 2
    IMPORTS_A_CHANGE = 3
    BESIDE_A_CHANGE = 4
    UNRELATED = 5


class Ranking:
    """``changed`` holds paths relative to ``root``, as the first part of a test's id is."""

    def __init__(self, root: Path, changed: Iterable[str], failed: Collection[str]) -> None:
        self._root = root
        self._failed = failed
        paths = [PurePath(path) for path in changed]
        self._changed = set(paths)
        self._folders = {path.parent for path in paths}
        self._names = {words for path in paths if (words := _words(path.stem))}
        self._packages = {words for path in paths if (words := _words(path.parent.name))}
        self._by_file: dict[str, Likelihood] = {}

    def __call__(self, test: str) -> Likelihood:
        file = file_of(test)
        if test in self._failed or file in self._failed:
            return Likelihood.FAILED_LATELY
        return self.nearness(test)

    def nearness(self, test: str) -> Likelihood:
        """By the change alone, whatever has failed lately."""
        file = file_of(test)
        if file not in self._by_file:
            self._by_file[file] = self._of_file(PurePath(file))
        return self._by_file[file]

    def _of_file(self, file: PurePath) -> Likelihood:
        if file in self._changed:
            return Likelihood.FILE_CHANGED
        own = _words(file.stem)
        if any(name <= own for name in self._names):
            return Likelihood.NAMED_AFTER_A_CHANGE
        imported = self._imported_words(file)
        if any(name <= imported for name in self._names):
            return Likelihood.IMPORTS_A_CHANGE
        nearby = imported | _words(str(file))
        if file.parent in self._folders or any(package <= nearby for package in self._packages):
            return Likelihood.BESIDE_A_CHANGE
        return Likelihood.UNRELATED

    def _imported_words(self, file: PurePath) -> frozenset[str]:
        try:
            with warnings.catch_warnings(action="ignore"):  # pytest reports those of the file
                tree = ast.parse((self._root / file).read_bytes())
        except (OSError, ValueError, SyntaxError, RecursionError, MemoryError):
            return frozenset()  # this decides only the order in which tests run
        names = []
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                names.append(node.module or "")
            elif isinstance(node, ast.alias):
                names.append(node.name)
        return _words(" ".join(names))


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


def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower())) - _EMPTY_WORDS
