"""Night after night on a real store and a real repository. A function stands in for the pool."""

import contextlib
import dataclasses
import json
from types import SimpleNamespace

import pytest

from gpumatrix.cli import main, self_bisect
from gpumatrix.cli.publish import Outputs
from gpumatrix.model import Fingerprint, Target
from gpumatrix.model.bisections import Mark
from gpumatrix.model.gpu_seconds import GpuSeconds
from gpumatrix.report import history as history_report
from gpumatrix.store import pruning, spending_queries
from gpumatrix.store.fingerprints import add_fingerprint
from gpumatrix.workflows import history
from gpumatrix.workflows.bisect.bisector import Trial
from gpumatrix.workflows.bisect.nightly import Nightly
from gpumatrix.workflows.gate.repository import Repository
from tests.bisect.projects import failed
from tests.gate.repositories import Repo
from tests.history.nights import BENCHMARK, night, result, timed

A, B = "t.py::a", "t.py::b"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    repo = Repo(tmp_path_factory.mktemp("bisected"))
    repo.commits = [repo.commit({}, f"step {number}") for number in range(9)]
    repo.git("checkout", "-q", repo.commits[0])
    repo.commits.append(repo.commit({}, "pushed away"))
    repo.git("checkout", "-q", "main")
    return repo


class Nights:
    def __init__(self, store, repo):
        self.store, self.path, self.commits = store, repo.path, [*repo.commits, "f" * 40]

    def add(self, commit, *results, **fields):
        self.run = self.store.run(
            night(self.store, *results, commit=self.commits[commit], **fields)
        )
        return self.run

    def bisect(self, culprits, trials=100, fails=None):
        """Returns each trial's commit and number of tests. A trial takes one second."""
        made = []

        def attempt(commit, cases):
            made.append((number := self.commits.index(commit), len(cases)))
            if fails and len(made) == 3:
                raise fails
            marks = (number >= culprits[case.search.test] for case in cases)
            return [Trial(Mark.BAD, ratio=1.2) if bad else Trial(Mark.GOOD) for bad in marks]

        nightly = Nightly(self.store, Repository(self.path), self.run)
        nightly.search(attempt, lambda: trials - len(made), lambda *_: None)
        return made

    def summary(self, run=None):
        run = run or self.run
        return history.with_searches(self.store, run, history.summarize(self.store, run.id))

    def found(self, run=None):
        return {
            one.test: self.commits.index(one.commit.id) if one.commit else one.status
            for one in self.summary(run).bisections
        }

    def told(self):
        return history_report.text(self.summary())


@pytest.fixture
def nights(store, repository):
    return Nights(store, repository)


def test_failures_share_their_trials_and_are_sought_once(nights):
    nights.add(0, result(A), result(B))
    second = nights.add(8, failed(A), failed(B, "other"))
    made = nights.bisect({A: 3, B: 4})
    assert made[:5] == [(8, 2), (0, 2), (4, 2), (2, 2), (3, 2)]
    assert nights.found() == {A: 3, B: 4}
    assert f"broken by {nights.commits[3][:10]} step 3 (test)" in nights.told()
    nights.add(8, failed(A), result(B))
    assert nights.found() == {A: 3}
    assert nights.bisect({}) == []
    assert nights.found(second) == {A: 3, B: 4}


def test_searches_and_their_time_are_kept_in_each_database(any_store, repository):
    nights = Nights(any_store, repository)
    nights.add(0, result(A))
    run = nights.add(8, failed(A))
    any_store.update_run(dataclasses.replace(run, gpu_seconds=GpuSeconds(5, tests=5)))
    nights.bisect({A: 3}, trials=3)
    nights.bisect({A: 3})
    spending_queries.add_to_run(any_store, run.id, GpuSeconds(2, idle=2, steps={"bisect": 2}))
    assert nights.found() == {A: 3}
    assert any_store.run(run.id).gpu_seconds == GpuSeconds(7, tests=5, idle=2, steps={"bisect": 2})


def test_a_flood_with_one_cause_is_searched_by_a_few_and_confirmed_by_all(nights):
    tests = [f"t.py::t[{number}]" for number in range(100)]
    nights.add(0, *map(result, tests))
    nights.add(8, *map(failed, tests))
    culprits = dict.fromkeys(tests, 5) | {tests[-1]: 7}
    made = nights.bisect(culprits)
    assert nights.found() == culprits
    assert [trial for trial in made if trial[1] > 8] == [(5, 92), (4, 91)]


@pytest.mark.parametrize(
    ("fails", "why"),
    [(None, "the budget ran out"), (KeyboardInterrupt, "interrupted"), (OSError, "it stopped")],
)
def test_an_open_search_goes_on_the_next_night_even_after_pruning(nights, fails, why):
    first = nights.add(0, result(A))
    nights.add(8, failed(A))
    with pytest.raises(fails) if fails else contextlib.nullcontext():
        nights.bisect({A: 3}, trials=3, fails=fails)
    assert nights.found() == {A: "open"}
    assert why in nights.told()
    assert f"{8 if fails else 4} commits are left" in nights.told()
    second = nights.run
    nights.add(8, failed(A))
    pruning.prune(nights.store, [first.id, second.id])
    assert not {0, 8} & {commit for commit, _ in nights.bisect({A: 3})}
    assert nights.found() == {A: 3}


@pytest.mark.parametrize("test", [A, "t.py"])
def test_a_commit_is_not_blamed_for_a_later_failure_or_on_another_track(nights, test):
    well = result(A)  # a file has no result of its own while it can be imported
    nights.add(0, well)
    nights.add(2, failed(test))
    nights.bisect({test: 1})
    nights.add(2, failed(test))
    assert nights.found() == {test: 1}
    assert nights.found(nights.add(2, failed(test), branch="topic")) == {}
    assert nights.found(nights.add(3, failed(test, "another cause"))) == {}
    nights.add(4, well)
    nights.add(6, failed(test))
    assert nights.found() == {}
    nights.bisect({test: 6})
    assert nights.found() == {test: 6}


def test_a_failure_from_a_night_without_a_budget_is_sought_in_that_night_s_range(nights):
    for commit, outcome in [(0, result), (2, result), (3, failed), (8, failed)]:
        nights.add(commit, outcome(A))
    assert nights.bisect({A: 3}) == [(3, 1), (2, 1)]
    assert nights.found() == {A: 3}


def test_a_test_that_would_use_up_the_budget_holds_up_no_other(nights):
    nights.add(0, result(A), result(B))
    nights.add(8, failed(A, duration=600), failed(B))
    assert {number for _, number in nights.bisect({B: 2})} == {1}
    assert nights.found() == {A: "open", B: 2}
    assert "one trial takes 1800 s" in nights.told()


def test_a_changed_environment_is_named(nights):
    for commit, outcome, torch in [(0, result, "2.9"), (8, failed, "2.10")]:
        parts = Fingerprint(tree={"commit": str(commit)}, packages={"torch": torch, "ray": "2"})
        run = nights.add(commit, outcome(A))
        add_fingerprint(nights.store, run.id, Target("s", "default", "H100"), parts)
    assert len(nights.bisect({A: 0})) == 2
    assert "not the code: the environment changed" in nights.told()
    assert "against run 1, it differs in packages (torch)\n" in nights.told() + "\n"


@pytest.mark.parametrize(
    ("good", "outcome", "status", "said"),
    [
        (9, "passed", "undecided", "is not in the history of"),
        (10, "passed", "open", "this clone lacks ffffffffff"),
        (0, "skipped", "undecided", "no commit is known"),
    ],
)
def test_runs_with_no_range_between_them(nights, good, outcome, status, said):
    nights.add(good, result(A, outcome))
    nights.add(8, failed(A))
    assert (nights.bisect({}), nights.found()) == ([], {A: status})
    assert said in nights.told()


def test_a_shallow_clone_says_what_to_do_and_then_goes_on(nights, repository, tmp_path):
    nights.path = tmp_path / "clone"
    repository.git("clone", "-q", "--depth=1", repository.path.as_uri(), nights.path)
    nights.add(0, result(A))
    nights.add(8, failed(A))
    assert nights.bisect({}) == []
    assert "git fetch --unshallow" in nights.told()
    Repo(nights.path, create=False).git("fetch", "-q", "--unshallow")
    nights.bisect({A: 6})
    assert nights.found() == {A: 6}


@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_the_reports_have_what_was_found_before_it_stopped(nights, error, monkeypatch, tmp_path):
    def run_in(self, session, deadline, on_trial):
        def attempt(commit, cases):
            if commit != nights.commits[8]:
                raise error
            return [Trial(Mark.BAD)]

        self.search(attempt, lambda: 1, on_trial)

    nights.add(0, result(A))
    run, report = nights.add(8, failed(A)), tmp_path / "report.json"
    request, nothing = SimpleNamespace(root=nights.path), lambda: None
    session = SimpleNamespace(
        store=nights.store,
        request=request,
        gpu_seconds=lambda restart=False: GpuSeconds(),
        restore_reports=nothing,
    )
    monkeypatch.setattr(Nightly, "run_in", run_in)
    self_bisect.after_run(session, run, 60, Outputs(json=report))
    (search,) = json.loads(report.read_text())["history"]["bisections"]
    assert (search["status"], search["marks"]) == ("open", {run.commit: "bad"})
    assert nights.store.run(run.id) == run


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("", "give a test and --good"),
        ("--run 1", "had uncommitted changes"),
        ("--run 2", "there is no run 2"),
        ("--run yesterday", "neither a run's number"),
        ("--run last --good v1", "leave out TEST, --good"),
        ("--run last --bisect-budget nan", "is not 0 or more"),
    ],
)
def test_wrong_usage(nights, capsys, arguments, said):
    nights.add(8, failed(A), dirty=True)
    with pytest.raises(SystemExit, match="2"):
        main(["bisect", "--store", nights.store.location, *arguments.split()])
    assert said in capsys.readouterr().err


def test_regressions_are_sought_over_their_change_point(nights):
    other = "b.py::test_other"
    for commit, seconds in [(2, 1.0)] * 6 + [(6, 1.2), (7, 1.2), (8, 1.2)]:
        nights.add(commit, timed(seconds), timed(seconds, test=other))
    assert nights.bisect({BENCHMARK: 4, other: 4}) == [(6, 2), (4, 2), (3, 2)]
    nights.add(8, timed(1.2), timed(1.2, test=other))
    assert (nights.bisect({}), nights.found()) == ([], {BENCHMARK: 4, other: 4})
    assert f"slowed by {nights.commits[4][:10]} step 4 (test)" in nights.told()
