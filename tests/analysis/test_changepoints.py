import numpy as np
import pytest

from gpumatrix.analysis.changepoints import segment


def noisy(levels, noise=0.01, seed=0):
    return np.array(levels) * np.exp(np.random.default_rng(seed).normal(0, noise, len(levels)))


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([1], []),
        ([1, 2, 1, 2, 3], []),
        ([1] * 3 + [2] * 3, [3]),
        ([1] * 30 + [1.1] * 3, [30]),
        ([1] * 30 + [2] * 2, []),
        ([1] * 3 + [1.2] * 40, [3]),
        ([1] * 20 + [1.1] * 8 + [1] * 20, [20, 28]),
        ([1] * 20 + [3] * 3 + [1] * 20, []),
        ([1] * 20 + [9] + [1] * 5 + [0.8] * 20, [26]),
    ],
)
@pytest.mark.parametrize("noise", [0, 0.01])
def test_steps_are_found_and_outliers_are_not(levels, expected, noise):
    assert segment(noisy(levels, noise) * 1e-5).change_points == expected


def test_noise_alone_is_seldom_a_change():
    series = (noisy([1] * n, 0.02, seed) for n in (8, 30, 100) for seed in range(100))
    assert sum(bool(segment(values).change_points) for values in series) <= 3


def test_hopping_between_two_modes_is_noise():
    modes = np.random.default_rng(0).choice([1, 1.5], 200)
    assert segment(noisy(modes)).change_points == []


def test_a_slope_has_levels_but_no_steps():
    found = segment(noisy(np.linspace(1, 1.3, 100), 0.002))
    assert len(found.segments) > 5
    assert found.change_points == []
