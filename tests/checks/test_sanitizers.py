"""memcheck and racecheck, against the simulated tool of stand_in.py."""

import pytest

from gpumatrix.plugin.checks.sanitizer_reports import Reports
from tests.checks.stand_in import OUT_OF_BOUNDS, RACE

pytestmark = pytest.mark.cpu_only


TESTS = """
import os
import stand_in

def test_before():
    assert os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] == "1"
    assert os.environ["GPUMATRIX_EXACT_LINES"] == "1"

def test_bug():
    for thread in range(3):
        stand_in.report("add_kernel", os.path.abspath("kernels.py") + ":43", thread=thread)

def test_after(): pass

def test_untracked():
    stand_in.say("========= Internal Sanitizer Error: Errors might go undetected.\\n=========\\n")
"""
REPORT = "<testsuite><testcase classname='a' name='b'/></testsuite>"


@pytest.fixture(scope="module")
def ran(shared_project, with_stand_in):
    path = with_stand_in(shared_project)
    matrix = f"""
        version: 1
        suites:
          plain: {{paths: [test_a.py], env: {{{path}}}}}
          ranks: {{paths: [test_a.py::test_bug], launcher: env, env: {{{path}}}}}
          blind: {{paths: [test_a.py::test_after], env: {{{path}, STAND_IN_BLIND: "1"}}}}
          broken: {{paths: [test_a.py::test_after], env: {{PATH: $NOTES/broken}}}}
          native: {{command: 'cp report.xml "$GPUMATRIX_JUNIT"'}}
    """
    shared_project.write({"test_a.py": TESTS, "hardware_matrix.yaml": matrix, "report.xml": REPORT})
    broken = shared_project.notes / "broken" / "compute-sanitizer"
    broken.parent.mkdir()
    broken.write_text("#!/bin/sh\nexit 9\n")
    broken.chmod(0o755)
    return shared_project.run("--variant", "memcheck", "--hardware", "cpu")


def of(ran, suite):
    return {r["test"].split("::")[1]: r for r in ran.results if r["suite"] == suite}


def test_one_test_is_blamed_with_kernel_and_line(ran):
    results = of(ran, "plain")
    assert results["test_before"]["outcome"] == results["test_after"]["outcome"] == "passed", ran
    assert results["test_bug"]["message"] == (
        "KernelBugError: Invalid __global__ write of size 4 bytes in add_kernel at kernels.py:43"
    )
    assert len(results["test_bug"]["attempts"]) == 1
    assert "by thread (0,0,0)" in results["test_bug"]["attempts"][0]["log"]


def test_a_launchers_ranks_are_checked(ran):
    assert "add_kernel at kernels.py:43" in of(ran, "ranks")["test_bug"]["message"], ran


@pytest.mark.parametrize(
    ("suite", "test", "why"),
    [
        ("blind", "test_after", "missed its planted bug"),
        ("broken", "test_after", "before it had started pytest"),
        ("plain", "test_untracked", "Errors might go undetected"),
        ("native", "b", "out of its reach"),
    ],
)
def test_what_the_tool_cannot_vouch_for_has_not_run(ran, suite, test, why):
    result = of(ran, suite)[test]
    assert (result["outcome"], why in result["message"]) == ("not_run", True), ran
    assert any(why in incident["message"] for incident in ran.incidents("cannot_start"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            RACE.format(kernel="sum(int *, int *)", line="/my project/a.cu:41"),
            "Race reported between Write access in sum(int *, int *) at a.cu:41 "
            "and Read access in sum(int *, int *) at a.cu:41",
        ),
        (
            "========= Invalid __global__ read of size 16 bytes\n"
            "=========     at 0xda0 in /my project/moe.py:175:moe_kernel\n",
            "Invalid __global__ read of size 16 bytes in moe_kernel at moe.py:175",
        ),
        (
            "========= Invalid __global__ write of size 4 bytes\n=========     at f()+0x50\n"
            "=========     and is inside the nearest allocation at 0x710fdca00000 of size 4 bytes\n"
            "=========         Device Frame: g()+0x30 in a.cu:2\n",
            "Invalid __global__ write of size 4 bytes in f()",
        ),
    ],
)
def test_the_forms_of_a_report(text, message):
    reports = Reports("/my project")
    reports.add(["========= COMPUTE-SANITIZER", *text.splitlines()])
    found, trouble = reports.take()
    assert (found.message, trouble) == (message, "")


def test_a_planted_bug_is_no_finding_wherever_the_log_is_cut():
    text = OUT_OF_BOUNDS.format(kernel="gpumatrix_planted_7", line="x:1", access="read", thread=0)
    lines = text.splitlines()
    for cut in range(len(lines)):
        reports = Reports("/")
        reports.add(lines[:cut])
        assert reports.take() == (None, "")
        reports.add(lines[cut:])
        assert (reports.planted, reports.take()) == (7, (None, ""))
