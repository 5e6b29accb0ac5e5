"""What a run learns of its branch from git, the CI system, the matrix and its options."""

import subprocess

import pytest

from gpumatrix.engine.beginning import new_run
from gpumatrix.engine.branches import current_branch, default_branch
from gpumatrix.engine.plan import make_plan
from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.targets import Targets
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix, Profile, load_matrix


@pytest.fixture
def git(tmp_path):
    def call(*arguments):
        who = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        subprocess.run(["git", "-C", tmp_path, *who, *arguments], check=True, capture_output=True)

    call("init", "-b", "feature")
    call("commit", "--allow-empty", "-m", "first")
    return call


def test_a_detached_checkout_takes_its_branch_from_the_ci_system(git, tmp_path):
    git("tag", "feature")
    assert current_branch(tmp_path, {"GITHUB_REF_NAME": "other"}) == "feature"
    git("checkout", "--detach")
    for environ, branch in [
        ({}, None),
        ({"GITHUB_HEAD_REF": "", "GITHUB_REF_NAME": "main"}, "main"),
        ({"GITHUB_HEAD_REF": "fix", "GITHUB_REF_NAME": "7/merge"}, "fix"),
        ({"GITHUB_HEAD_REF": "main", "GITHUB_BASE_REF": "main"}, "pull-request/main"),
        ({"GIT_BRANCH": "origin/main"}, "main"),
        ({"BUILD_SOURCEBRANCH": "refs/heads/release/1"}, "release/1"),
    ]:
        assert current_branch(tmp_path, environ) == branch


def test_a_job_of_main_that_checks_out_another_commit_is_not_on_main(git, tmp_path):
    git("checkout", "--detach")
    head, other = (tmp_path / ".git/HEAD").read_text().strip(), "f" * 40
    for environ, branch in [
        ({"GITHUB_REF_NAME": "main", "GITHUB_SHA": head}, "main"),
        ({"GITHUB_REF_NAME": "main", "GITHUB_SHA": other}, "detached/main"),
        ({"CI_COMMIT_REF_NAME": "main", "CI_COMMIT_SHA": other}, "detached/main"),
        ({"GITHUB_HEAD_REF": "fix", "GITHUB_REF_NAME": "7/merge", "GITHUB_SHA": other}, "fix"),
    ]:
        assert current_branch(tmp_path, environ) == branch


def test_the_default_branch_is_the_remotes_head_or_a_usual_name(git, tmp_path):
    assert default_branch(tmp_path) is None
    for name in ("master", "main"):
        git("branch", name)
        assert default_branch(tmp_path) == name
    git("update-ref", "refs/remotes/origin/release/next", "HEAD")
    git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/release/next")
    assert default_branch(tmp_path) == "release/next"


def test_only_a_branchs_name_is_taken(tmp_path):
    file = tmp_path / "hardware_matrix.yaml"
    file.write_text("version: 1\nmain_branch: 2.10\n")
    assert load_matrix(file).main_branch == "2.10"
    file.write_text("version: 1\nmain_branch: release/*\n")
    with pytest.raises(UsageError, match=r"yaml:2: .*not a branch's name"):
        load_matrix(file)
    with pytest.raises(UsageError, match="--branch: 'a b' is not a branch's name"):
        make_plan(Request(root=tmp_path, branch="a b"), Matrix())


def test_a_run_records_its_branches_and_untracked_code_keeps_it_out_of_history(git, tmp_path):
    git("branch", "master")
    matrix = Matrix(profiles={"nightly": Profile("nightly")}, main_branch="trunk")
    request, targets = Request(root=tmp_path, profile="nightly", branch="named"), Targets()
    (tmp_path / "report.json").touch()
    run = new_run(request, Job(), make_plan(request, matrix), matrix, targets)
    assert (run.branch, run.main_branch, run.default_branch) == ("named", "trunk", "master")
    assert run.is_representative
    (tmp_path / "conftest.py").touch()
    run = new_run(request, Job(), make_plan(request, matrix), matrix, targets)
    assert not run.is_representative
    (note,) = targets.incidents
    assert "out of history: the checkout has untracked Python files" in note.message
