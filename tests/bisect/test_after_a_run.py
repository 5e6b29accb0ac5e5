"""A real run that bisects itself, and ``bisect --run``, after nights that are only stored."""

import json

import pytest

from gpumatrix.store import Store
from tests.bisect.projects import earlier, failed, project
from tests.gate.projects import CLOCK, USE_THE_CLOCK, GitProject
from tests.history.nights import result, timed

pytestmark = pytest.mark.cpu_only

SUBJECT = "Round <b>down</b> ``` [red]"
PROJECT = project(["t"])
TESTS = """
    import lib
    def test_code(): assert lib.VALUE == 1
    def test_data(): open("/no/such/data")
"""


def afterwards(repo, *arguments):
    report = repo.project.notes / "bisect.json"
    options = [*repo.project.options, "--json", report]
    ran = repo.project.run(*options, "--run", *arguments, command="bisect")
    assert report.exists(), ran
    ran.report = json.loads(report.read_text())
    return ran


def found(searches):
    return {one["test"]: (one["commit"] or {}).get("id", one["status"]) for one in searches}


@pytest.fixture(scope="module")
def nightly(shared_project):
    repo = GitProject(shared_project)
    files = {"t/test_a.py": TESTS, "t/test_b.py": "def test_b(): pass", "t/lib.py": "VALUE = 1"}
    good = repo.commit(PROJECT | files)
    repo.unbuilt = repo.commit({"build.sh": "exit 1"})
    repo.commit({"build.sh": "true"})
    repo.culprit = repo.commit({"t/lib.py": "VALUE = 2", "t/test_b.py": "import gone"}, SUBJECT)
    tests = ("t/test_a.py::test_code", "t/test_a.py::test_data", "t/test_b.py::test_b")
    earlier(repo, (good, *(result(test, on="cpu") for test in tests)))
    repo.before, notes = repo.snapshot(), shared_project.notes
    reports = ["--markdown", notes / "r.md", "--html", notes / "r.html"]
    repo.ran = shared_project.run("--profile", "nightly", "--retries=0", *reports)
    return repo


def test_a_run_names_the_commit_past_one_that_does_not_build(nightly):
    searches = nightly.ran.report["history"]["bisections"]
    assert found(searches) == {
        "t/test_a.py::test_code": nightly.culprit,
        "t/test_a.py::test_data": "environment",
        "t/test_b.py": nightly.culprit,
    }, nightly.ran
    assert searches[0]["marks"][nightly.unbuilt] == "skip"


def test_verdict_checkout_and_history_stay_as_they_are(nightly):
    assert (nightly.ran.code, nightly.ran.report["verdict"]) == (1, "fail")
    assert nightly.snapshot() == nightly.before
    with Store.open(str(nightly.path / ".gpumatrix")) as store:
        assert [run.id for run in store.runs()] == [2, 1]


def test_the_time_of_bisecting_is_among_the_runs_gpu_minutes(nightly):
    with Store.open(str(nightly.path / ".gpumatrix")) as store:
        seconds = store.run(2).gpu_seconds
    assert seconds.steps.keys() == {"head", "bisect"}
    assert sum(seconds.steps.values()) == pytest.approx(seconds.held, abs=0.01)
    assert f"and {seconds.steps['bisect']:,.0f} device seconds" in nightly.ran.err


def test_each_report_shows_the_commit_as_text(nightly):
    notes, line = nightly.project.notes, f"broken by {nightly.culprit[:10]} {SUBJECT} (test)"
    assert line in nightly.ran.out
    assert line in (notes / "r.md").read_text().partition("````")[2]
    page = (notes / "r.html").read_text()
    assert "Round &lt;b&gt;down" in page
    assert "<b>down" not in page


def test_a_stored_run_s_regression_is_bisected(repo):
    test = "import clock\ndef test_a(gpu_benchmark): gpu_benchmark(lambda: clock.work({}))"
    files = {"t/clock.py": CLOCK, "t/conftest.py": USE_THE_CLOCK, "t/test_a.py": test.format(1)}
    good, culprit = repo.commit(PROJECT | files), repo.commit({"t/test_a.py": test.format(1.2)})
    points = [(good, 1.0)] * 5 + [(culprit, 1.2)] * 3
    absent = timed(1.0, on="H100"), timed(1.2, on="H100")
    key = {"on": "cpu", "test": "t/test_a.py::test_a"}
    earlier(repo, *((c, timed(seconds, **key), absent[c == culprit]) for c, seconds in points))
    ran = afterwards(repo, "last")
    searches = ran.report["bisections"]
    assert (ran.code, found(searches)) == (0, {key["test"]: culprit, absent[0].test: "open"}), ran
    assert "no H100 is in the pool" in ran.out


def test_the_budget_ends_a_trial_that_would_not_end(repo):
    good = repo.commit(PROJECT | {"t/test_a.py": "import time\ndef test_a(): time.sleep(9999)"})
    test = {"test": "t/test_a.py::test_a", "on": "cpu"}
    earlier(repo, (good, result(**test)), (repo.commit({}), failed(**test)))
    ran = afterwards(repo, "2", "--bisect-budget", "2")
    (search,) = ran.report["bisections"]
    assert (ran.code, search["status"], search["marks"]) == (0, "open", {}), ran
    assert "1 not tried" in ran.err
    assert search["note"] == "the budget ran out"


def test_an_old_commits_secret_that_is_gone_leaves_its_search_open(repo):
    matrix = "version: 1\nsuites: {s: {paths: [t], env: {TOKEN: '%s'}}}\nprofiles: {nightly: {}}"
    files = {"hardware_matrix.yaml": matrix % "${GONE}", "t/test_a.py": "def test_a(): pass"}
    good, bad = repo.commit(files), repo.commit({})
    repo.commit({"hardware_matrix.yaml": matrix % "none"})
    test = {"test": "t/test_a.py::test_a", "on": "cpu"}
    earlier(repo, (good, result(**test)), (bad, failed(**test)))
    ran = afterwards(repo, "2")
    (search,) = ran.report["bisections"]
    assert (ran.code, search["status"]) == (0, "open"), ran
    assert f"at commit {bad[:10]}, suite 's': env.TOKEN takes ${{GONE}}" in search["note"]
