"""Tests that rely on the ones before them, and so never run without those."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpumatrix.model import Outcome
from gpumatrix.model.messages import Planned


class Sequences:
    """The ordered groups of one target, with all their tests: also those that need no result."""

    def __init__(self, tests: Iterable[Planned] = ()) -> None:
        self._members: dict[str | None, list[Planned]] = defaultdict(list)
        self._position: dict[str, int] = {}
        for test in tests:
            self._position[test.id] = len(self._members[test.group])
            self._members[test.group].append(test)
        self._fatal: set[str] = set()

    def note(self, test: Planned, outcome: Outcome) -> None:
        """A test that has ended its process is left out from then on: it would end the next."""
        if outcome in (Outcome.CRASHED, Outcome.TIMEOUT, Outcome.FAULTED):
            self._fatal.add(test.id)

    def filled(self, tests: Sequence[Planned], ran: Iterable[Planned]) -> list[Planned]:
        """``tests``, each after the earlier ones of its group that a process has not ``ran``."""
        seen = {test.id for test in ran} | self._fatal
        reached: dict[str | None, int] = defaultdict(int)
        filled: list[Planned] = []
        for test in tests:
            if (position := self._position.get(test.id)) is not None:
                earlier = self._members[test.group][reached[test.group] : position]
                filled += (other for other in earlier if other.id not in seen)
                reached[test.group] = max(reached[test.group], position + 1)
            filled.append(test)
        return filled
