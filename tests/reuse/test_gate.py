"""A nightly that records, and gates that reuse, through the command line."""

import pytest

from tests.gate.projects import GitProject, findings

pytestmark = pytest.mark.cpu_only


FILES = {
    "hardware_matrix.yaml": """
        version: 1
        profiles:
          nightly: {record_inputs: true}
          gate: {reuse: true, autotune: recorded}
        rules:
          - {id: mul, tests: "*test_mul", unless: {marker: filterwarnings}, expect: skip, reason: x}
    """,
    "lib.py": "def add(a, b):\n    return a + b\n\ndef mul(a, b):\n    return a * b\n",
    "test_add.py": "import lib\ndef test_add(): assert lib.add(2, 3) == 5",
    "test_mul.py": """
        import ctypes, lib, pytest

        @pytest.mark.filterwarnings("default")
        def test_mul(): assert lib.mul(2, 3) == 6
        def test_skipped(): pytest.skip("not here")
        def test_unseen(): assert ctypes.CDLL(None).access(b"$NOTES/broken", 0)
    """,
    "test_absent.py": "import pytest\npytest.importorskip('absent')",
}


@pytest.fixture(scope="module")
def repo(shared_project):
    repo = GitProject(shared_project)
    repo.commit(FILES)
    assert nightly(repo).code == 0
    # The recorded commit is older than the base.
    repo.commit({"lib.py": f"# A remark.\n{FILES['lib.py']}"})
    return repo


@pytest.fixture(autouse=True)
def restored(repo):
    yield
    repo.git("checkout", "-q", ".")
    repo.git("clean", "-qf")


def nightly(repo):
    return repo.project.run("--profile=nightly", "--hardware=cpu")


def gate(repo, changes, *more):
    repo.write(changes)
    return repo.gate("--profile=gate", "-v", *more)


def ran(gated):
    return {r["test"].partition("::")[2] for r in gated.results if r["reused"] is None}


def test_with_no_changed_input_no_device_is_leased(repo):
    gated = gate(repo, {"README.md": "Words."})
    assert (gated.code, ran(gated)) == (0, set()), gated
    assert {result["reused"] for result in gated.results} == {1}
    assert gated.outcomes()["test_skipped"] == gated.outcomes()["test_absent.py"] == "skipped"
    assert gated.outcomes()["test_mul"] == "passed"  # though no process has seen its marker
    assert "5 of 5 results reused from run 1" in gated.out
    assert "is ours" not in gated.err
    assert gated.report["run"]["gpu_seconds"]["reuse_saved"] > 0


def test_a_changed_function_runs_its_tests_and_not_the_base(repo):
    gated = gate(repo, {"lib.py": FILES["lib.py"].replace("a + b", "b + a")})
    assert (gated.code, ran(gated) - {""}) == (0, {"test_add"}), gated
    assert gated.err.count("is ours") == 1
    assert repo.project.run("test_add.py", "--inputs", command="why").out.splitlines()[1:3] == [
        "test_add.py::test_add on cpu: passed",
        "  not reused: add in lib.py has changed",
    ]
    assert "reused from run 1" in repo.project.run("*test_mul", command="why").out
    refused = repo.project.run("test_other", command="why")
    assert refused.code == 2 and "has no test 'test_other'" in refused.err


def test_a_break_blocks_and_a_new_test_runs(repo):
    changes = {"lib.py": FILES["lib.py"].replace("*", "+"), "test_new.py": "def test_new(): pass"}
    gated = gate(repo, changes)
    assert (gated.code, findings(gated)) == (1, {"test_mul": "new_failure"}), gated
    assert ran(gated) - {""} == {"test_mul", "test_new"}


def test_another_policy_reuses_nothing(repo):
    gated = gate(repo, {}, "--autotune=first")
    assert all(result["reused"] is None for result in gated.results)
    assert "run 1 had --autotune full, not first" in gated.out, gated


def test_the_next_nightly_reports_a_miss_and_a_gate_then_runs_that_test(repo):
    (repo.project.notes / "broken").touch()
    (miss,) = nightly(repo).incidents("reuse_miss")
    assert miss["message"].splitlines()[1:] == ["test_mul.py::test_unseen: passed then, failed now"]
    assert ran(gate(repo, {})) - {""} == {"test_unseen"}
