"""Patterns over node ids, in which ``*`` is the only wildcard. Matching never backtracks."""

from __future__ import annotations

from collections.abc import Sequence

from gpumatrix.text import file_of


def matches(pattern: str, text: str) -> bool:
    return _fits(pattern.split("*"), text) if "*" in pattern else pattern == text


def _fits(parts: Sequence[str], text: str) -> bool:
    head, tail = parts[0], parts[-1]
    position, end = len(head), len(text) - len(tail)
    if position > end or not text.startswith(head) or not text.endswith(tail):
        return False
    for part in parts[1:-1]:
        position = text.find(part, position, end)
        if position < 0:
            return False
        position += len(part)
    return True


class Patterns:
    """Several patterns; a text is ``in`` them if any matches."""

    __slots__ = ("_by_file", "_literal", "_wild")

    def __init__(self, texts: Sequence[str] = ()) -> None:
        self._literal = frozenset(text for text in texts if "*" not in text)
        self._wild = tuple(text.split("*") for text in texts if "*" in text)
        # A generated rule can have thousands, of which few are about any one file.
        self._by_file: dict[str | None, list[list[str]]] = {}
        for parts in self._wild:
            file, separator, _ = parts[0].partition("::")
            self._by_file.setdefault(file if separator else None, []).append(parts)

    def __contains__(self, text: str) -> bool:
        if text in self._literal:
            return True
        for file in (file_of(text), None):
            for parts in self._by_file.get(file, ()):
                if _fits(parts, text):
                    return True
        return False

    def match_all_under(self, prefix: str) -> bool:
        """Whether one pattern matches every text that starts with ``prefix``."""
        return any(not parts[-1] and _fits(parts, prefix) for parts in self._wild)

    def match_some_under(self, prefix: str) -> bool:
        """Whether any text that starts with ``prefix`` can match."""
        return any(text.startswith(prefix) for text in self._literal) or any(
            parts[0].startswith(prefix) or prefix.startswith(parts[0]) for parts in self._wild
        )
