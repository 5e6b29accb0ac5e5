"""Which open regressions a run has to answer for."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from gpumatrix.analysis.history import Series
from gpumatrix.model import BenchmarkKey, Outcome, Run
from gpumatrix.store import Store, history_queries
from gpumatrix.store.gate_queries import results_for


def still_open(
    store: Store,
    run: Run,
    states: Mapping[BenchmarkKey, Series],
    measured: Collection[BenchmarkKey],
) -> list[BenchmarkKey]:
    """The open regressions among ``states``, but for those of benchmarks that were removed.

    A benchmark that the run has not ``measured`` was removed only if the run shows it: its test
    is gone from a target that was collected, or passes without it. A night in which the test
    fails, is skipped, cannot be imported or lacks its hardware closes nothing.
    """
    opened = [key for key, state in states.items() if state.regression]
    unmeasured = {key.result for key in opened if key not in measured}
    if not unmeasured:
        return opened
    targets = store.counts_by_target(run.id)
    outcomes = {one.key: one.outcome for one in results_for(store, run.id, unmeasured)}
    with store.reading() as connection:
        uncollected = history_queries.uncollected(connection, run.id, unmeasured)

    def is_removed(key: BenchmarkKey) -> bool:
        result, target = key.result, key.result.target
        if target not in targets:
            return target.suite not in run.suites or target.variant not in run.variants
        if result in outcomes:
            return outcomes[result] is Outcome.PASSED
        return result not in uncollected

    return [key for key in opened if key in measured or not is_removed(key)]
