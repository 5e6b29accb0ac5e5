"""Which stored searches for a commit speak of a run's failures, and of a series' changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from sqlalchemy import Connection

from gpumatrix.analysis.history import Change, Series
from gpumatrix.model import BAD_OUTCOMES, BenchmarkKey, Outcome, Result, ResultKey, Run, Track
from gpumatrix.model.bisections import CommitSearch, Symptom
from gpumatrix.model.checks import CHECK_NAMES
from gpumatrix.store import Store, bisections
from gpumatrix.store import history_queries as queries
from gpumatrix.workflows.history.summary import WINDOW, Summary


def with_searches(store: Store, run: Run, summary: Summary) -> Summary:
    """Adds those of all the run's failures and open regressions. Pages ask only for theirs."""
    failing = store.results(run.id, outcomes=BAD_OUTCOMES, with_attempts=False)
    slow = of_changes(store, Track.of(run), summary.regressions)
    steps = ((one.key, step.run_id) for one in summary.regressions for step in steps_of(one))
    found = [*of_failures(store, run, failing).values(), *filter(None, map(slow.get, steps))]
    found.sort(key=lambda one: (-one.since_run, one.suite, one.test, one.target))
    return replace(summary, bisections=found)


def steps_of(regression: Series) -> list[Change]:
    """The step that opened it, and later ones that would have opened it too. Drift has none."""
    since = regression.since_run or 0
    intended = {one.run_id for one in regression.accepted if one.ratio}
    return [
        step
        for step in regression.changes
        if (step.run_id == since and regression.regression == "step")
        or (
            step.run_id >= since
            and step.ratio >= 1 + regression.threshold
            and step.run_id not in intended
        )
    ]


def of_changes(
    store: Store, track: Track, series: Iterable[Series]
) -> dict[tuple[BenchmarkKey, int], CommitSearch]:
    """By benchmark, and the run of its change point."""
    keys = [one.key.result for one in series if one.changes]
    if not keys:
        return {}
    with store.reading() as connection:
        stored = bisections.of_tests(connection, track, keys)
    slow = (one for one in stored if one.kind is Symptom.SLOWDOWN)
    return {(BenchmarkKey(one.key, one.name), one.since_run): one for one in slow}


def of_failures(store: Store, run: Run, results: Iterable[Result]) -> dict[ResultKey, CommitSearch]:
    """A search speaks of a result that has its cause, unless the test has recovered in between."""
    causes = {one.key: one.cause for one in results if one.outcome in BAD_OUTCOMES}
    if not (causes and run.counts_as_history):
        return {}
    with store.reading() as connection:
        found = {
            one.key: one
            for one in bisections.of_tests(connection, Track.of(run), causes)
            if one.kind is Symptom.FAILURE and one.since_run <= run.id
            if one.cause == causes[one.key]
        }
        if behind := [one for one in found.values() if one.last_run < run.id]:
            for key in _outdated(connection, run, behind):
                del found[key]
    return found


def _outdated(
    connection: Connection, run: Run, searches: Collection[CommitSearch]
) -> Iterator[ResultKey]:
    """Those whose test cannot be shown to have failed ever since the search last heard of it."""
    track, oldest = Track.of(run), min(one.last_run for one in searches)
    past = queries.past_runs(connection, track, WINDOW, until=run.id - 1, policy=run.autotune)
    ids = [one.id for one in past if one.id > oldest]
    seen = queries.outcomes_by_run(connection, ids, (one.key for one in searches)) if ids else {}
    targets = queries.outcome_counts(connection, ids)

    def has_failed(search: CommitSearch, runs: Sequence[queries.Past]) -> bool:
        # A file or a command has a result of its own only while it goes wrong.
        silent = {Outcome.NOT_RUN, *[None] * ("::" in search.test)}
        silent |= {Outcome.SKIPPED} if search.variant in CHECK_NAMES else set()
        outcomes = seen.get(search.key, {})
        return all(
            not one.pruned and outcomes.get(one.id) in {*BAD_OUTCOMES, *silent}
            for one in runs
            if search.target in targets[one.id]
        )

    for search in searches:
        between = [one for one in past if one.id > search.last_run]
        if len(between) == len(past) or not has_failed(search, between):
            yield search.key
