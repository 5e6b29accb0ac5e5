"""Finds the rules that name a test, without trying every rule."""

from __future__ import annotations

from collections.abc import Iterable

from gpumatrix.matrix.patterns import PatternIndex
from gpumatrix.matrix.rule import Rule


class RuleIndex:
    """Knows the rules by their ``tests`` alone: exceptions and conditions are for the caller."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self.rules = list(rules)
        self._by_pattern: dict[str, list[int]] = {}
        for position, rule in enumerate(self.rules):
            for pattern in rule.tests:
                self._by_pattern.setdefault(pattern, []).append(position)
        self._patterns = PatternIndex(self._by_pattern)

    def naming(self, test: str) -> list[int]:
        """The positions in ``rules`` of those that name the test, in order."""
        patterns = self._patterns.matching(test)
        return sorted({position for one in patterns for position in self._by_pattern[one]})
