"""What a fingerprint holds, and how edits are told from a run's own files. No Ray."""

import dataclasses
import json
import os
import shutil
import time

import pytest

from gpumatrix.engine import snapshot
from gpumatrix.engine.snapshot import Snapshot
from gpumatrix.engine.tree_watch import TreeWatch, without_own_writes
from gpumatrix.model import Fingerprint, Run, Target
from gpumatrix.model.fingerprint import disproof
from gpumatrix.node.agent import variables
from gpumatrix.node.worker.installation import packages_on
from tests.gate.repositories import Repo

TARGET = Target("unit", "default", "H100")


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "one").mkdir()
    repo = Repo(tmp_path / "one")
    repo.commit({".gitignore": "*.so\nbuild\ndata\n", "lib.py": "A = 1", "sub/test_a.py": ""})
    repo.write({"new.py": "1", "ext.so": "1", "table.txt": "1"})
    return repo


def identity(root, outputs=()):
    return Snapshot.take(root, outputs).fingerprint()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"lib.py": "A = 2"}, "tree (tracked files)"),
        ({"lib.py": None}, "tree (tracked files)"),
        ({"new.py": "2"}, "tree (new.py)"),
        ({"table.txt": None}, "tree (table.txt)"),
        ({"ext.so": "2"}, "ignored (ext.so)"),
        ({"build/lib/more.so": "2"}, "ignored (build/lib/more.so)"),
    ],
)
def test_every_kind_of_input_is_part_of_the_tree(repo, change, said):
    before = identity(repo.path)
    repo.write(change)
    assert disproof([before], [identity(repo.path)]) == f"it differs in {said}"


def test_caches_logs_reports_and_the_same_content_again_are_no_change(repo):
    repo.write({".gpumatrixignore": "dumps/"})
    before = identity(repo.path)
    names = ["run.log", "__pycache__/a.pyc", ".coverage.7", "dumps/a.pt", "out.json", ".cache/a"]
    repo.write(dict.fromkeys(names, "x") | {"lib.py": "A = 1", "ext.so": "1"})
    assert identity(repo.path, ["out.json"]) == before


def test_a_change_that_git_was_told_to_overlook_counts(repo):
    before = identity(repo.path)
    repo.git("update-index", "--assume-unchanged", "lib.py")
    assert identity(repo.path) == before
    repo.write({"lib.py": "A = 2"})
    assert identity(repo.path) != before


def test_a_project_in_a_folder_depends_on_its_whole_repository(repo):
    before = identity(repo.path / "sub")
    repo.write({"lib.py": "A = 2"})
    assert identity(repo.path / "sub") != before


def test_checkouts_with_their_own_builds_have_one_tree(repo, tmp_path):
    other = shutil.copytree(repo.path, tmp_path / "two", copy_function=shutil.copy)
    assert identity(other) == identity(repo.path)
    (other / "ext.so").write_text("built elsewhere")
    assert identity(other).differences(identity(repo.path)) == [("ignored", "ext.so")]


def test_a_large_data_folder_is_one_entry_that_still_shows_a_change(repo, monkeypatch):
    repo.write({f"data/{n % 3}/{n}.npy": "1" for n in range(300)})
    before = identity(repo.path)
    assert set(before.ignored) == {"ext.so", "data/"}
    repo.write({"data/1/1.npy": "22"})
    assert before.differences(identity(repo.path)) == [("ignored", "data/")]
    monkeypatch.setattr(snapshot, "_MOST_FILES", 100)
    assert "too many to compare" in disproof([identity(repo.path)], [identity(repo.path)])


def test_each_stored_fingerprint_needs_its_like_and_none_proves_nothing():
    old, new = (Fingerprint(packages={"torch": v}, driver={"version": v}) for v in "12")
    assert disproof([old], [new, old]) is None
    assert disproof([old, new], [new]) == "it differs in packages (torch) and in driver (version)"
    assert disproof([], [new])
    assert disproof([new], [])


@pytest.fixture
def watch(repo):
    watch = TreeWatch(repo.path, ())
    watch.wait()
    time.sleep(0.02)  # the times of files are coarse
    yield watch
    watch.close()


def edits(watch):
    watch.look()
    return watch.incident() and watch.incident().message


@pytest.mark.parametrize("name", ["lib.py", "new.py", "ext.so", "sub/conftest.py"])
def test_an_edit_during_a_run_is_named_also_if_it_is_undone(repo, watch, name):
    file = repo.path / name
    before = file.read_text() if file.exists() else None
    repo.write({name: "edited"})
    watch.look()
    repo.write({name: before})
    assert f"tree: {name}." in edits(watch)


def test_what_a_run_builds_and_writes_is_no_edit(repo, watch):
    watch.expect({TARGET: True})
    repo.write({"ext.so": "built", "new.py": "generated"})
    watch.collected(TARGET)
    repo.write({"table.txt": "2", "out.npy": "", "build/jit.so": "", "lib.py": "A = 1"})
    assert edits(watch) is None


def test_only_what_was_written_while_a_run_lived_is_its_own(repo, watch):
    then, started = watch.snapshot.fingerprint(), time.time() - 0.015
    repo.write({"table.txt": None, "out.npy": "1", "build/jit.so": "1"})
    watch.look()
    run = Run(started=started, heartbeat=time.time(), request=watch.remember({}))

    def differences(run):
        now = without_own_writes(Snapshot.take(repo.path), run, then, ())
        return [name for _, name in then.differences(now)]

    assert differences(run) == []
    assert len(differences(dataclasses.replace(run, request={"written": None}))) == 3
    time.sleep(0.02)
    (repo.path / "build/jit.so").write_text("2")
    (repo.path / "new.py").write_text("2")
    assert differences(run) == ["new.py", "build/jit.so"]


def counted(inherited, given=None, project="/a"):
    return variables.fingerprint_of(inherited, given or {}, project)


def test_variables_of_a_shell_or_a_job_do_not_count_and_all_others_do():
    job = {"SHLVL": "2", "GITHUB_RUN_ID": "7", "CI_JOB_TOKEN": "x", "SSH_TTY": "/dev/pts/1"}
    assert counted(job | {"PYTHONPATH": "/b/src"}, project="/b") == counted(
        {"PYTHONPATH": "/a/src"}
    )
    for name in ("KLIB_INTERPRET", "CI_FAST", "TRITON_INTERPRET", "MAX_TOKENS"):
        assert counted({name: "1"}) != counted({name: "0"})
    assert counted({}, {"TMPDIR": "/x"}) != counted({}, {"TMPDIR": "/y"})
    assert counted({"GPUMATRIX_IGNORE_VARIABLES": "A,JOB_*", "JOB_NO": "1"}) == counted({})


def test_nothing_that_is_stored_tells_a_secret():
    assert counted({"DB_PASSWORD": "1234"}) == counted({"DB_PASSWORD": "9876"}) != counted({})
    assert counted({"HF_TOKEN": "a" * 30}) != counted({"HF_TOKEN": "b" * 30})
    one, two = (counted({"DB_URL": f"db://me:{word}@host"}) for word in ("hunter2", "hunter3"))
    assert [name for name in one if one[name] != two[name]] == [variables.VALUES]
    assert "hunter" not in json.dumps(one)


def test_a_package_that_is_built_again_under_one_version_differs(tmp_path):
    (tmp_path / "numpy-2.1.dist-info").mkdir()
    (folder := tmp_path / "triton-3.6.dist-info").mkdir()
    (folder / "direct_url.json").write_text("{}")
    seen = []
    for build in "ab":
        (folder / "RECORD").write_text(f"triton/_C.so,sha256={build},1\n")
        seen.append(packages_on([os.fspath(tmp_path)], "/project"))
    assert seen[0]["numpy"] == seen[1]["numpy"] == "2.1"
    assert seen[0]["triton"] != seen[1]["triton"]
