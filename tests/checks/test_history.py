"""A test that a budget has left out is neither fixed, nor new when it fails again."""

from gpumatrix.store import Store
from gpumatrix.workflows import history
from tests.history.nights import night, result


def test_a_test_is_compared_with_the_last_night_that_checked_it(tmp_path):
    def told(a, b):
        outcomes = {"t.py::a": a, "t.py::b": b}
        results = [result(test, how, variant="poison") for test, how in outcomes.items()]
        summary = history.summarize(store, night(store, *results, variants=("poison",)))
        lists = summary.newly_failing, summary.newly_fixed, summary.skipped_everywhere
        return [[one.test for one in found] for found in lists]

    with Store.open(str(tmp_path / "store")) as store:
        told("failed", "failed")
        assert told("skipped", "skipped") == [[], [], []]
        assert told("failed", "passed") == [[], ["t.py::b"], []]
