"""What the author of an intended slowdown reads, before the merge and after it."""

from textwrap import dedent

from gpumatrix.matrix.load import parse_matrix
from tests.report.real.project import MATRIX
from tests.report.real.scene import GATE, NIGHTLY


def test_a_slower_gate_shows_an_entry_that_can_be_pasted(reader):
    shown = reader.open("gate", run=GATE).find("#next .command code").text
    (entry,) = parse_matrix(f"{dedent(MATRIX)}{shown}").accepted_slowdowns
    assert (entry.tests, entry.measurements) == (("speed/test_speed.py::test_mm[512]",), ("ours",))
    assert 0.5 < entry.bound.up_to < 0.6


def test_the_trend_has_the_reason_from_the_matrix(reader):
    test = "speed/test_speed.py::test_mm[4096]"
    reader.open("benchmark", run=NIGHTLY, suite="speed", test=test, name="ours")
    (row,) = reader.rows("accepted")
    assert row.startswith(f"B200 (next) Larger tiles round <better>. {NIGHTLY} ")
    assert [row.endswith("accepted") for row in reader.rows("sides")].count(True) == 1
