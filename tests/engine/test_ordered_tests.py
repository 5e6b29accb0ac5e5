"""Spreading tests over processes keeps the answers that depend on their order."""

import pytest

from gpumatrix.model import Outcome
from gpumatrix.model.messages import Planned
from gpumatrix.scheduler.sequences import Sequences

pytestmark = pytest.mark.all_plugins


FILES = {
    "pytest.ini": "[pytest]\naddopts = --order-scope=module\nmarkers = incremental\n",
    "test_build.py": """
        import pytest
        @pytest.mark.dependency()
        def test_build(): pass
        @pytest.mark.dependency(name="link")
        def test_link(): pass
        @pytest.mark.parametrize("n", range(6))
        def test_free(n): pass
        @pytest.mark.dependency(depends=["test_build"])
        def test_launch(): assert 0
    """,
    "test_far.py": """
        import pytest
        @pytest.mark.dependency(depends=["link"], scope="session")
        def test_other_file(): assert 0
        @pytest.mark.dependency(depends=["absent"])
        def test_unknown(): assert 0
    """,
    "test_late.py": """
        from pytest_dependency import depends
        def test_at_run_time(request):
            depends(request, ["test_build.py::test_build"], scope="session")
            assert 0
    """,
    "test_order.py": """
        import pytest
        buffers = []
        @pytest.mark.order("last")
        def test_no_leak(): assert not buffers
        def test_leaks(): buffers.append(1)
        @pytest.mark.parametrize("n", range(4))
        def test_sound(n): pass
    """,
    "test_steps.py": """
        import os, pytest
        @pytest.mark.incremental
        class TestSteps:
            seen = []
            def test_first(self): self.seen.append(1)
            def test_crashes(self): os._exit(9)
            def test_after_the_crash(self): assert not self.seen
    """,
    "test_thread.py": """
        import pytest, time
        @pytest.mark.timeout(0.2, method="thread")
        def test_hangs(): time.sleep(300)
        @pytest.mark.timeout(0.01, method="thread")
        def test_a_little_late(): time.sleep(0.02)
        @pytest.mark.timeout(200, method="thread")
        def test_in_time(): pass
    """,
}


@pytest.fixture(scope="module")
def outcomes(shared_project):
    ran = shared_project.write(FILES).run("--hardware", "cpu", "--workers-per-device", "2")
    return ran.outcomes()


@pytest.mark.parametrize(
    ("test", "outcome"),
    [
        ("test_launch", "failed"),
        ("test_other_file", "failed"),
        ("test_at_run_time", "failed"),
        ("test_unknown", "skipped"),
        ("test_build", "passed"),
        ("test_no_leak", "failed"),
        ("TestSteps::test_crashes", "crashed"),
        ("TestSteps::test_after_the_crash", "failed"),
        ("test_hangs", "timeout"),
        ("test_a_little_late", "timeout"),
        ("test_in_time", "passed"),
    ],
)
def test_the_outcome_is_the_one_of_a_single_process(outcomes, test, outcome):
    assert outcomes[test] == outcome


def test_a_test_gets_the_earlier_ones_that_its_process_lacks():
    a, b, c, d, e = (Planned(name, group="g", ordered=True) for name in "abcde")
    free = Planned("free")
    sequences = Sequences([a, b, c, d, e])
    assert sequences.filled([b, free, d], ran=[]) == [a, b, free, c, d]
    assert sequences.filled([e], ran=[a, c]) == [b, d, e]
    sequences.note(b, Outcome.CRASHED)
    assert sequences.filled([c], ran=[]) == [a, c]
