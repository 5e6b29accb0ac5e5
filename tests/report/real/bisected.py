"""The commits that a nightly has bisected. `_bisect` gives the trials' answers itself."""

from gpumatrix.engine.git import git
from gpumatrix.model.bisections import Mark
from gpumatrix.store import Store
from gpumatrix.workflows.bisect.bisector import Trial
from gpumatrix.workflows.bisect.nightly import Nightly
from gpumatrix.workflows.gate.repository import Repository
from tests.history.nights import BENCHMARK, night, timed
from tests.report.real.scene import NIGHTLY


def _bisect(scene, store, run_id, culprit):
    repository, first_bad = Repository(scene.project.root), scene.commits[culprit]
    good = git(repository.top, "rev-list", f"{first_bad}^").split()

    def attempt(commit, cases):
        trial = Trial(Mark.GOOD if commit in good else Mark.BAD, ratio=1.2)
        return ["no L4 is in the pool" if c.search.hardware == "L4" else trial for c in cases]

    nightly = Nightly(store, repository, store.run(run_id))
    nightly.search(attempt, lambda: 600, lambda *_: None)
    return f"{first_bad[:10]} {culprit} (test)"


def test_the_first_page_names_the_commit_that_a_real_bisection_found(scene, reader_of, tmp_path):
    location, project = scene.copy(tmp_path / "store"), scene.project
    ran = project.run(*project.options, "--run", NIGHTLY, "--store", location, command="bisect")
    named = f"{scene.commits['Round faster'][:10]} Round faster (test)"
    assert f"Broken by {named}" in reader_of(location).open(run=NIGHTLY).texts(".bisected"), ran


def test_a_failure_shows_the_commit_that_broke_it(scene, reader_of, tmp_path):
    location = scene.copy(tmp_path / "store")
    with Store.open(location) as store:
        named = _bisect(scene, store, NIGHTLY, "Round faster")
    reader = reader_of(location).open(run=NIGHTLY)
    assert f"Broken by {named}" in reader.texts(".bisected")
    reader.click("#tests a.id", "test_rounding")
    assert set(reader.texts(".bisected.found")) == {f"Broken by {named}"}
    assert "no L4 is in the pool; 3 commits are left" in reader.text(".bisected.open")


def test_a_regression_shows_the_commit_that_slowed_it(scene, reader_of, store):
    with Store.open(str(scene.store), create=False) as real:
        old, new = scene.commits["First"], real.run(NIGHTLY).commit
    for commit, seconds in [(old, 1.0)] * 5 + [(new, 1.2)] * 3:
        last = night(store, timed(seconds), commit=commit)
    named = _bisect(scene, store, last, "Round faster")
    reader = reader_of(store.location).open()
    reader.find(".folds summary").click()
    assert reader.text(".folds .bisected") == f"Slowed by {named}"
    reader.click(".folds a", BENCHMARK)
    assert reader.text("#changes .bisected") == f"Slowed by {named}"
    assert f"+20.0% {named[:7]}" in reader.find(".chart").get_attribute("data-chart")
    reader.show("phone-light")
    commit = reader.find("#changes .bisected").rect
    assert commit["x"] + commit["width"] <= 390
