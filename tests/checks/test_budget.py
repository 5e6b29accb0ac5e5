"""--check-budget, with the simulated compute-sanitizer of stand_in.py."""

import subprocess

import pytest

from gpumatrix.engine.check_budget import priority
from gpumatrix.engine.nearness import Likelihood
from gpumatrix.store.check_queries import LastCheck

pytestmark = pytest.mark.cpu_only


TEST = """
import stand_in
import time

def test_{0}():
    time.sleep(0.3)
    if (NOTES / "{0}").exists():
        stand_in.report("kernel", "kernels.py:1")
"""


def commit(project):
    for words in (["add", "."], ["-c", "user.name=a", "-c", "user.email=a@b.c", "commit", "-qm."]):
        subprocess.run(["git", *words], cwd=project.root, check=True)


@pytest.fixture(scope="module")
def nights(shared_project, with_stand_in):
    """Each has time for one test. The first finds a bug, and the third has a change."""
    project = shared_project
    matrix = f"""
        version: 1
        suites: {{all: {{env: {{{with_stand_in(project)}}}}}}}
        profiles: {{nightly: {{hardware: [cpu], variants: [racecheck], check_budget: 0.1}}}}
    """
    files = {f"test_{name}.py": TEST.format(name) for name in ("one", "two", "three")}
    project.write({**files, "hardware_matrix.yaml": matrix, ".gitignore": "__pycache__\n.*_cache"})
    subprocess.run(["git", "init", "-qb", "main"], cwd=project.root, check=True)
    commit(project)
    nightly = ("--profile", "nightly", "--workers-per-device", "1")
    (project.notes / "one").touch()
    nights = [project.run(*nightly)]
    (project.notes / "one").unlink()
    nights.append(project.run(*nightly))
    project.write({"test_three.py": TEST.format("three") + "# changed"})
    commit(project)
    return [*nights, project.run(*nightly)]


def taken(night):
    return {name[5:]: how for name, how in night.outcomes().items() if how != "skipped"}


def test_a_failure_is_checked_again_and_the_rotation_goes_on(nights):
    assert taken(nights[0]) == {"one": "failed"}, nights[0]
    assert taken(nights[1]) == {"one": "passed", "three": "passed"}, nights[1]


def test_the_test_nearest_the_change_goes_before_one_never_checked(nights):
    assert (taken(nights[2]), nights[2].code) == ({"three": "passed"}, 0), nights[2]


def test_what_was_left_out_is_said_and_the_night_is_history(nights, shared_project):
    assert "left out 2 of 3 tests" in nights[2].out
    assert not nights[2].report["run"]["partial"]
    history = shared_project.run(command="history")
    assert history.code == 0, history
    assert "test_two" not in history.out and "test_one" not in history.out, history


def test_the_order():
    far, near = Likelihood.UNRELATED, Likelihood.IMPORTS_A_CHANGE
    order = [
        priority(far, LastCheck(9, failed=True)),
        priority(near, LastCheck(9, failed=False)),
        priority(far, None),
        priority(far, LastCheck(3, failed=False)),
        priority(Likelihood.BESIDE_A_CHANGE, LastCheck(4, failed=False)),
    ]
    assert order == sorted(set(order))
