"""Who answers for a test."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gpumatrix.text import file_of


@dataclass(frozen=True, slots=True)
class Ownership:
    """One owner of one test file, as CODEOWNERS had it at the time of a run."""

    suite: str
    file: str  # as in the ids of its tests
    owner: str  # "@name", "@organization/team" or an e-mail address


class Owners:
    """The owners of a run's tests. False where nothing has an owner."""

    def __init__(self, ownerships: Iterable[Ownership] = ()) -> None:
        self._by_file: dict[tuple[str, str], list[str]] = defaultdict(list)
        for one in ownerships:
            self._by_file[one.suite, one.file].append(one.owner)

    def __bool__(self) -> bool:
        return bool(self._by_file)

    def of(self, suite: str, test: str) -> list[str]:
        return self._by_file.get((suite, file_of(test)), [])
