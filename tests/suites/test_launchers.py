"""pytest under a launcher: real torchrun, and a script that starts ranks more cheaply."""

import pytest

from tests.projects import is_gone

FILES = {
    "hardware_matrix.yaml": """
        version: 1
        suites:
          ranks: {paths: [test_ranks.py], launcher: sh launch.sh, gpus: 2}
          absent: {paths: [test_ranks.py], launcher: no-such-launcher}
    """,
    "conftest.py": """
        import os
        def pytest_sessionfinish(session):
            if os.environ.get("RANK") == "1":
                session.exitstatus = 7
    """,
    "launch.sh": 'for rank in 0 1; do RANK=$rank WORLD_SIZE=2 "$@" & done; wait',
    "test_ranks.py": """
        import atexit, os, time, pytest
        RANK = int(os.environ["RANK"])
        with open(NOTES / "pids", "a") as pids:
            print(os.getpid(), file=pids)

        def test_passes():
            print("hello")
            assert len(os.environ["GPUMATRIX_DEVICES"].split(",")) == 2

        def test_one_fails(artifacts_dir):
            (artifacts_dir / "state").write_text(str(RANK))
            assert RANK == 0
            time.sleep(1000)

        def test_one_dies():
            if RANK:
                os.abort()

        if RANK:
            def test_only_here(): pass

        def test_last():
            if RANK:
                atexit.register(os.abort)
    """,
}


@pytest.fixture(scope="module")
def ran(shared_project):
    shared_project.write(FILES)
    return shared_project.run("--hardware", "L4", "--retries", "0", "-s")


def test_each_test_has_one_result_that_names_its_rank(ran):
    found = {r["test"]: (r["outcome"], r["message"].partition("\n")[0]) for r in ran.results}
    assert {test.partition("::")[2]: seen for test, seen in found.items()} == {
        "test_passes": ("passed", ""),
        "test_one_fails": ("failed", "AssertionError: assert 1 == 0 [rank 1]"),
        "test_one_dies": (
            "crashed",
            "crashed: the process was killed by SIGABRT (Aborted) [rank 1]",
        ),
        "test_only_here": (
            "error",
            "the ranks collect different tests: rank 1 collected this one, and rank 0 did not",
        ),
        "test_last": ("passed", ""),
    }


def test_the_other_ranks_are_ended(ran, shared_project):
    assert "gpumatrix then ended rank 0" in ran.result("test_one_fails")["message"]
    pids = shared_project.lines("pids")
    assert len(pids) == 6
    assert all(map(is_gone, pids))


def test_a_crash_of_one_rank_at_exit_counts(ran):
    (incident,) = ran.incidents("process_died")
    assert incident["message"].endswith("SIGABRT (Aborted) [rank 1]")
    assert incident["effect"] == "fail"


def test_an_exit_status_that_one_rank_sets_counts(ran):
    assert any("7" in one["message"] for one in ran.incidents("session_failed")), ran


def test_artifacts_and_output_name_their_rank(ran):
    names = [artifact["name"] for artifact in ran.result("test_one_fails")["artifacts"]]
    assert names == ["rank0/state", "rank1/state"]
    assert {"[rank 0] hello", "[rank 1] hello"} <= set(ran.out.splitlines())


def test_a_launcher_that_is_missing_is_named(ran):
    (incident,) = ran.incidents("cannot_start")
    assert "no-such-launcher: not found" in incident["message"]
    assert (incident["suite"], incident["effect"]) == ("absent", "incomplete")


@pytest.mark.cpu_only
def test_torchrun_on_a_machine_without_a_gpu(joined):
    matrix = "version: 1\nsuites: {dist: {launcher: torchrun --nproc-per-node 2, gpus: 2}}"
    tests = """
        import pytest, torch, torch.distributed as dist

        @pytest.fixture(scope="session")
        def rank():
            dist.init_process_group("gloo")
            yield dist.get_rank()
            dist.destroy_process_group()

        @pytest.mark.parametrize("expected", [4, 3])
        def test_sum(rank, expected):
            total = torch.tensor(rank + 1)
            dist.all_reduce(total)
            assert int(total) == expected
    """
    joined.write({"hardware_matrix.yaml": matrix, "test_sum.py": tests})
    ran = joined.run("--hardware", "cpu", "--retries", "0")
    assert ran.outcomes() == {"test_sum[4]": "failed", "test_sum[3]": "passed"}, ran
    assert "assert 3 == 4 [ranks 0, 1]" in ran.result("test_sum[4]")["message"]
