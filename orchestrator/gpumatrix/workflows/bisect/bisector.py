"""One stored search, from its first trial to its conclusion: a state machine with no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from gpumatrix.model.bisections import CommitSearch, Mark, Status, Symptom
from gpumatrix.workflows.bisect.search import Search

#: How often a commit and its parents must each give their answer before the commit is named.
#: A timing is a sequence of pairs already.
_ANSWERS = {Symptom.FAILURE: 2, Symptom.SLOWDOWN: 1}
_ANSWERS_AFTER_FLAKES = 5


class Trial(NamedTuple):
    """What a test did at a commit."""

    mark: Mark
    reason: str = ""
    flaky: bool = False  # it failed in the way that is sought, and then passed
    ratio: float | None = None  # its time over that of the good end


class Bisector:
    """Ask what is ``wanted``, try it, and ``take`` the trial, until nothing is wanted.

    The two ends come first. A commit is named only when it is bad and its parents are good, each
    of them today, since the marks of earlier nights may be those of another environment.
    """

    def __init__(
        self,
        state: CommitSearch,
        parents: Mapping[str, Sequence[str]],
        changed: str = "",
        has_flaked: bool = False,
    ) -> None:
        """``parents`` is the range, as for ``Search``, and is empty if the ends are one commit.

        ``changed`` says in what the environment differs from that of the good run.
        """
        assert state.good and state.bad
        self.state = replace(state, note="")
        self._good, self._bad = state.good, state.bad
        self._parents, self._changed, self._has_flaked = parents, changed, has_flaked
        self._is_timed = state.kind is Symptom.SLOWDOWN
        self._earlier = {*state.marks, self._good, self._bad}  # the runs have tried the ends
        self._today: Counter[str] = Counter()
        self._likely: str | None = None
        if self._is_timed and not parents:
            self._blame_environment(f"both runs were of {self._bad[:10]}")

    @property
    def suspects(self) -> list[str]:
        """Oldest first. There is none once the code is cleared."""
        if not self._parents or self.state.status in (Status.ENVIRONMENT, Status.FLAKY):
            return []
        return self._search.suspects if self.state.marks else list(self._parents)

    def suggest(self, commit: str) -> None:
        """Another test with this cause and this range is proven to be broken by ``commit``."""
        self._likely = commit if commit in self._parents else None

    def wanted(self) -> str | None:
        """The commit to try next. None once the search has come to its conclusion."""
        if self.state.status is not Status.OPEN:
            return None
        suspects, likely = self.suspects, self._likely
        if likely and likely in suspects and (unconfirmed := self._unconfirmed(likely)):
            return unconfirmed[0]
        ends = [end for end in self._ends if end not in self.state.marks]
        if ends and not (likely and suspects == [likely] and self._is_proven(likely)):
            return ends[0]
        if commit := self._search.next():
            return commit
        if len(suspects) > 1:
            self._end(Status.UNDECIDED, "the commits that would tell cannot be tried")
        elif unconfirmed := self._unconfirmed(suspects[0]):
            return unconfirmed[0]
        elif not self._is_proven(suspects[0]):
            self._end(Status.UNDECIDED, "a parent of the last suspect cannot be tried")
        else:
            is_merge = len(self._parents[suspects[0]]) > 1
            self._end(Status.FOUND, "it is a merge, and each side alone is good" * is_merge)
        return None

    def can_use(self, commit: str) -> bool:
        """Whether a trial that another search wants would bring this one on too."""
        wanted = self.wanted()
        if wanted is None or (self._is_timed and self.state.ratio is None):
            return commit == wanted  # a timing needs the halfway mark that its bad end gives
        is_new = commit not in self.state.marks
        return commit == wanted or (is_new and commit in (*self._ends, *self.suspects))

    def take(self, commit: str, trial: Trial) -> None:
        before, short = self.state.marks.get(commit), commit[:10]
        if trial.flaky:
            self._end(Status.FLAKY, f"on {short} it failed, and then passed")
        elif before not in (None, trial.mark):
            self._contradicted(commit, trial)
        elif commit in self._ends and trial.mark is Mark.SKIP:
            self._end(Status.UNDECIDED, f"{short} cannot be tried today: {trial.reason}")
        elif commit == self._bad and trial.mark is Mark.GOOD and self._is_timed:
            self._blame_environment(f"side by side, {short} is not that slow: {trial.reason}")
        elif commit == self._bad and trial.mark is Mark.GOOD:
            self._end(Status.FLAKY, f"run again without the passing tests, it passes on {short}")
        elif commit == self._good and trial.mark is Mark.BAD:
            self._blame_environment(f"{short} passed in run {self.state.good_run}, and fails today")
        elif commit not in self._parents and trial.mark is Mark.BAD:
            note = f"{short} is bad too, and is older than the good run: a merge brought that back"
            self._end(Status.UNDECIDED, note)
        else:
            self._today[commit] += 1
            ratio = self.state.ratio or trial.ratio
            self._update(marks={**self.state.marks, commit: trial.mark}, ratio=ratio)
            self.__dict__.pop("_search", None)

    def put_off(self, why: str) -> None:
        """It stays open for another night."""
        self._update(note=why)

    @property
    def _ends(self) -> list[str]:
        """Every timing is one against the good end, which so needs no trial of its own."""
        return [self._bad] if self._is_timed else [self._bad, self._good]

    @cached_property
    def _search(self) -> Search:
        search = Search(self._parents)
        for commit, mark in self.state.marks.items():
            if commit in search.suspects:
                search.record(commit, mark)
        return search

    def _boundary(self, commit: str) -> list[str]:
        parents = self._parents[commit]
        return [commit, *(one for one in parents if not (self._is_timed and one == self._good))]

    def _unconfirmed(self, commit: str) -> list[str]:
        needed = 1 if commit == self._likely else _ANSWERS[self.state.kind]
        needed = _ANSWERS_AFTER_FLAKES if self._has_flaked else needed
        return [
            one
            for one in self._boundary(commit)
            if self.state.marks.get(one) is not Mark.SKIP
            if not self._today[one] or self._today[one] + (one in self._earlier) < needed
        ]

    def _is_proven(self, commit: str) -> bool:
        own, *parents = (self.state.marks.get(one) for one in self._boundary(commit))
        return own is Mark.BAD and set(parents) <= {Mark.GOOD}

    def _contradicted(self, commit: str, trial: Trial) -> None:
        note = f"{commit[:10]} was {self.state.marks[commit]}, and then {trial.mark}"
        if Mark.SKIP in (trial.mark, self.state.marks[commit]):
            self._end(Status.UNDECIDED, f"{commit[:10]} cannot be tried again: {trial.reason}")
        elif self._today[commit] or trial.mark is Mark.GOOD:
            self._end(Status.FLAKY, note)
        else:
            self._blame_environment(f"{note} on a later night")

    def _blame_environment(self, evidence: str) -> None:
        self._end(Status.ENVIRONMENT, "; ".join(filter(None, [evidence, self._changed])))

    def _end(self, status: Status, note: str) -> None:
        self._update(status=status, note=note)

    def _update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
