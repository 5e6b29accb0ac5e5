"""The order in which waiting tests run, and how many a worker gets at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpumatrix.scheduler.state import ScheduledTest

#: Tests that stay together: one, or the members of a group.
Unit = Sequence["ScheduledTest"]

_BATCH_SECONDS = 1.0
_BATCH_TESTS = 500
# A test counts as long from this share of a worker's load: left for last, it would show.
_LONG_SHARE = 0.02
_LONG_SECONDS = 0.1


class Backlog:
    """Long and urgent tests come first. The rest go by file, and a worker keeps to its file."""

    def __init__(self) -> None:
        self._first: deque[Unit] = deque()
        self._files: dict[str, deque[Unit]] = {}
        self._turns: deque[str] = deque()
        self._begun: set[str] = set()
        self._units = 0
        self._known_seconds = 0.0
        self._unknown = 0
        # The mean so far stands in for tests without a history; it starts high, for small batches.
        self._seen_seconds, self._seen = _BATCH_SECONDS, 1

    def __len__(self) -> int:
        return self._units

    @property
    def seconds(self) -> float:
        return max(0.0, self._known_seconds) + self._unknown * self._guess

    def fill(
        self, cases: Iterable[ScheduledTest], workers: int, rank: Callable[[str], Any] | None = None
    ) -> None:
        units = _units(cases)
        for unit in units:
            self._count(unit, 1)
        # With one worker the order gains nothing, and pytest's own is the safest.
        least = max(_LONG_SECONDS, _LONG_SHARE * self.seconds / workers)
        first, others = list[Unit](), list[Unit]()
        for unit in units:
            is_long = workers > 1 and sum(case.estimate or 0 for case in unit) >= least
            (first if is_long else others).append(unit)
        first.sort(key=self._estimate, reverse=True)
        if rank is not None:
            ranked = sorted(first + others, key=lambda unit: min(rank(c.planned.id) for c in unit))
            self._first.extend(ranked)
            return
        self._first.extend(first)
        for unit in others:
            self._files.setdefault(unit[0].file, deque()).append(unit)
        sizes = {file: sum(map(self._estimate, rest)) for file, rest in self._files.items()}
        self._turns = deque(sorted(sizes, key=lambda f: -sizes[f]) if workers > 1 else sizes)

    def put_back(self, cases: Iterable[ScheduledTest]) -> None:
        for unit in reversed(_units(cases)):
            self._count(unit, 1)
            self._first.appendleft(unit)

    def observe(self, seconds: float) -> None:
        self._seen_seconds += seconds
        self._seen += 1

    def reason(self, file: str | None) -> str:
        """Why ``take`` would choose the batch that it does."""
        if self._first:
            return "at the head of the queue: long, urgent or given back"
        return (
            "more of the file that it last ran" if self._files.get(file or "") else "the next file"
        )

    def take(
        self, file: str | None, workers: int, slow: Iterable[str | None] = ()
    ) -> list[ScheduledTest]:
        """The next batch for a worker that last ran ``file``. Batches shrink toward the end.

        ``slow`` are the files of the batches that are running, the oldest first.
        """
        queue = self._first or self._file_queue(file, slow)
        budget = min(_BATCH_SECONDS, self.seconds / (4 * workers))
        batch: list[ScheduledTest] = []
        while queue and len(batch) < _BATCH_TESTS:
            budget -= self._estimate(queue[0])
            is_group = queue[0][0].planned.group is not None
            if batch and (budget < 0 or is_group):
                break
            self._count(queue[0], -1)
            batch += queue.popleft()
            if is_group:
                break
        return batch

    def drain(self) -> list[ScheduledTest]:
        cases = [case for q in (self._first, *self._files.values()) for unit in q for case in unit]
        self._first.clear()
        self._files.clear()
        self._turns.clear()
        self._units = self._unknown = 0
        self._known_seconds = 0.0
        return cases

    def _file_queue(self, file: str | None, slow: Iterable[str | None]) -> deque[Unit]:
        if own := self._files.get(file or ""):
            return own
        while self._turns:
            file = self._turns.popleft()
            if self._files[file]:
                self._turns.append(file)
                if file in self._begun:
                    return self._to_join(slow) or self._files[file]
                self._begun.add(file)
                return self._files[file]
        return deque()

    def _to_join(self, slow: Iterable[str | None]) -> deque[Unit] | None:
        """Without a history, the best sign of long tests is a long one in the same file."""
        rests = filter(None, (self._files.get(file or "") for file in slow))
        return next((rest for rest in rests if rest[0][0].estimate is None), None)

    @property
    def _guess(self) -> float:
        return self._seen_seconds / self._seen

    def _estimate(self, unit: Unit) -> float:
        seconds = 0.0
        for case in unit:  # most units are one test, for which a generator costs three times this
            seconds += self._guess if case.estimate is None else case.estimate
        return seconds

    def _count(self, unit: Unit, sign: int) -> None:
        self._units += sign
        for case in unit:
            if case.estimate is None:
                self._unknown += sign
            else:
                self._known_seconds += sign * case.estimate


def _units(cases: Iterable[ScheduledTest]) -> list[Unit]:
    units: list[Unit] = []
    groups: dict[str, list[ScheduledTest]] = {}
    for case in cases:
        group = case.planned.group
        if group is None:
            units.append((case,))
        elif group in groups:
            groups[group].append(case)
        else:
            groups[group] = [case]
            units.append(groups[group])
    return units
