"""One store, filled by real runs of ``project``, and copies of it from moments along the way."""

import sqlite3
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from gpumatrix.store import Store
from tests.gate.projects import GitProject
from tests.projects import Project, Ran, wait_until
from tests.report.real import project as library

#: The ids of the runs. The gate's base has the one that is missing.
FIRST_NIGHTLY, NIGHTLY, GATE, SMOKE = 1, 2, 3, 5


@dataclass
class Scene:
    """Tests only read it. One that writes takes a ``copy`` of the store."""

    project: Project
    commits: dict[str, str] = field(default_factory=dict)  # by their messages
    ran: dict[int, Ran] = field(default_factory=dict)  # by the runs' ids
    moments: dict[str, str] = field(default_factory=dict)  # locations of stores, by name

    @property
    def store(self):
        return self.project.root / ".gpumatrix"

    def html_report(self, run):
        return self.project.notes / f"{run}.html"

    def copy(self, folder):
        folder.mkdir()
        with (
            closing(sqlite3.connect(self.store / "history.db")) as source,
            closing(sqlite3.connect(folder / "history.db")) as copy,
        ):
            source.backup(copy)
        return str(folder)


def build(project):
    scene, repo = Scene(project), GitProject(project)

    def start(run, profile, *more, command="run"):
        options = "--profile", profile, "--html", scene.html_report(run), "--retries=0"
        return project.start(*options, "--workers-per-device=1", *more, command=command)

    def keep(moment):
        scene.moments[moment] = scene.copy(project.notes.parent / moment)

    scene.commits["First"] = repo.commit(library.FIRST, "First")
    scene.ran[FIRST_NIGHTLY] = start(FIRST_NIGHTLY, "nightly", "--no-record-inputs").wait()
    for message, files in library.BY_DAY.items():
        scene.commits[message] = repo.commit(files, message)
    scene.ran[NIGHTLY] = start(NIGHTLY, "nightly").wait()

    repo.git("checkout", "-q", "-b", "topic")
    scene.commits["Change"] = repo.commit(library.CHANGE, "Change")
    options = "--base=main", "--rerun-budget=0", "--fix-search=0"
    with _held(project, lambda: start(GATE, "gate", *options, command="gate")) as gate:
        keep("gate on its base")
    scene.ran[GATE] = gate.wait()

    repo.git("checkout", "-q", "main")
    with _held(project, lambda: start(SMOKE, "smoke")) as smoke:
        with Store.open(str(scene.store), create=False) as store:
            wait_until(lambda: _lacks_only_the_held_test(store))
        keep("running")
        smoke.process.kill()
        smoke.wait()
    scene.ran[SMOKE] = start(SMOKE, "smoke", "--resume").wait()
    assert [ran.code for ran in scene.ran.values()] == [1] * len(scene.ran), scene.ran
    return scene


@contextmanager
def _held(project, start):
    """A command, from the moment when one of its tests waits in ``hold.here()``."""
    hold, held = project.notes / "hold", project.notes / "held"
    held.unlink(missing_ok=True)
    hold.touch()
    try:
        running = start()
        wait_until(lambda: held.exists() or running.process.poll() is not None)
        assert held.exists(), running.wait()
        yield running
    finally:
        hold.unlink()


def _lacks_only_the_held_test(store):
    (run,) = store.runs(profile="smoke")
    assert run.id == SMOKE
    doing = [activity.test for activity in run.activities]
    return doing == ["tests/test_mm.py::test_scale"] and list(store.results(SMOKE, suite="hangs"))
