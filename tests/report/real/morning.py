"""What the engineer on duty asks in the morning."""

from tests.report.real.scene import NIGHTLY


def test_pages_open_on_the_nightly_whichever_profile_ran_last(reader):
    assert reader.open().text("h1") == f"Run {NIGHTLY} ✕ FAIL"
