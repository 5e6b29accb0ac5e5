"""Plans the runs of one test under ``configs``. There is no I/O here, and no Triton.

A *question* is one choice that an autotuner makes in the test, and its *options* are the configs
that it could take. Every run tries a new option for all questions at once, so a test needs as many
runs as its widest question has options. After a failure, halving finds the choice to blame.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Question(NamedTuple):
    kernel: str
    key: str
    options: tuple[str, ...]


class Choice(NamedTuple):
    question: Question
    option: int

    def __str__(self) -> str:
        return f"{self.question.kernel} with {self.question.options[self.option]}"


class Sweep:
    """Call ``choose`` during a run and ``goes_on`` after it, until that says no."""

    def __init__(self) -> None:
        self._tried: dict[Question, set[int]] = {}
        self._now: dict[Question, int] = {}
        self._good: dict[Question, int] | None = None
        self._bad: dict[Question, int] | None = None
        self._fixed: dict[Question, int] | None = None  # for a run that narrows the blame
        self._suspects: list[Choice] = []
        self._known: set[Question] = set()  # before this run
        self.runs = 0

    @property
    def choices(self) -> list[Choice]:
        """Those of the run that is going on."""
        return [Choice(*pair) for pair in self._now.items()]

    @property
    def blamed(self) -> Sequence[Choice]:
        """After a failure: the choice without which the test passes. Empty if it never did."""
        return self._suspects

    @property
    def configs(self) -> int:
        """How many have run."""
        return len({(q.kernel, q.options[n]) for q, tried in self._tried.items() for n in tried})

    def kernels(self) -> tuple[frozenset[str], frozenset[str]]:
        """Those of which every config has run, and the others."""
        ran = {(q.kernel, q.options[n]) for q, tried in self._tried.items() for n in tried}
        lacking = {q.kernel for q in self._tried for o in q.options if (q.kernel, o) not in ran}
        return frozenset({q.kernel for q in self._tried} - lacking), frozenset(lacking)

    def choose(self, question: Question) -> int:
        if question not in self._now:
            tried, size = self._tried.setdefault(question, set()), len(question.options)
            # Starting at the run's number covers a kernel even if its key differs in every run.
            untried = (
                n % size for n in range(self.runs, self.runs + size) if n % size not in tried
            )
            fresh = next(untried, 0)
            self._now[question] = fresh if self._fixed is None else self._fixed.get(question, 0)
            tried.add(self._now[question])
        return self._now[question]

    def goes_on(self, passed: bool) -> bool:
        """Whether the test must run again."""
        now, self._now = self._now, {}
        self.runs += 1
        if self._fixed is not None:
            half = len(self._suspects) // 2
            self._suspects = self._suspects[half:] if passed else self._suspects[:half]
            self._good = self._fixed if passed else self._good
            return self._narrow()
        if passed:
            self._good = now
        elif self._bad is None:
            self._bad = now
        if self._good is not None and self._bad is not None:
            differing = (pair for pair in self._bad.items() if self._good.get(pair[0]) != pair[1])
            self._suspects = [Choice(*pair) for pair in differing]
            return self._narrow()
        recurring, self._known = now.keys() & self._known, set(self._tried)
        unfinished = any(len(self._tried[q]) < len(q.options) for q in recurring)
        return unfinished or any(self.runs < len(question.options) for question in now)

    def _narrow(self) -> bool:
        self._fixed = {**(self._good or {}), **dict(self._suspects[: len(self._suspects) // 2])}
        return len(self._suspects) > 1
