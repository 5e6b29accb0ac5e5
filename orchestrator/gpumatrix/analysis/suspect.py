"""One test that has failed on the head, from its first attempts to an answer."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set
from enum import Enum, auto
from typing import NamedTuple

from gpumatrix.analysis.failure_rates import (
    Tally,
    evidence_of_rise,
    rules_out_race,
    rules_out_rise,
)
from gpumatrix.analysis.same_failure import all_fail_like
from gpumatrix.model import BAD_OUTCOMES, Attempt, Outcome
from gpumatrix.model.failure import FailureSignature

_PASSES = (Outcome.PASSED, Outcome.XPASSED)
_LEAVES_THE_PROCESS = (Outcome.FAILED, Outcome.ERROR)
_FAILURES_A_PROCESS = 6  # more of them tell little more
_MOST_REPEATS = 64
_SECONDS_A_PROCESS = 1.0  # for one test: about what a further process would cost
_MOST_KEPT = 40  # of a side's failures, to compare the other's with
_ABSENCES = 2


class Answer(Enum):
    OPEN = auto()
    NEW = auto()  # the head fails more often, or in another way
    OLD = auto()  # the base fails in the same way, and about as often
    GONE = auto()  # it has not failed again


class Way(NamedTuple):
    """How one attempt went wrong."""

    outcome: Outcome
    signature: FailureSignature

    @property
    def place(self) -> Hashable:
        return self.outcome, self.signature.kind, self.signature.type, self.signature.place


class _Process(NamedTuple):
    """A test's runs in one process. Ways of failing go by their numbers."""

    runs: int
    failures: Counter[int]
    first: int | None  # how the first run failed

    def tally(self, ways: Set[int]) -> Tally:
        return Tally(sum(n for way, n in self.failures.items() if way in ways), self.runs)


@dataclasses.dataclass
class _Side:
    earlier: list[_Process] = dataclasses.field(default_factory=list)  # before the reruns
    reruns: list[_Process] = dataclasses.field(default_factory=list)
    #: By the number of their way. A second copy shows that its words and numbers are steady.
    failures: dict[int, list[Attempt]] = dataclasses.field(default_factory=dict)
    seconds: float = 0.0
    timed: int = 0

    def tally(self, ways: Set[int]) -> Tally:
        return Tally.total(process.tally(ways) for process in (*self.earlier, *self.reruns))

    def always_at_first(self, ways: Set[int]) -> bool:
        return all(process.first in ways for process in (*self.earlier, *self.reruns))

    @property
    def duration(self) -> float:
        return self.seconds / max(1, self.timed)


def counted(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Those that passed or failed. One that a plugin has retried until it passed has failed."""
    return [
        dataclasses.replace(one, outcome=Outcome.FAILED) if one.outcome is Outcome.FLAKY else one
        for one in attempts
        if not one.discounted
        and (one.outcome in _PASSES or one.outcome in BAD_OUTCOMES or one.outcome is Outcome.FLAKY)
    ]


class Suspect:
    """Ask for ``repeats``, run the test so often in a new process of each side, and ``add`` that.

    ``head`` and ``base`` are the attempts so far. They are no evidence for a block, since the test
    was picked for failing in them. ``risk`` is the chance of ``NEW`` if both sides are alike.
    """

    def __init__(
        self, head: Iterable[Attempt], base: Iterable[Attempt], risk: float, repeatable: bool = True
    ) -> None:
        self.risk, self._repeatable = risk, repeatable
        self.answer = Answer.OPEN
        self._head, self._base = _Side(), _Side()
        self._pairs: list[tuple[_Process, _Process]] = []
        self._numbers: dict[Way, int] = {}
        self._places: list[Hashable] = []  # of each way
        self._absences = 0
        #: The head's ways of failing that the base has shown too, and those that it has not.
        self._shown: set[int] = set()
        self._unshown: set[int] = set()
        self._at_shown: set[int] = set()  # any side's ways at the places of the shown ones
        self._is_sorted = False
        for side, attempts in ((self._head, head), (self._base, base)):
            side.earlier += [self._take(side, [attempt], set()) for attempt in counted(attempts)]
        self._watched = {self._places[way] for way in self._head.failures}
        self._sort()

    @property
    def head(self) -> Tally:
        return self._head.tally(self._shown | self._unshown)

    @property
    def base(self) -> Tally:
        """Only its failures that are like the head's count."""
        return self._base.tally(self._at_shown)

    @property
    def is_shown(self) -> bool:
        """Whether the base has failed in each way in which the head has."""
        return not self._unshown

    @property
    def steady_answer(self) -> Answer:
        """What the runs say at face value, if no side has both passed and failed."""
        head, base = self.head, self.base
        if head.always and base.runs and not base.failures:
            return Answer.NEW
        return Answer.OLD if head.always and base.always and self.is_shown else Answer.OPEN

    @property
    def wants_more(self) -> bool:
        return self.answer is Answer.OPEN and self._absences < _ABSENCES

    @property
    def wants_base(self) -> bool:
        """While the head does not fail again, there is nothing to compare."""
        recurs = any(process.failures for process in self._head.reruns)
        return recurs or bool(self._shown) or not self._pairs

    @property
    def repeats(self) -> int:
        if not self._repeatable or self.steady_answer is Answer.NEW:
            return 1
        deadly = any(
            attempt.outcome not in _LEAVES_THE_PROCESS
            for attempt, *_ in self._head.failures.values()
        )
        rate = max((side.failures + 0.5) / (side.runs + 1) for side in (self.head, self.base))
        useful = (1 if deadly else _FAILURES_A_PROCESS) / rate
        cheap = _SECONDS_A_PROCESS / max(self._head.duration, self._base.duration, 1e-6)
        return max(1, int(min(useful, cheap, _MOST_REPEATS)))

    @property
    def seconds(self) -> float:
        """What the next round is likely to take."""
        return self.repeats * (self._head.duration + self._base.duration * self.wants_base)

    def add(self, head: Iterable[Attempt], base: Iterable[Attempt] | None) -> None:
        """The attempts in one process of each side, in their order. The base's may be left out."""
        ours, theirs = counted(head), counted(base or ())
        whole = bool(ours) and (base is None or bool(theirs))
        self._absences = 0 if whole else self._absences + 1
        if _spoils_itself(theirs):
            self._repeatable = False
            ours, theirs = ours[:1], theirs[:1]
        for side, attempts in ((self._head, ours), (self._base, theirs)):
            if attempts:
                side.reruns.append(self._take(side, attempts, self._watched))
        if ours and theirs:
            self._pairs.append((self._head.reruns[-1], self._base.reruns[-1]))
        if ours and (first := self._head.reruns[-1].first) is not None:
            self._watched.add(self._places[first])
        self._sort()
        self.answer = self._decide()

    def _take(self, side: _Side, attempts: Sequence[Attempt], watched: Set[Hashable]) -> _Process:
        """A repeat that fails at another place may fail for being a repeat: it ends the count."""
        failures: Counter[int] = Counter()
        runs, first = 0, None
        side.seconds += sum(attempt.duration for attempt in attempts)
        side.timed += len(attempts)
        for attempt in attempts:
            if signature := attempt.failure:
                way = self._number(Way(attempt.outcome, signature))
                if runs and self._places[way] not in watched:
                    break
                first = first if runs else way
                failures[way] += 1
                if len(copies := side.failures.setdefault(way, [])) < 2:
                    copies.append(attempt)
                    self._is_sorted = False
            runs += 1
        return _Process(runs, failures, first)

    def _number(self, way: Way) -> int:
        number = self._numbers.setdefault(way, len(self._places))
        if number == len(self._places):
            self._places.append(way.place)
        return number

    def _sort(self) -> None:
        """Tell the head's failures that the base has shown from those that it has not."""
        if self._is_sorted:
            return
        self._is_sorted = True
        by_place: dict[Hashable, list[int]] = defaultdict(list)
        for way in self._head.failures:
            by_place[self._places[way]].append(way)
        self._unshown = {
            way for place, ways in by_place.items() for way in self._unlike(place, ways)
        }
        self._shown = self._head.failures.keys() - self._unshown
        places = {self._places[way] for way in self._shown}
        self._at_shown = {way for way, place in enumerate(self._places) if place in places}

    def _unlike(self, place: Hashable, ways: Sequence[int]) -> Sequence[int]:
        theirs = [one for way, one in self._base.failures.items() if self._places[way] == place]
        known = [attempt for copies in theirs[:_MOST_KEPT] for attempt in copies]
        ours = self._head.failures
        if all_fail_like((a for way in ways[:_MOST_KEPT] for a in ours[way]), known):
            return []
        strange = [way for way in ways if way not in self._base.failures]
        return [way for way in strange if not all_fail_like(ours[way], known)] or strange

    def _decide(self) -> Answer:
        compared = [(self._unshown, set[int]()), (self._shown, self._at_shown)]
        for ours, theirs in compared:
            pairs = ((head.tally(ours), base.tally(theirs)) for head, base in self._pairs)
            if ours and evidence_of_rise(pairs) * self.risk >= 1:
                return Answer.NEW
        if self._shown and not self._is_old():
            return Answer.OPEN
        if not self._unshown:
            return Answer.OLD
        again = Tally.total(process.tally(self._unshown) for process in self._head.reruns)
        gone = not again.failures and rules_out_race(again.runs, len(self._head.reruns))
        return Answer.GONE if gone else Answer.OPEN

    def _is_old(self) -> bool:
        head, base = self._head, self._base
        # Repeats would dilute a failure that only the first run in a process can have.
        if head.always_at_first(self._shown) and not base.always_at_first(self._at_shown):
            return False
        return rules_out_rise(head.tally(self._shown), base.tally(self._at_shown))


def _spoils_itself(attempts: Sequence[Attempt]) -> bool:
    """It passed, and then failed each time: its repeats say nothing about a first run."""
    failed = [attempt.outcome in BAD_OUTCOMES for attempt in attempts]
    return len(failed) > 1 and not failed[0] and all(failed[1:])
