"""Suites that run a command: real ctest, and scripts."""

import pytest

from tests.gate.repositories import Repo
from tests.projects import is_gone
from tests.store.servers import program

CMAKE = """
    cmake_minimum_required(VERSION 3.21)
    project(native NONE)
    enable_testing()
    add_test(NAME ok COMMAND true)
    add_test(NAME wrong COMMAND sh -c "echo off by one; exit 1")
    add_test(NAME known COMMAND false)
    add_test(NAME once COMMAND mkdir $NOTES/once)
    add_test(NAME hangs COMMAND sleep 100)
    add_test(NAME missing COMMAND ./nothing)
    add_test(NAME off COMMAND false)
    add_test(NAME skips COMMAND sh -c "exit 77")
    set_tests_properties(once PROPERTIES WILL_FAIL ON)
    set_tests_properties(hangs PROPERTIES TIMEOUT 0.1)
    set_tests_properties(off PROPERTIES DISABLED ON)
    set_tests_properties(skips PROPERTIES SKIP_RETURN_CODE 77)
"""
MATRIX = """
    version: 1
    suites:
      native:
        setup: cmake -B build
        command: >-
          echo "$GPUMATRIX_DEVICES" >> $NOTES/runs;
          ctest --test-dir build --output-junit "$GPUMATRIX_JUNIT"
        gpus: 2
      hangs: {command: 'sleep 100 & echo $! > $NOTES/child; wait', timeout: 0.5}
      wide: {command: "true", gpus: 3}
    rules:
      - {id: known, tests: "known::*", expect: fail, reason: Known.}
"""


def script(**bodies):
    cases = "".join(
        f'<testcase classname="k" name="{name}">{body}</testcase>' for name, body in bodies.items()
    )
    return f"echo '<testsuite>{cases}</testsuite>' > \"$GPUMATRIX_JUNIT\"\n"


@pytest.fixture(scope="module")
def ran(shared_project):
    program("ctest")
    shared_project.write({"CMakeLists.txt": CMAKE, "hardware_matrix.yaml": MATRIX})
    return shared_project.run("--hardware", "L4")


def of(ran, suite):
    return {r["test"]: r["outcome"] for r in ran.results if r["suite"] == suite}


def test_ctest(ran):
    outcomes = of(ran, "native")
    assert outcomes.pop("hangs::hangs") in ("failed", "timeout")  # ctest 3.25 does not say which
    assert outcomes == {
        "ok::ok": "passed",
        "wrong::wrong": "failed",
        "known::known": "xfailed",
        "once::once": "flaky",
        "missing::missing": "error",
        "off::off": "skipped",
        "skips::skips": "skipped",
    }
    assert "off by one" in ran.result("wrong")["message"]
    assert ran.code == 1


def test_all_retries_share_one_run_of_the_command(ran, shared_project):
    assert len(ran.result("wrong")["attempts"]) == len(ran.result("missing")["attempts"]) == 2
    runs = shared_project.lines("runs")
    assert len(runs) == 2
    assert all(len(set(run.split(","))) == 2 for run in runs)


def test_a_command_that_hangs_is_ended_with_its_children(ran, shared_project):
    assert of(ran, "hangs") == {"(command)": "timeout"}
    assert is_gone(*shared_project.lines("child"))


def test_too_few_devices_are_named(ran):
    (incident,) = ran.incidents("missing_hardware")
    assert "needs 3 L4 on one node; the pool has at most 2" in incident["message"]


@pytest.mark.cpu_only
def test_the_gate_and_bisect_take_a_command(joined):
    repo, old = Repo(joined.root), '<failure message="old"/>'
    matrix = "version: 1\nsuites: {native: {command: sh check.sh}}"
    files = {"hardware_matrix.yaml": matrix, ".gitignore": ".gpumatrix"}
    good = repo.commit({**files, "check.sh": script(a="", b=old)})
    repo.git("switch", "-qc", "change")
    bad = repo.commit({"check.sh": script(a='<failure message="new"/>', b=old)})
    repo.commit({"README": ""})
    gate = joined.run("--base", "main", "--hardware", "cpu", command="gate")
    findings = {finding["test"]: finding["kind"] for finding in gate.report["findings"]}
    assert (gate.code, findings) == (1, {"k::a": "new_failure", "k::b": "broken_on_base"})
    found = joined.run(*joined.options, "k::a", "--good", good, "--hardware=cpu", command="bisect")
    assert (found.code, bad[:10] in found.out.splitlines()[-1]) == (0, True), found
