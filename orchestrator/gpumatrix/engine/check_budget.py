"""``--check-budget``: which tests a built-in variant takes first, and when it has had enough."""

from __future__ import annotations

import contextlib
import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from gpumatrix.engine.git import git
from gpumatrix.engine.nearness import Likelihood, Ranking
from gpumatrix.engine.recorders import JobContext, Recorder
from gpumatrix.errors import GpumatrixError
from gpumatrix.matrix import Matrix, Profile
from gpumatrix.model import Incident, IncidentKind, Result, ResultKey, Target, Track
from gpumatrix.model import messages as m
from gpumatrix.text import count

if TYPE_CHECKING:
    from gpumatrix.store.check_queries import LastCheck

_log = logging.getLogger(__name__)


def priority(nearness: Likelihood, last: LastCheck | None) -> tuple[bool, Likelihood, int]:
    """The smallest goes first. Lying beside a change is too common to hold up the rotation."""
    run_id, failed = last or (0, False)
    return not failed, min(nearness, Likelihood.BESIDE_A_CHANGE), run_id


class CheckBudget(Recorder):
    """Each variant on each hardware has the whole budget, in equal parts for its suites.

    A test counts with its share of its devices. Those that failed when they were last checked run
    first and are free, so that a known bug neither drops out of sight nor stops the rotation.
    """

    def __init__(self, context: JobContext, matrix: Matrix, targets: Collection[Target]) -> None:
        profile = matrix.profiles.get(context.request.profile or "") or Profile("")
        self._context, self._seconds = context, context.request.check_budget or profile.check_budget
        if self._seconds is None or context.job.only is not None or context.job.root is not None:
            targets = ()
        lanes = Counter((target.variant, target.hardware) for target in targets)
        self._left = {t: (self._seconds or 0) / lanes[t.variant, t.hardware] for t in targets}
        self._workers: dict[int, tuple[Target, float]] = {}
        self._advanced: dict[int, float] = {}  # seconds of a worker's test that are charged already
        self._free: set[ResultKey] = set()
        self._owed: dict[Target, set[str]] = {}  # the free tests that have no result yet
        self._planned: dict[Target, int] = {}
        self._left_out: Counter[Target] = Counter()

    def rank(self, target: Target, tests: Sequence[str]) -> Callable[[str], object] | None:
        """The order of a target's tests, if it has a budget."""
        from gpumatrix.store.check_queries import LastCheck, last_checks, previous_run

        store, run_id, first = self._context.store, self._context.run_id, self._context.job.first
        if target not in self._left or store is None or run_id is None:
            return None
        last = last_checks(store, target, self._context.simulated)
        previous = previous_run(store, target, Track.of(store.run(run_id)))
        # A gate may have passed such a test since, on a branch that was never merged.
        for result in store.results(previous, fails_run=True) if previous else ():
            if result.target == target and previous:
                last[result.test] = LastCheck(previous, failed=True)
        self._owed[target] = {test for test in tests if test in last and last[test].failed}
        self._free |= {ResultKey(target, test) for test in self._owed[target]}
        self._planned[target] = len(tests)
        if first:  # a gate knows its change
            return lambda test: priority(first(ResultKey(target, test)), last.get(test))
        ranking = Ranking(self._context.request.root, self._changed_since(previous), ())
        return lambda test: priority(ranking(test), last.get(test))

    def spent(self) -> Iterator[tuple[Target, str]]:
        """The targets that may start no more tests, each with the reason to give for those."""
        for target, seconds in self._left.items():
            if seconds <= 0 and not self._owed.get(target):
                yield target, f"left out: {target.variant} has used its --check-budget"

    def begin(self, start: m.Start) -> None:
        if start.launch.target in self._left:
            self._workers[start.worker] = start.launch.target, len(start.devices) / start.sharing

    def amend(self, event: m.Event) -> m.Event:
        if isinstance(event, m.BatchWanted) and event.test:  # asked before that test is over
            self._charge(event.worker, event.test, event.seconds)
            self._advanced[event.worker] = event.seconds
        elif isinstance(event, m.Finished):
            self._charge(event.worker, event.test, event.duration)
        elif isinstance(event, m.Exited) and event.stage is m.Stage.TEST and event.subject:
            self._charge(event.worker, event.subject, event.duration)
        return event

    def settled(self, result: Result) -> None:
        self._owed.get(result.target, set()).discard(result.test)
        self._left_out[result.target] += result.is_left_out

    def close(self) -> None:
        for target, number in (+self._left_out).items():
            message = (
                f"--check-budget {self._seconds:g} left out {number:,} of "
                f"{count(self._planned.get(target, number), 'test')} of {target}. "
                "They count as skipped, and later runs take first what was checked longest ago"
            )
            self._context.tell(Incident.on(target, IncidentKind.NOTE, message))

    def _charge(self, worker: int, test: str, seconds: float) -> None:
        if worker in self._workers:
            target, share = self._workers[worker]
            seconds -= self._advanced.pop(worker, 0.0)
            self._owed.get(target, set()).discard(test)
            self._left[target] -= 0 if ResultKey(target, test) in self._free else seconds * share

    def _changed_since(self, run_id: int | None) -> list[str]:
        """The files that differ from that run's commit, or else from HEAD."""
        store, root = self._context.store, self._context.request.root
        with contextlib.suppress(GpumatrixError):  # no git, or the run or its commit is gone
            commit = (store.run(run_id).commit if store and run_id else None) or "HEAD"
            changed = git(root, "diff", "--name-only", "--relative", "-z", commit, "--")
            _log.info("%d files have changed since %s", changed.count("\0"), commit)
            return changed.split("\0")[:-1]
        return []
