import os

import pytest

from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.workflows.gate.repository import Repository
from tests.gate.repositories import Repo


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.first = repo.commit({"a.py": "1", "d/b.py": "1", ".gitattributes": "a.py export-ignore"})
    repo.git("tag", "-a", "v1", "-m", "v1")
    repo.git("checkout", "-q", "-b", "topic")
    repo.commit({"a.py": "2"})
    return repo


def test_the_base_is_where_the_branches_parted(repo):
    repo.git("checkout", "-q", "main")
    repo.commit({"later.py": ""})
    repo.git("checkout", "-q", "topic")
    assert Repository.around(repo.path / "d").merge_base("main") == repo.first


def test_reading_and_exporting_write_nothing(repo, tmp_path):
    repo.write({"new dir/ü\n.py": "", "d/b.py": "2"})
    os.utime(repo.path / ".gitattributes", (1, 1))  # git would like to refresh its index
    before = repo.snapshot()
    repository = Repository.around(repo.path)
    changed = repository.changed_files(repo.first)
    repository.export(repo.first, tmp_path / "base")
    assert repo.snapshot() == before
    assert changed == [repo.path / name for name in ("a.py", "d/b.py", "new dir/ü\n.py")]
    base = Repo(tmp_path / "base", create=False)
    assert (base.path / "a.py").read_text() == "1"
    assert base.git("describe", "--dirty") == "v1"


def test_an_exported_link_leads_to_the_commits_own_file_or_out_of_the_repository(repo, tmp_path):
    (tmp_path / "outside.txt").write_text("outside")
    targets = {"absolute": repo.path / "a.py", "relative": "../a.py", "out": "../../outside.txt"}
    for name, target in targets.items():
        (repo.path / "d" / name).symlink_to(target)
    commit = repo.commit({})
    repo.write({"a.py": "3"})
    Repository.around(repo.path).export(commit, base := tmp_path / "deep" / "base")
    assert [(base / "d" / name).read_text() for name in targets] == ["2", "2", "outside"]


def test_export_from_a_sparse_worktree_inside_a_hook(repo, tmp_path, monkeypatch):
    repo.git("worktree", "add", "-q", tmp_path / "linked", "main")
    Repo(tmp_path / "linked", create=False).git("sparse-checkout", "set", "other")
    monkeypatch.setenv("GIT_INDEX_FILE", ".git/index")
    monkeypatch.setenv("GIT_DIR", ".git")
    Repository.around(tmp_path / "linked").export(repo.first, tmp_path / "base")
    assert (tmp_path / "base/d/b.py").exists()


def test_submodules_are_exported_as_the_commit_has_them(repo, tmp_path):
    library = Repo(tmp_path / "library")
    library.commit({"k.h": "old"})
    repo.git("submodule", "add", "-q", library.path, "third/library")
    base = repo.commit({})
    Repo(repo.path / "third/library", create=False).commit({"k.h": "new"})
    repo.commit({})
    Repository(repo.path).export(base, tmp_path / "moved")
    repo.git("rm", "-q", "third/library")
    Repository(repo.path).export(base, tmp_path / "removed")
    for name in ("moved", "removed"):
        assert (tmp_path / name / "third/library/k.h").read_text() == "old"


def test_a_submodule_that_lacks_the_commit_is_named(repo, tmp_path):
    Repo(repo.path / "sub").commit({})
    repo.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},sub")
    repo.git("commit", "-qm", "point elsewhere")
    with pytest.raises(GpumatrixError, match="the submodule sub does not have the commit 1111"):
        Repository(repo.path).export(repo.git("rev-parse", "HEAD"), tmp_path / "base")


@pytest.mark.parametrize("revision", ["nope", "--all", "", "HEAD:a.py"])
def test_an_unknown_revision(repo, revision):
    with pytest.raises(UsageError, match="--base: unknown revision"):
        Repository(repo.path).merge_base(revision)


def test_a_shallow_clone_is_told_how_to_deepen(repo, tmp_path):
    repo.git("clone", "-q", "--depth=1", "--no-single-branch", repo.path.as_uri(), tmp_path / "c")
    clone = Repository(tmp_path / "c")
    for revision in ("origin/main", "HEAD~1"):
        with pytest.raises(UsageError, match=r"(?s)shallow clone.*fetch-depth: 0"):
            clone.merge_base(revision)
    with pytest.raises(UsageError, match="did you mean origin/main"):
        clone.merge_base("main")
    clone.export(clone.merge_base("HEAD"), tmp_path / "base")
    assert Repo(tmp_path / "base", create=False).git("rev-list", "--count", "HEAD") == "1"


def test_no_repository_and_no_common_history(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    with pytest.raises(UsageError, match="not in a git repository"):
        Repository.around(tmp_path)
    repo.git("checkout", "-q", "--orphan", "alone")
    alone = repo.commit({}, "alone")
    with pytest.raises(UsageError, match="no commit in common"):
        Repository(repo.path).merge_base("main")
    with pytest.raises(UsageError, match="not an earlier commit"):
        Repository(repo.path).between(repo.first, alone)
