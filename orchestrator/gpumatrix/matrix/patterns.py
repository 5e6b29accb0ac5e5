"""Patterns over node ids, in which ``*`` is the only wildcard. Matching never backtracks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

_FEW = 8  # patterns that are quicker to try than to look up


def matches(pattern: str, text: str) -> bool:
    return _fits(pattern.split("*"), text) if "*" in pattern else pattern == text


def matches_pieces(pieces: Sequence[str], text: str) -> bool:
    """Whether the text is these pieces, with anything between them."""
    return _fits(pieces, text) if len(pieces) > 1 else pieces[0] == text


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


class PatternIndex:
    """Finds the patterns that match a text, in a time that hardly depends on how many there are.

    A text that matches a pattern contains each of the pieces between its stars. So a pattern is
    filed under the piece that the fewest others have, and is tried only on texts with that piece.
    """

    __slots__ = ("_by_piece", "_lengths", "_literal")

    def __init__(self, patterns: Iterable[str]) -> None:
        distinct = dict.fromkeys(patterns)
        self._literal = frozenset(pattern for pattern in distinct if "*" not in pattern)
        wild = {pattern: pattern.split("*") for pattern in distinct if "*" in pattern}
        uses = Counter(piece for pieces in wild.values() for piece in set(pieces))
        self._by_piece: dict[str, list[tuple[str, list[str]]]] = {}
        self._lengths: dict[str, set[int]] = {}  # of the filed pieces, by their first characters
        for pattern, pieces in wild.items():
            piece = min(filter(None, pieces), key=lambda p: (uses[p], -len(p)), default="")
            self._by_piece.setdefault(piece, []).append((pattern, pieces))
            if piece:
                self._lengths.setdefault(piece[:2], set()).add(len(piece))

    def matching(self, text: str) -> Iterator[str]:
        """Each pattern that matches, once, in no particular order."""
        if text in self._literal:
            yield text
        present = {""}
        for start, lengths in self._lengths.items():
            at = -1
            while (at := text.find(start, at + 1)) >= 0:
                for length in lengths:
                    present.add(text[at : at + length])
        for piece in present:
            for pattern, pieces in self._by_piece.get(piece, ()):
                if _fits(pieces, text):
                    yield pattern


class Patterns:
    """Several patterns; a text is ``in`` them if any matches."""

    __slots__ = ("_index", "_literal", "_wild")

    def __init__(self, texts: Sequence[str] = ()) -> None:
        self._literal = frozenset(text for text in texts if "*" not in text)
        self._wild = tuple(text.split("*") for text in texts if "*" in text)
        # A generated rule can have thousands.
        self._index = PatternIndex(texts) if len(self._wild) > _FEW else None

    def __contains__(self, text: str) -> bool:
        if self._index:
            return next(self._index.matching(text), None) is not None
        return text in self._literal or any(_fits(parts, text) for parts in self._wild)

    def match_all_under(self, prefix: str) -> bool:
        """Whether one pattern matches every text that starts with ``prefix``."""
        return any(not parts[-1] and _fits(parts, prefix) for parts in self._wild)

    def match_some_under(self, prefix: str) -> bool:
        """Whether any text that starts with ``prefix`` can match."""
        return any(text.startswith(prefix) for text in self._literal) or any(
            parts[0].startswith(prefix) or prefix.startswith(parts[0]) for parts in self._wild
        )
