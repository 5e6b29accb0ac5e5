"""Bisects all that a stored run leaves open, within a budget. It writes only ``bisections``."""

from __future__ import annotations

import dataclasses
import functools
import logging
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from gpumatrix.engine import Session
from gpumatrix.errors import GpumatrixError
from gpumatrix.model import Run, Track
from gpumatrix.model.bisections import CommitSearch, Status, Symptom
from gpumatrix.store import Store, bisections
from gpumatrix.text import first_line
from gpumatrix.workflows.bisect.bisector import Bisector, Trial
from gpumatrix.workflows.bisect.cases import Case, Environments, cases_of
from gpumatrix.workflows.bisect.ranges import NoRange, range_between
from gpumatrix.workflows.bisect.trials import ATTEMPTS, Answer, Trials
from gpumatrix.workflows.gate.repository import Repository

_log = logging.getLogger(__name__)

_MOST_AT_ONCE = 500
#: Of one cause and range, so many search. The others then only confirm the commit.
_MOST_OF_A_CAUSE = 8
#: A test that would take more of the time that is left joins no other's trial.
_SHARE_OF_A_GUEST = 0.1
_MOST_SUSPECTS = 10
_SPENT = "the budget ran out"

Try = Callable[[str, Sequence[Case]], Sequence[Answer]]
OnTrial = Callable[[str, Sequence[Answer]], None]


@dataclass(eq=False)
class _Active:
    case: Case
    bisector: Bisector

    @property
    def state(self) -> CommitSearch:
        return self.bisector.state

    @property
    def seconds(self) -> float:
        """What a trial at a bad commit takes at least."""
        return ATTEMPTS * self.case.result.duration if self.case.result else 0.0


class Nightly:
    """Making one stores the run's searches as open. Each trial is stored as soon as it is made."""

    def __init__(self, store: Store, repository: Repository, run: Run) -> None:
        self._store, self._run, self.repository = store, run, repository
        self._describe = functools.cache(repository.describe)
        self._active: list[_Active] = []
        #: The commit that is proven for each cause and range.
        self._proven: dict[Hashable, str] = {}
        between = functools.cache(functools.partial(range_between, repository))
        environments, settled = Environments(store, run), []
        for case in cases_of(store, run):
            search = case.search
            if search.status is not Status.OPEN:
                settled.append(search)
            elif isinstance(parents := between(search.good, search.bad), NoRange):
                settled.append(dataclasses.replace(search, **parents._asdict()))
            else:
                bisector = Bisector(search, parents, environments.changed(search), case.has_flaked)
                self._active.append(_Active(case, bisector))
        self._save([*settled, *map(self._state, self._active)])
        self._active = [one for one in self._active if one.state.status is Status.OPEN]

    @property
    def waiting(self) -> list[CommitSearch]:
        """The searches that a trial can bring on."""
        return [one.state for one in self._active]

    def run_in(self, session: Session, deadline: float, on_trial: OnTrial) -> None:
        """``deadline`` is by ``time.monotonic``. What is raised leaves the rest open."""
        devices = session.devices
        present = {one.hardware for one in devices}
        unreal = {one.hardware for one in devices if one.simulated and not self._run.simulated}
        for hardware in {one.state.hardware for one in self._active}:
            if hardware in unreal or not (hardware in present or session.request.wait):
                theirs = [one for one in self._active if one.state.hardware == hardware]
                self._put_off(
                    theirs, f"no {'real ' * (hardware in unreal)}{hardware} is in the pool"
                )
        with Trials(session, self.repository, deadline) as trials:
            self.search(trials.run, lambda: deadline - time.monotonic(), on_trial, present)

    def search(
        self,
        attempt: Try,
        left: Callable[[], float],
        on_trial: OnTrial,
        present: Iterable[str] = (),
    ) -> None:
        """``left`` gives the seconds that remain. Searches on ``present`` hardware go first."""
        here = set(present)
        self._active.sort(
            key=lambda one: (
                one.state.hardware not in here,
                one.state.kind is Symptom.SLOWDOWN,
                -one.state.since_run,
                one.seconds,
            )
        )
        why = _SPENT
        try:
            while self._active and left() > 0:
                self._step(attempt, left, on_trial)
        except KeyboardInterrupt:
            why = "it was interrupted"
            raise
        except Exception as error:
            cause = error.message if isinstance(error, GpumatrixError) else repr(error)
            why = f"it stopped: {first_line(cause)}"
            raise
        finally:
            self._put_off(list(self._active), why)

    def _step(self, attempt: Try, left: Callable[[], float], on_trial: OnTrial) -> None:
        first, *others = self._foremost()
        if (commit := first.bisector.wanted()) is None:
            return self._keep([first])
        if first.seconds > left():
            note = f"one trial takes {first.seconds:.0f} s, and less was left of the budget"
            return self._put_off([first], note)
        cheap = max(first.seconds, _SHARE_OF_A_GUEST * left())
        guests = (one for one in others if one.seconds <= cheap and _go_together(first, one))
        batch = [first, *(one for one in guests if one.bisector.can_use(commit))]
        cases = [dataclasses.replace(one.case, search=one.state) for one in batch]
        answers = attempt(commit, cases)
        for one, answer in zip(batch, answers, strict=True):
            _log.info("bisecting %s: at %s, %s", one.state.key, commit, answer)
            if isinstance(answer, Trial):
                one.bisector.take(commit, answer)
                one.bisector.wanted()  # which may conclude
            elif left() > 0:
                one.bisector.put_off(answer)
        self._keep(batch)
        on_trial(commit, answers)

    def _foremost(self) -> list[_Active]:
        chosen: list[_Active] = []
        searching: Counter[Hashable] = Counter()
        for one in self._active:
            group = _group(one.state)
            if group in self._proven and one.state.kind is Symptom.FAILURE:
                one.bisector.suggest(self._proven[group])
            elif one.state.kind is Symptom.FAILURE:
                searching[group] += 1
            if searching[group] <= _MOST_OF_A_CAUSE:
                chosen.append(one)
            if len(chosen) == _MOST_AT_ONCE:
                break
        return chosen

    def _put_off(self, some: Sequence[_Active], why: str) -> None:
        for one in some:
            if one.state.status is Status.OPEN:
                one.bisector.put_off(why)
        self._keep(some)

    def _keep(self, some: Sequence[_Active]) -> None:
        """Store these. One that has a note has ended or is put off, and so is done for today."""
        self._save([*map(self._state, some)])
        done = {one for one in some if one.state.note or one.state.status is not Status.OPEN}
        self._active = [one for one in self._active if one not in done]

    def _state(self, one: _Active) -> CommitSearch:
        suspects = one.bisector.suspects
        shown = [*suspects[:-1][: _MOST_SUSPECTS - 1], *suspects[-1:]]
        described = tuple(map(self._describe, shown))
        return dataclasses.replace(one.state, remaining=len(suspects), suspects=described)

    def _save(self, states: Sequence[CommitSearch]) -> None:
        self._proven |= {_group(one): one.commit.id for one in states if one.commit}
        if states:
            with self._store.writing() as connection:
                bisections.save(connection, Track.of(self._run), states)


def _group(search: CommitSearch) -> Hashable:
    return search.kind, search.cause, search.good, search.bad


def _go_together(first: _Active, other: _Active) -> bool:
    """Timings are made on one device, against one commit, and in one of two ways."""

    def manner(one: CommitSearch) -> Hashable:
        return one.kind is Symptom.SLOWDOWN and (one.hardware, one.good, one.ratio is None)

    return manner(first.state) == manner(other.state)
