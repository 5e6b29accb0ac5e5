"""A gate excuses low coverage only if the change has not made matters worse."""

import pytest

from gpumatrix.model import Incident, IncidentKind, Verdict
from gpumatrix.workflows.gate.session_failures import _shows


def low(total, asked, where=""):
    message = f"{where}coverage is {total:.2f}%, and --cov-fail-under asks for {asked:g}%"
    return Incident(IncidentKind.SESSION_FAILED, message, Verdict.FAIL)


@pytest.mark.parametrize(
    ("total", "asked", "old"),
    [(60, 90, True), (71.43, 90, True), (59.99, 90, False), (60, 95, False)],
)
def test_against_a_base_with_60_of_90(total, asked, old):
    assert _shows([low(60, 90)], low(total, asked)) is old


@pytest.mark.parametrize(("one", "other"), [("ops", "layers"), ("cuda 12", "cuda 13")])
def test_one_suites_shortfall_does_not_excuse_anothers(one, other):
    base = [low(60, 90, f"in {one}, ")]
    assert _shows(base, low(70, 90, f"in {one}, "))
    assert not _shows(base, low(70, 90, f"in {other}, "))
