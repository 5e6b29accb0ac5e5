"""Which tests a change is likeliest to break, by the names of files and by their imports."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Collection, Iterable
from enum import IntEnum
from pathlib import Path, PurePath

from gpumatrix.text import file_of

_WORD = re.compile(r"[A-Za-z0-9]+")
_EMPTY_WORDS = {"test", "tests", "bench", "py", "init", "src", "main", "utils", "conftest"}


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


def _words(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower())) - _EMPTY_WORDS
