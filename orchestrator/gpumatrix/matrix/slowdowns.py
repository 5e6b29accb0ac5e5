"""``accepted_slowdowns``: the benchmarks that a change makes slower on purpose, and by how much."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpumatrix.matrix.patterns import matches_pieces
from gpumatrix.matrix.rule import When
from gpumatrix.model import BenchmarkKey, Facts

KEY = "accepted_slowdowns"
_STAR = "\\*"
_WILDCARD = re.compile(r"(?<!\\)\*")


class Bound(NamedTuple):
    """What an entry says of each benchmark that it covers."""

    up_to: float  # 0.1 lets the time grow by a tenth
    reason: str

    @property
    def percent(self) -> str:
        return f"{self.up_to * 100:.2f}".rstrip("0").removesuffix(".") + "%"


@dataclass(frozen=True, slots=True)
class AcceptedSlowdown:
    tests: tuple[str, ...]  # patterns in which a backslash makes a star stand for itself
    bound: Bound
    measurements: tuple[str, ...] = ()  # their names; none: all
    when: When = field(default_factory=When)
    line: int = field(default=0, compare=False)

    def covers(self, key: BenchmarkKey, facts: Facts) -> bool:
        return (
            (not self.measurements or key.name in self.measurements)
            and self.when.holds(facts.on(key.result.target))
            and any(matches_pieces(_pieces(pattern), key.result.test) for pattern in self.tests)
        )

    @property
    def plain_patterns(self) -> tuple[str, ...]:
        """As a rule has them. They match all that ``tests`` does, and with a star in an id more."""
        return tuple("*".join(_pieces(pattern)) for pattern in self.tests)


def pattern_for(test: str) -> str:
    """The pattern that matches this id and no other."""
    return test.replace("*", _STAR)


def _pieces(pattern: str) -> list[str]:
    return [piece.replace(_STAR, "*") for piece in _WILDCARD.split(pattern)]


def bounds_for(
    entries: Iterable[AcceptedSlowdown], key: BenchmarkKey, facts: Facts
) -> tuple[Bound, ...]:
    return tuple(entry.bound for entry in entries if entry.covers(key, facts))


def added_bound(before: Collection[Bound], after: Collection[Bound]) -> Bound | None:
    """How much slower a benchmark may get between two commits with these bounds for it.

    A bound that both have is spent. One that is gone is taken to have been edited, so that a new
    one counts only by as much as it is higher. Of several new ones the highest counts.
    """
    new = max((bound for bound in after if bound not in before), default=None)
    spent = max((bound.up_to for bound in before if bound not in after), default=0.0)
    if new is None or (rise := round((1 + new.up_to) / (1 + spent) - 1, 9)) <= 0:
        return None
    return Bound(rise, new.reason)
