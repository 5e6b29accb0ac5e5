"""``gpumatrix bisect`` on real repositories."""

import pytest

from gpumatrix.store import Store
from gpumatrix.workflows.history import searches
from tests.bisect.projects import earlier, failed, project
from tests.gate.projects import CLOCK, USE_THE_CLOCK
from tests.history.nights import result

pytestmark = pytest.mark.cpu_only

TEST = "test_a.py::test_a"
PROJECT = project(["test_a.py"])
CAUSE = "failed: AssertionError: assert N == N + where N = lib.VALUE at assert lib.VALUE == 1"
CHECK = {"test_a.py": "import lib\ndef test_a(): assert lib.VALUE == 1"}


def history(repo, *changes):
    return [repo.commit(change, f"step {number}") for number, change in enumerate(changes)]


def marks(ran, commits):
    return {commits.index(step["commit"]): step["mark"] for step in ran.report["steps"]}


def test_the_breaking_commit_is_found_past_commits_that_do_not_build(repo):
    commits = history(
        repo,
        PROJECT | CHECK | {"lib.py": "VALUE = 1"},
        {},
        {"lib.py": "VALUE = 2"},
        {"lib.py": "VALUE = 3"},
        {"build.sh": "exit 1"},
        {"build.sh": "true", "lib.py": "syntax error"},
        {"lib.py": "VALUE = 4"},
        {},
        {},
    )
    failure = failed(TEST, CAUSE, on="cpu")
    earlier(repo, (commits[0], result(TEST, on="cpu")), (commits[-1], failure))
    repo.write({"lib.py": "VALUE = 1  # not committed"})
    before = repo.snapshot()
    ran = repo.bisect(TEST, "--good", commits[0])
    assert (ran.code, ran.report["commit"]) == (0, commits[2]), ran
    assert marks(ran, commits)[4] == "skip"
    assert f"This commit broke {TEST} on cpu:\n{commits[2]} step 2" in ran.out
    assert repo.snapshot() == before
    with Store.open(str(repo.path / ".gpumatrix")) as store:
        stored = searches.of_failures(store, store.run(2), [failure])
    assert stored[failure.key].commit.id == commits[2]


def test_a_commit_that_cannot_be_tried_stays_a_suspect(repo):
    values = ("VALUE = 1", "syntax error", "VALUE = 2")
    commits = history(repo, *(PROJECT | CHECK | {"lib.py": value} for value in values))
    ran = repo.bisect(TEST, "--good", commits[0])
    assert (ran.code, ran.report["commit"], ran.report["suspects"]) == (3, None, commits[1:]), ran


def test_the_slowing_commit_is_found(repo):
    test = """
        import clock, lib
        def test_a(gpu_benchmark):
            gpu_benchmark(lambda: clock.work(1), name="other")
            gpu_benchmark(lambda: clock.work(lib.COST))
    """
    files = {"clock.py": CLOCK, "conftest.py": USE_THE_CLOCK, "test_a.py": test}
    commits = history(
        repo,
        PROJECT | files | {"lib.py": "COST = 1"},
        {"build.sh": "exit 1"},
        {"build.sh": "true", "lib.py": "COST = 1.01"},
        {"lib.py": "COST = 1.2"},
        {},
    )
    ran = repo.bisect(TEST, "--good", commits[0])
    assert (ran.code, ran.report["kind"], ran.report["commit"]) == (0, "slowdown", commits[3]), ran


@pytest.mark.parametrize(
    ("values", "test", "said"),
    [
        ((2, 2), TEST, "goes wrong there too"),
        ((1, 1), TEST, "neither fails nor measures"),
        ((1, 2), "test_a.py::test_b", "has no test"),
    ],
)
def test_ends_that_are_not_what_they_are_said_to_be(repo, values, test, said):
    commits = history(repo, *(PROJECT | CHECK | {"lib.py": f"VALUE = {n}"} for n in values))
    ran = repo.bisect(test, "--good", commits[0])
    assert (ran.code, ran.report) == (2, None), ran
    assert said in ran.err
