"""What a stored run leaves to be bisected: its searches that are open, and those to begin."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from gpumatrix.model import BAD_OUTCOMES, Fingerprint, Outcome, Result, ResultKey, Run, Track
from gpumatrix.model.bisections import CommitSearch, Status, Symptom
from gpumatrix.model.fingerprint import disproof
from gpumatrix.store import Store, history_queries
from gpumatrix.store.fingerprints import fingerprints_of
from gpumatrix.store.gate_queries import results_for
from gpumatrix.workflows import history
from gpumatrix.workflows.history import searches
from gpumatrix.workflows.history.outcomes import PASSES
from gpumatrix.workflows.history.streaks import streaks
from gpumatrix.workflows.history.summary import WINDOW


@dataclass(frozen=True)
class Case:
    """A search, and what the store knows that bears on it."""

    search: CommitSearch
    result: Result | None  # a failure's shows what is sought; a slowdown's, a device that ran it
    is_new_test: bool = False  # the good run did not have it
    has_flaked: bool = False
    nightly_ratio: float = 1.0  # of a slowdown


def cases_of(store: Store, run: Run) -> list[Case]:
    """One for each failure whose beginning history shows, and each step of an open regression.

    Those that have come to a conclusion are among them. Nothing is written.
    """
    return [*_failures(store, run), *_slowdowns(store, run)] if run.counts_as_history else []


class Environments:
    """Compares a run's environment with that of earlier ones."""

    def __init__(self, store: Store, run: Run) -> None:
        self._store, self._run = store, run
        self._read: dict[int, Mapping[object, Sequence[Fingerprint]]] = {}

    def changed(self, search: CommitSearch) -> str:
        """What differs between the search's good run and this one, but for the project's files."""
        assert search.good_run is not None
        then, now = (self._of(one).get(search.target) for one in (search.good_run, self._run.id))
        if not (then and now):
            return f"run {search.good_run} has no fingerprint to compare"
        if difference := disproof(now, then):
            return f"against run {search.good_run}, {difference}"
        return "the fingerprints are equal, so look at what they do not see, such as data files"

    def _of(self, run_id: int) -> Mapping[object, Sequence[Fingerprint]]:
        if run_id not in self._read:
            stored = fingerprints_of(self._store, run_id).items()
            self._read[run_id] = {target: [*map(_outside, each)] for target, each in stored}
        return self._read[run_id]


def _outside(fingerprint: Fingerprint) -> Fingerprint:
    """Without what each commit brings along."""
    given = {name: v for name, v in fingerprint.arguments.items() if name not in ("rules", "setup")}
    return dataclasses.replace(fingerprint, tree={}, ignored={}, arguments=given)


def _failures(store: Store, run: Run) -> Iterator[Case]:
    failing = {one.key: one for one in store.results(run.id, outcomes=BAD_OUTCOMES)}
    if not failing:
        return
    known = searches.of_failures(store, run, failing.values())
    turns = {turn.key: turn for turn in history.newly_failing(store, run)}
    with store.reading() as connection:
        past = history_queries.past_runs(
            connection, Track.of(run), WINDOW, until=run.id - 1, policy=run.autotune
        )
        ids = [one.id for one in past]
        outcomes = history_queries.outcomes_by_run(connection, ids, failing)
        commits = history_queries.commits(connection, [run.id, *ids])
    unknown = [one for key, one in failing.items() if key not in known and key not in turns]
    first = {key: streak.first_run for key, streak in streaks(store, run, unknown).items()}
    first |= {key: one.since_run for key, one in known.items() if one.status is Status.OPEN}
    at_first = _results_in(store, first)
    for key, result in failing.items():
        seen, since, turn = outcomes[key], run.id, turns.get(key)
        if key in at_first and at_first[key].cause == result.cause:
            since, result = first[key], at_first[key]
        passed = max((n for n, outcome in seen.items() if outcome in PASSES), default=None)
        if turn and turn.previous is None:
            passed = turn.previous_run
        if key in known:
            search = dataclasses.replace(known[key], last_run=max(known[key].last_run, run.id))
        elif passed or turn:
            ends = passed, commits[passed] if passed else None, commits[since]
            place = *key.target, key.test
            search = CommitSearch(*place, Symptom.FAILURE, since, run.id, *ends, result.cause)
        else:
            continue
        is_new = search.good_run not in seen
        yield Case(search, result, is_new, has_flaked=Outcome.FLAKY in seen.values())


def _results_in(store: Store, runs: Mapping[ResultKey, int]) -> dict[ResultKey, Result]:
    by_run = defaultdict(list)
    for key, run_id in runs.items():
        by_run[run_id].append(key)
    return {one.key: one for n, keys in by_run.items() for one in results_for(store, n, keys)}


def _slowdowns(store: Store, run: Run) -> Iterator[Case]:
    track = Track.of(run)
    opened = [one for one in history.benchmark_states(store, track).values() if one.regression]
    opened = [one for one in opened if one.suite in run.suites and one.variant in run.variants]
    known = searches.of_changes(store, track, opened)
    results = _results_in(store, {one.key.result: run.id for one in opened})
    for series in opened:
        for step in searches.steps_of(series):
            if step.run_id <= run.id:
                runs = step.run_id, run.id, step.previous_run_id
                ends = step.previous_commit, step.commit
                place = *series.target, series.test
                new = CommitSearch(*place, Symptom.SLOWDOWN, *runs, *ends, name=series.name)
                search = known.get((series.key, step.run_id), new)
                yield Case(search, results.get(search.key), nightly_ratio=step.ratio)
