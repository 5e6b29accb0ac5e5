"""Reruns all the tests that have failed on the head, in rounds, until each has its answer."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpumatrix.analysis.suspect import Answer, Suspect, counted
from gpumatrix.model import Attempt, ResultKey

_SAMPLE = 5  # of the tests that fail steadily, and for one cause
_KNOWN_FLAKE_SHARE = 0.2  # of the risk that another test gets

#: The tests to run first, in a process that has collected the whole suite.
Setting = tuple[str, ...]


@dataclass
class Question:
    """Is this failure new? The attempts are those that each side has had so far."""

    key: ResultKey
    head: Sequence[Attempt]
    base: Sequence[Attempt]
    cause: str = ""
    known_flake: bool = False  # to the history, which needs no proof for this
    repeatable: bool = True  # within one process
    #: Where the test is known to need a setting in order to fail.
    setting: Setting | None = None
    #: That of the first failure, to be tried before the failure is said to be gone.
    original: Callable[[], Setting] | None = None
    seconds_of: Callable[[Setting], float] = lambda setting: 0.0


class Batch(NamedTuple):
    """What one process of each side runs on each target: the tests, each so many times."""

    setting: Setting | None  # None: only the tests' own files are collected
    head: dict[ResultKey, int]
    base: dict[ResultKey, int]


Attempts = Mapping[ResultKey, Sequence[Attempt]]


@dataclass
class Case:
    """A question, and how far its answer has got."""

    question: Question
    suspect: Suspect
    setting: Setting | None
    parked: bool = False
    replayed: bool = False
    varies: bool = False  # a test with the same cause has not kept to its first answer
    at_first: Answer = Answer.OPEN  # what its attempts said before the reruns

    @property
    def answer(self) -> Answer:
        """As it stands. Without the time for more, steady runs are taken at face value."""
        if self.needs_replay:
            return Answer.OPEN
        answer = self.suspect.answer
        return self.suspect.steady_answer if answer is Answer.OPEN and not self.varies else answer

    @property
    def needs_replay(self) -> bool:
        alone = self.setting is None and self.question.original is not None
        return self.suspect.answer is Answer.GONE and alone and not self.replayed

    @property
    def next_setting(self) -> Setting | None:
        original = self.question.original
        return original() if original and self.needs_replay else self.setting


class Reruns:
    """A state machine with no I/O and no clock: take the ``batches``, run each, and ``add`` it.

    If no test differs between the sides, the reruns prove one new with a chance of at most
    ``alpha``. Known flakes get less of it, so that the other tests need fewer rounds. With
    ``steady_only``, a test stays open once it has both passed and failed on one side.
    """

    def __init__(
        self, questions: Collection[Question], alpha: float, steady_only: bool = False
    ) -> None:
        self._steady_only = steady_only
        shares = {q.key: _KNOWN_FLAKE_SHARE if q.known_flake else 1.0 for q in questions}
        unit = alpha / (sum(shares.values()) or 1)
        self.cases = {q.key: _case(q, unit * shares[q.key], q.setting) for q in questions}
        self._by_cause: dict[str, list[Case]] = defaultdict(list)
        for case in self.cases.values():
            self._by_cause[case.question.cause].append(case)
        for alike in self._by_cause.values():
            seen: Counter[Answer] = Counter()
            for case in sorted(alike, key=lambda case: case.suspect.seconds):
                case.at_first = case.suspect.steady_answer
                seen[case.at_first] += 1
                case.parked = seen[case.at_first] > _SAMPLE
        self.rounds = 0

    def batches(self, seconds: float) -> list[Batch]:
        """The next round, as far as it fits into ``seconds``. Empty when there is none."""
        waiting = sorted(self._waiting(), key=lambda each: each[0])
        batches: dict[Setting | None, Batch] = {}
        for cost, case in waiting:
            setting, key = case.next_setting, case.question.key
            if setting and setting not in batches:
                cost += case.question.seconds_of(setting) * (1 if case.needs_replay else 2)
            if cost >= seconds:
                continue
            seconds -= cost
            batch = batches.setdefault(setting, Batch(setting, {}, {}))
            batch.head[key] = 1 if case.needs_replay else case.suspect.repeats
            if case.suspect.wants_base and not case.needs_replay:
                batch.base[key] = batch.head[key]
        self.rounds += bool(batches)
        return list(batches.values())

    def add(self, batch: Batch, head: Attempts, base: Attempts) -> None:
        for key in batch.head:
            case, ours = self.cases[key], head.get(key, ())
            if not case.needs_replay:
                case.suspect.add(ours, base.get(key, ()) if key in batch.base else None)
            elif any(attempt.failure for attempt in counted(ours)):
                question = dataclasses.replace(case.question, head=[*case.question.head, *ours])
                case.suspect = _case(question, case.suspect.risk, batch.setting).suspect
                case.setting = batch.setting
            elif counted(ours):
                case.replayed = True
            else:
                case.parked = True  # the process does not get as far as the test

    def _waiting(self) -> Iterator[tuple[float, Case]]:
        """A sample speaks for the others of its cause, while all of it keeps its first answer."""
        for alike in self._by_cause.values():
            unsteady = [case for case in alike if case.suspect.steady_answer is Answer.OPEN]
            revised = {c.at_first for c in alike if c.suspect.steady_answer is not c.at_first}
            for case in alike:
                case.varies = bool(unsteady) or (case.parked and case.at_first in revised)
                if self._steady_only and case.suspect.steady_answer is Answer.OPEN:
                    continue
                if case.needs_replay and not case.parked:
                    yield 0.0, case
                elif case.suspect.wants_more and (case.varies or not case.parked):
                    case.parked = False
                    yield case.suspect.seconds, case


def _case(question: Question, risk: float, setting: Setting | None) -> Case:
    head, base = question.head, question.base
    if setting is not None:  # the other attempts were made without it
        head, base = [attempt for attempt in counted(head) if attempt.failure], []
    return Case(question, Suspect(head, base, risk, question.repeatable), setting)
