"""A bound on a slowdown, in the gate's sequential test and in a nightly series."""

import math
import random

import pytest

from gpumatrix.analysis.accepted_steps import AcceptedStep
from gpumatrix.analysis.history import Point, analyse
from gpumatrix.analysis.timing import Pair, SequentialTest
from gpumatrix.model import BenchmarkKey, ResultKey, Target
from gpumatrix.model.findings import Speed

KEY = BenchmarkKey(ResultKey(Target("s", "default", "H100"), "b.py::mm"))


def verdict(ratio, noise, seed):
    pick, trial = random.Random(seed), SequentialTest(0.03, 0.001, up_to=0.1)
    while trial.open:
        trial.add(Pair(1, ratio * math.exp(pick.gauss(0, noise))))
    return trial.reading().speed


@pytest.mark.parametrize("noise", [0.002, 0.03])
@pytest.mark.parametrize(
    ("ratio", "speed"), [(1.07, Speed.ACCEPTED), (1.1 * 1.03, Speed.SLOWER), (0.9, Speed.FASTER)]
)
def test_the_gate_tells_a_slowdown_within_the_bound_from_one_beyond(ratio, noise, speed):
    assert {verdict(ratio, noise, seed) for seed in range(30)} == {speed}


def test_a_slowdown_that_may_be_far_beyond_the_bound_blocks_when_time_is_up():
    pairs = [Pair(1, ratio) for ratio in (1.8, 2.0) * 4]
    assert SequentialTest(0.03, 0.001, pairs, up_to=0.92).reading().speed is Speed.SLOWER
    assert SequentialTest(0.03, 0.001, pairs, up_to=1.1).reading().speed is Speed.ACCEPTED


def series(changes, nights=40, seed=0):
    """``changes`` has a factor by night. The entry, for 12%, is first seen in night 20."""
    pick, level, points = random.Random(seed), 1.0, []
    for night in range(1, nights + 1):
        level *= changes.get(night, 1)
        points.append(Point(night, level * pick.gauss(1, 0.003)))
    return analyse(KEY, points, 0.03, steps=[AcceptedStep(20, 0.12, "why")])


@pytest.mark.parametrize("nights", [20, 21, 22, 23, 40])
def test_the_step_at_the_entry_is_accepted_from_its_first_night(nights):
    for seed in range(10):
        found = series({20: 1.08}, nights, seed)
        assert not (found.regression or found.unconfirmed)
        assert [change.run_id for change in found.changes] == [20]
        figures = found.accepted[0].ratio, found.baseline, found.segments[-1].level
        assert figures == pytest.approx([1.08] * 3, abs=0.012)


@pytest.mark.parametrize(
    ("changes", "ratio", "accepted"),
    [
        ({20: 1.15}, 1.15, False),
        ({21: 1.08}, 1.08, False),
        ({19: 1.08}, 1.08, False),
        ({30: 1.08}, 1.08, False),
        ({20: 1.05, 21: 1.05}, 1.05, True),
        ({19: 1.05, 20: 1.05}, 1.05, True),
        ({20: 1.05, 30: 1.05}, 1.05, True),
        ({10: 1.05, 20: 1.05}, 1.05, True),
        ({20: 1.08, 26: 1 / 1.08, 33: 1.08}, 1.08, True),
    ],
)
def test_any_other_slowdown_opens_a_regression(changes, ratio, accepted):
    for seed in range(10):
        found = series(changes, seed=seed)
        assert found.regression and found.ratio == pytest.approx(ratio, abs=0.015)
        assert bool(found.accepted) == accepted
