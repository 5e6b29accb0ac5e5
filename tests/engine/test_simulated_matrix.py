"""Each kind of rule takes effect on the right hardware only, in a private pool of four kinds."""

import pytest

from tests.projects import Project

MATRIX = """
version: 1
suites:
  kernels: {paths: [kernels], env: {FLAVOUR: mint}, timeout: 4}
  amd: {paths: [amd], hardware: [MI300]}
profiles:
  nightly: {hardware: [L4, H100, B200, MI300]}
rules:
  - {id: fail, tests: "*::test_fail[*]", params: {k: 640}, when: {family: blackwell},
     expect: fail, error: did not shrink, reason: r}
  - {id: crash, tests: "*::test_crash", when: {vendor: amd}, expect: crash, reason: r}
  - {id: timeout, tests: "*::test_hang", when: {capability: "<9"}, expect: timeout, reason: r}
  - {id: fault, tests: "*::test_fault", when: {arch: sm_90}, expect: fault, reason: r}
  - {id: flaky, tests: "*::test_flaky", when: {hardware: l4}, expect: flaky, reason: r}
  - {id: skip, tests: "*::test_skip", when: {hardware: MI300}, expect: skip, reason: no fnuz}
  - {id: stale, tests: "*::test_mended", when: {hardware: B200}, expect: fail, reason: r}
  - {id: other-error, tests: "*::test_other", when: {hardware: H100}, expect: fail,
     error: cutlass, reason: r}
  - {id: import, tests: "kernels/test_import.py::*", when: {family: ada}, expect: fail, reason: r}
  - {id: old-torch, tests: "*", when: {torch: "<1"}, expect: skip, reason: r}
"""
FILES = {
    "hardware_matrix.yaml": MATRIX,
    "conftest.py": """
        import builtins
        def pytest_gpumatrix_check_device():
            assert not hasattr(builtins, "broken")
        """,
    "kernels/test_rules.py": """
        import builtins, os, time, pytest

        @pytest.mark.parametrize("k", [512, 640])
        def test_fail(hardware, k):
            assert (hardware, k) != ("B200", 640), "grid did not shrink"
        def test_crash(hardware):
            if hardware == "MI300": os.abort()
        def test_hang(hardware):
            if hardware == "L4": time.sleep(999)
        def test_fault(hardware):
            if hardware == "H100": builtins.broken = True
        def test_flaky(hardware):
            assert hardware != "L4"
        def test_skip(hardware):
            print(hardware, file=open(NOTES / "not-skipped", "a"))
        def test_mended():
            assert os.environ["FLAVOUR"] == "mint"
        def test_other(hardware):
            assert hardware != "H100"
        def test_environment(hardware):
            assert os.environ["GPUMATRIX_DEVICE"].startswith(f"simulated-{hardware}:")
            assert not [name for name in os.environ if name.startswith("RAY_")]
            assert os.environ["HOME"] == "$NOTES"
        if os.environ["GPUMATRIX_HARDWARE"] == "H100":
            def test_only_collected_here(): pass
        """,
    "kernels/test_import.py": """
        import os
        assert os.environ["GPUMATRIX_HARDWARE"] != "L4"
        def test_imported(): pass
        """,
    "amd/test_amd.py": "def test_amd(): pass",
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("simulated")).write(FILES)
    project.env["HOME"] = str(project.notes)
    ran = project.run("--profile", "nightly", "--simulate", "L4=2,h100=1,B200=1,MI300=1")
    ran.not_skipped = project.lines("not-skipped")
    return ran


def test_only_the_named_hardware_is_affected(ran):
    unusual = {
        (r["hardware"], r["test"].split("::")[-1]): (r["outcome"], r["rule"])
        for r in ran.results
        if r["outcome"] != "passed"
    }
    assert unusual == {
        ("B200", "test_fail[640]"): ("xfailed", "fail"),
        ("MI300", "test_crash"): ("xfailed", "crash"),
        ("L4", "test_hang"): ("xfailed", "timeout"),
        ("H100", "test_fault"): ("xfailed", "fault"),
        ("L4", "test_flaky"): ("xfailed", "flaky"),
        ("MI300", "test_skip"): ("skipped", "skip"),
        ("B200", "test_mended"): ("xpassed", "stale"),
        ("H100", "test_other"): ("failed", None),
        ("L4", "kernels/test_import.py"): ("xfailed", "import"),
    }
    assert (ran.code, ran.report["verdict"]) == (1, "fail")


def test_collection_and_suites_go_by_hardware(ran):
    assert ran.result("test_only_collected_here")["hardware"] == "H100"
    assert ran.result("test_amd")["hardware"] == "MI300"


def test_a_skipped_test_does_not_run_and_an_expected_failure_is_not_retried(ran):
    assert sorted(ran.not_skipped) == ["B200", "H100", "L4"]
    assert len(ran.result("test_hang", "L4")["attempts"]) == 1


def test_it_is_labelled_simulated(ran):
    assert ran.report["simulated"] is True
    assert "SIMULATED" in ran.out.splitlines()[-1]
    assert "(simulated)" in ran.err
