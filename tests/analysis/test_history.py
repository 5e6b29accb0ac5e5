import json

import numpy as np
import pytest

from gpumatrix.analysis.history import Point, Series, analyse
from gpumatrix.model import BenchmarkKey, ResultKey, Target
from tests.analysis.test_changepoints import noisy
from tests.matrix.samples import facts

KEY = BenchmarkKey(ResultKey(Target("benchmarks", "default", "H100"), "b.py::test_mm"))


def analysed(levels, noise=0.005, seed=0, **options):
    values = noisy(levels, noise, seed)
    points = [Point(run, float(value), f"c{run}") for run, value in enumerate(values, 1)]
    return analyse(KEY, points, 0.03, **options)


def test_a_step_names_its_commits_and_what_else_changed():
    old, new = facts("H100", torch="2.9", driver="570"), facts("H100", torch="2.10", driver="570")
    points = [Point(n, 1.1 if n > 6 else 1, f"c{n}", new if n > 6 else old) for n in range(1, 11)]
    series = analyse(KEY, points, 0.03)
    (change,) = series.changes
    assert (change.previous_commit, change.commit, change.ratio) == ("c6", "c7", 1.1)
    assert change.environment == {"torch": ("2.9", "2.10")}
    assert (series.regression, series.since_run) == ("step", 7)
    assert Series.from_json(json.loads(json.dumps(series.as_json()))) == series


@pytest.mark.parametrize(
    ("levels", "regression", "baseline"),
    [
        ([1] * 10 + [1.1] * 400, "step", 1),
        ([1] * 10 + [1.1] * 10 + [1] * 5, None, 1),
        ([1] * 10 + [1.2] * 10 + [1.1] * 10, "step", 1),
        ([1] * 10 + [0.8] * 10, None, 0.8),
        ([1] * 10 + [0.8] * 10 + [1] * 10, "step", 0.8),
        ([1] * 20 + [1.015] * 20, None, 1),
        ([1] * 20 + [0.5] * 3 + [1] * 20, None, 1),
        ([1.02 ** (night // 30) for night in range(120)], "drift", 1),
        (np.linspace(1, 1.1, 200), "drift", 1),
    ],
)
def test_the_baseline_never_follows_a_slowdown(levels, regression, baseline):
    series = analysed(levels)
    assert series.regression == regression
    assert series.baseline == pytest.approx(baseline, rel=0.015)


def test_one_slow_night_is_unconfirmed():
    series = analysed([1] * 10 + [1.2])
    assert (series.regression, series.unconfirmed) == (None, True)
    assert not analysed([1] * 10 + [1.2, 1]).unconfirmed


def test_an_accepted_level_is_the_new_baseline():
    levels = [1] * 10 + [1.1] * 10
    assert analysed(levels, accepted_run=14).regression is None
    again = analysed(levels + [1.2] * 5, accepted_run=14)
    assert (again.since_run, again.ratio) == (21, pytest.approx(1.2 / 1.1, rel=0.01))


def test_a_regression_at_the_threshold_does_not_close_by_itself():
    levels = [1] * 20 + [1.028] * 20
    assert analysed(levels, 0).regression is None
    assert analysed(levels, 0, was_open=True).regression == "step"


def test_a_noisy_benchmark_opens_no_regressions():
    assert sum(bool(analysed([1] * 60, 0.05, seed).regression) for seed in range(200)) <= 2


@pytest.mark.parametrize("rate", [1.003, 1.01])
def test_drift_that_begins_one_night_is_blamed_on_no_commit_and_a_step_still_is(rate):
    drift, step = [1] * 30 + list(rate ** np.arange(1, 31)), [1] * 30 + [1.05] * 10
    drifted = [analysed(drift, seed=seed) for seed in range(40)]
    assert all(one.regression for one in drifted)
    assert sum(one.regression == "step" or bool(one.changes) for one in drifted) <= 3
    assert {analysed(step, seed=seed).since_run for seed in range(40)} == {31}


def test_a_step_is_not_blamed_for_the_drift_that_outgrows_it():
    series = analysed([1] * 20 + [1.05] * 25 + list(np.linspace(1.05, 1.4, 60)))
    assert (series.regression, series.changes[0].run_id) == ("drift", 21)
