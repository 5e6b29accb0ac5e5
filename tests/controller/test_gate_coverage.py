"""A gate excuses low coverage only if the change has not made matters worse."""

import pytest

from gpumatrix.model import Incident, IncidentKind, Verdict
from gpumatrix.workflows.gate.session_failures import _shows


def low(total, asked):
    message = f"coverage is {total:.2f}%, and --cov-fail-under asks for {asked:g}%"
    return Incident(IncidentKind.SESSION_FAILED, message, Verdict.FAIL)


@pytest.mark.parametrize(
    ("total", "asked", "old"),
    [(60, 90, True), (71.43, 90, True), (59.99, 90, False), (60, 95, False)],
)
def test_against_a_base_with_60_of_90(total, asked, old):
    assert _shows([low(60, 90)], low(total, asked)) is old
