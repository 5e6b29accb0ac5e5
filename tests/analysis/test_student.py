import pytest
from scipy.special import stdtrit

from gpumatrix.analysis.student import student_limit


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 7, 15, 31, 64, 85, 128, 1000])
def test_the_limit_is_scipys(freedom):
    for risk in (0.9, 0.5, 0.4, 0.05, 0.025, 0.003, 1e-4, 1e-6, 1e-9, 1e-15):
        expected = -stdtrit(freedom, risk)
        assert student_limit(freedom, risk) == pytest.approx(expected, rel=1e-8, abs=1e-12), risk
