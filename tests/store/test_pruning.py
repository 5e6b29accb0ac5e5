import time

import pytest

from gpumatrix.errors import StoreError
from gpumatrix.model import Measurement, Outcome
from gpumatrix.store import run_queries
from tests.report.helpers import cli
from tests.store.samples import add_run, result


def add(store, days_ago, **more):
    results = [
        result("a", "failed", log="x" * 100_000),
        result("b", measurements=[Measurement(1e-3)]),
    ]
    return add_run(store, results, started=time.time() - days_ago * 86400 - 120, **more).id


def pruned(store):
    return {run.id for run in store.runs() if store.is_pruned(run.id)}


def test_old_results_go_and_counts_and_benchmarks_stay(any_store, location):
    old, new = add(any_store, 100), add(any_store, 1)
    assert cli("prune", "--store", location, "--older-than", 30) == (
        0,
        "Pruned 2 results of 1 run.\n",
    )
    assert list(any_store.results(old)) == []
    assert len(list(any_store.results(new))) == 2
    assert any_store.counts(old) == {("unit", "H100"): {Outcome.FAILED: 1, Outcome.PASSED: 1}}
    assert run_queries.measured(any_store, old) == run_queries.measured(any_store, new) != []
    assert "This run was pruned" in cli("report", old, "--store", location)[1]
    with pytest.raises(StoreError, match="was pruned"):
        any_store.record(old, [result("a")])


def test_each_profile_keeps_its_latest_and_a_live_run_is_spared(store):
    live = add(store, 0, verdict=None, finished=None)
    add(store, 0, verdict=None, finished=None)
    nightlies = [add(store, days, profile="nightly") for days in (9, 8, 7)]
    partial = [add(store, days, profile="nightly", partial=True) for days in (3, 2, 1)]
    add(store, 400, profile="weekly")
    assert cli("prune", "--store", store.location, "--keep", 2, "--older-than", 5)[0] == 0
    assert pruned(store) == {nightlies[0]}
    assert cli("prune", "--store", store.location, "--older-than", 0)[0] == 0
    assert pruned(store) == {*nightlies[:2], *partial[:2]}
    assert live not in pruned(store)


def test_nothing_goes_unless_it_is_asked_for(store):
    add(store, 100), add(store, 99)
    assert cli("prune", "--store", store.location)[0] == 2
    assert cli("prune", "--store", store.location, "--keep", 0)[0] == 2
    assert "Would prune 2" in cli("prune", "--store", store.location, "--keep", 1, "--dry-run")[1]
    assert pruned(store) == set()


def test_vacuum_gives_space_back(store, tmp_path):
    for days in range(20, 0, -1):
        add(store, days)
    assert cli("prune", "--store", store.location, "--keep", 1, "--vacuum")[0] == 0
    assert sum(file.stat().st_size for file in (tmp_path / "store").iterdir()) < 500_000
