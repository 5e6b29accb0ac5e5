"""The gate on real repositories: failures, and what it says of them."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from gpumatrix.store import Store
from gpumatrix.summary.status import is_running
from tests.gate.projects import GitProject, findings
from tests.projects import wait_until

LOGGED = """
    import lib, pytest

    @pytest.fixture(autouse=True)
    def log(request):
        with open(NOTES / "ran", "a") as file:
            print(lib.SIDE, request.node.name, file=file)
"""
EVERY_KIND = """
    import os, lib

    def test_fine(): pass
    def test_newly_broken(): assert lib.SIDE == "base"
    def test_old_fault(): raise OSError(f"{object()} cannot read {__file__}")
    def test_other_fault(): raise (KeyError if lib.SIDE == "base" else ValueError)("x")
    def test_repaired(): assert lib.SIDE == "head"
    def test_old_crash(): os.abort()

    def count(name):
        with open(NOTES / name, "a") as file:
            file.write("x")
            return file.tell()

    def test_unsteady(): assert count("unsteady") > 1
"""
SIDES = {"lib.py": "SIDE = 'base'"}, {"lib.py": "SIDE = 'head'"}


def rules(*entries, **more):
    return {"hardware_matrix.yaml": json.dumps({"version": 1, "rules": entries, **more})}


def rule(name, **more):
    return {"id": name, "tests": f"*::{name}", "expect": "fail", "reason": "known", **more}


def test_every_kind_of_failure_in_every_output(project):
    repo = GitProject(project)
    repo.branch(SIDES[0] | {"test_a.py": EVERY_KIND, "test_gone.py": "def test_gone(): pass"}, {})
    repo.write(SIDES[1] | {"test_gone.py": None, "test_new.py": "def test_new(): 1 / 0"})
    step_summary, markdown = project.notes / "step.md", project.notes / "gate.md"
    step_summary.write_text("earlier\n")
    project.env |= {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(step_summary)}
    before = repo.snapshot()
    # pytest-benchmark runs `git describe --dirty` in every pytest, which rewrites git's index.
    ran = repo.gate("--markdown", markdown, "--", "-p", "no:benchmark")
    assert findings(ran) == {
        "test_newly_broken": "new_failure",
        "test_other_fault": "new_failure",
        "test_new": "new_failure",
        "test_old_fault": "broken_on_base",
        "test_old_crash": "broken_on_base",
        "test_repaired": "fixed",
        "test_unsteady": "inconclusive",
        "test_gone": "no_longer_run",
    }, ran
    assert (ran.code, ran.report["verdict"]) == (1, "fail")
    assert repo.snapshot() == before
    for text in (ran.out, markdown.read_text()):
        assert "3 new failures" in text
        assert "the base fails differently: KeyError" in text
        assert "This change removes 1 test" in text
    assert step_summary.read_text() == "earlier\n" + markdown.read_text()
    assert "::error file=test_new.py,line=1,title=New failure on cpu::test_new.py::" in ran.out


@pytest.mark.cpu_only
def test_what_the_store_knows_is_not_run_again(repo):
    tests = {"conftest.py": LOGGED, "test_a.py": "def test_old(): 1 / 0\ndef test_fine(): pass"}
    repo.commit(SIDES[0] | tests)
    assert repo.project.run("--hardware=cpu").code == 1
    repo.git("checkout", "-q", "-b", "topic")
    repo.commit(SIDES[1])
    (repo.project.notes / "ran").unlink()
    ran = repo.gate("--rerun-budget=600")
    assert (ran.code, findings(ran)) == (0, {"test_old": "broken_on_base"}), ran
    assert {line.split()[0] for line in repo.project.lines("ran")} == {"head"}


@pytest.mark.cpu_only
def test_a_run_with_untracked_code_does_not_speak_for_its_commit(repo):
    repo.commit({"test_a.py": "def test_a(): pass"})
    repo.write({"conftest.py": "def pytest_runtest_call(): 1 / 0"})
    assert repo.project.run("--hardware=cpu").code == 1
    assert findings(repo.gate()) == {"test_a": "new_failure"}


def test_each_hardware_is_compared_with_itself_under_the_base_s_own_rules(repo):
    tests = """
        import lib
        def test_spreads(hardware): assert hardware == "L4" and lib.SIDE == "base", "wrong"
        def test_unexcused(): 1 / 0
        def test_excused(): assert lib.SIDE == "base"
        def test_stale(): pass
        def test_widened(hardware): assert lib.SIDE == "base" and hardware == "B200"
    """
    base = rules(
        rule("test_unexcused"), rule("test_stale"), rule("test_widened", when={"hardware": "L4"})
    )
    head = rules(rule("test_excused"), rule("test_stale"), rule("test_widened"))
    repo.branch(SIDES[0] | base | {"test_a.py": tests}, SIDES[1] | head)
    ran = repo.gate(hardware="L4,B200")
    common = {"test_unexcused": "new_failure", "test_stale": "broken_on_base"}
    assert findings(ran, "L4") == common | {"test_spreads": "new_failure"}, ran
    assert findings(ran, "B200") == common | {"test_spreads": "broken_on_base"}
    assert "This change adds rule 'test_excused'" in ran.out
    assert "This change widens rule 'test_widened': any hardware" in ran.out
    assert "SIMULATED" in ran.out


@pytest.mark.cpu_only
def test_fail_fast_passes_over_old_failures_and_stops_at_a_new_one(repo):
    files = {
        "conftest.py": LOGGED,
        "test_a.py": "import time, pytest\n@pytest.mark.parametrize('n', range(30))\n"
        "def test_far(n): time.sleep(1)",
        "test_z.py": "def test_old(): 1 / 0",
        "test_lib.py": "import time, lib\ndef test_near(): time.sleep(1); assert lib.SIDE < 'h'",
    }
    repo.branch(SIDES[0] | files, SIDES[1] | {"test_z.py": "def test_old(): 1 / 0  # edited"})
    ran = repo.gate("--fail-fast", "--workers-per-device=1")
    assert (ran.code, findings(ran)) == (
        1,
        {"test_old": "broken_on_base", "test_near": "new_failure"},
    )
    assert repo.project.lines("ran")[0] == "head test_old"
    assert "not_run" in ran.outcomes().values()


@pytest.mark.cpu_only
def test_fail_fast_runs_everything_if_no_failure_is_new(repo):
    tests = "".join(f"def test_old_{n}(): 1 / 0\ndef test_{n}(): pass\n" for n in range(2))
    repo.branch({"test_a.py": tests, "test_b.py": "syntax error"}, {"README": ""})
    ran = repo.gate("--fail-fast", "--fix-search=0")
    assert (ran.code, list(findings(ran).values())) == (0, ["broken_on_base"] * 3), ran
    assert sorted(ran.outcomes().values()) == ["error", "failed", "failed", "passed", "passed"]


@pytest.mark.cpu_only
def test_unaffected_suites_are_left_out_and_listed(repo):
    matrix = rules(
        suites={"mm": {"paths": ["mm"]}, "io": {"paths": ["io"]}},
        profiles={"pr": {"affected": {"mm": ["src/mm*"], "io": ["src/io*"]}}},
    )
    tests = {"mm/test_mm.py": "def test_mm(): pass", "io/test_io.py": "def test_io(): pass"}
    repo.branch(matrix | tests, {"README": ""})
    ran = repo.gate("--profile=pr")
    assert (ran.code, ran.outcomes()) == (0, {}), ran
    repo.write({"src/mm.py": ""})
    ran = repo.gate("--profile=pr")
    assert (ran.code, ran.outcomes()) == (0, {"test_mm": "passed"}), ran
    assert "Suite 'io' was left out" in ran.out
    assert "removes" not in ran.out


@pytest.mark.cpu_only
def test_files_that_one_side_lacks_or_cannot_import(repo):
    two = "def test_1(): pass\ndef test_2(): pass"
    base = {"sub/old/test_mended.py": "import absent", "sub/old/test_torn.py": two}
    head = {"sub/old/test_mended.py": two, "sub/old/test_torn.py": "import absent"}
    repo.branch(base, head | {"sub/new/test_new.py": "def test_new(): 1 / 0"})
    repo.project.root /= "sub"
    ran = repo.gate("old", "new/test_new.py::test_new")
    assert findings(ran) == {
        "old/test_mended.py": "fixed",
        "old/test_torn.py": "new_failure",
        "test_new": "new_failure",
    }, ran


@pytest.mark.cpu_only
def test_a_suite_that_neither_side_can_start_does_not_pass(repo):
    repo.branch({"conftest.py": "import absent", "test_a.py": "def test_a(): pass"}, {"x": ""})
    assert repo.gate().code == 3


@pytest.mark.cpu_only
def test_a_base_that_does_not_build(repo):
    matrix = rules(suites={"s": {"paths": ["test_a.py"], "setup": "sh build.sh"}})
    base = {"build.sh": "echo no compiler; exit 7", "test_a.py": "def test_a(): pass"}
    repo.branch(matrix | base, {"build.sh": "true"})
    ran = repo.gate()
    assert ran.code == 0, ran
    assert "does not build" in ran.out
    assert "no compiler" in ran.out
    repo.write({"test_a.py": "def test_a(gpu_benchmark): gpu_benchmark(int)"})
    ran = repo.gate()
    assert ran.code == 3, ran
    assert "speed of 1 benchmark was not compared" in ran.out


@pytest.mark.cpu_only
def test_ctrl_c_while_the_base_runs_leaves_no_verdict_and_no_copy(repo, tmp_path):
    test = "import lib, time\ndef test_a():\n assert lib.SIDE == 'base'\n time.sleep(200)"
    repo.branch(SIDES[0] | {"conftest.py": LOGGED, "test_a.py": test}, SIDES[1])
    repo.project.env["TMPDIR"] = str(tmp_path)
    running = repo.project.start("--base=main", "--hardware=cpu", command="gate")
    wait_until(lambda: "base test_a" in repo.project.lines("ran"))
    with Store.open(str(repo.project.root / ".gpumatrix")) as store:
        assert (is_running(store.run(1)), store.run(1).finished) == (True, None)
    running.press_ctrl_c()
    ran = running.wait()
    assert (ran.code, ran.report["verdict"]) == (130, "incomplete"), ran
    assert not list(tmp_path.glob("gpumatrix-*/project"))


@pytest.mark.parametrize(
    ("arguments", "setup", "said"),
    [
        (["--base=nope"], "true", "unknown revision 'nope'"),
        (["--base=main", "--budget=nan"], "true", "--budget: nan is not 0 or more"),
        (["--base=main"], "make && pip install -e '.[dev]'", "its setup installs the project"),
    ],
)
def test_wrong_usage_runs_nothing(project, arguments, setup, said):
    GitProject(project).commit(rules(suites={"s": {"paths": ["."], "setup": setup}}))
    ran = project.run(*arguments, command="gate")
    assert (ran.code, ran.report) == (2, None)
    assert said in ran.err


EXTENSION = """
    #include <Python.h>
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
    PyMODINIT_FUNC PyInit_native(void) {
        PyObject *module = PyModule_Create(&definition);
        PyModule_AddIntConstant(module, "VALUE", %d);
        return module;
    }
"""


def install(project, *options):
    """Into a folder that the gate's processes take for a site-packages."""
    site, hook = project.notes / "site", project.notes / "hook"
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "-t", site]
    subprocess.run([*pip, "--no-build-isolation", *options, "."], cwd=project.root, check=True)
    hook.mkdir()
    (hook / "sitecustomize.py").write_text(f"import site; site.addsitedir({str(site)!r})")
    project.env["PYTHONPATH"] = os.fspath(hook)


@pytest.mark.parametrize("how", ["editable", "copied", "linked"])
def test_each_side_imports_its_own_code_and_builds_its_own_extension(project, how):
    repo = GitProject(project)
    build = f"cc -shared -fPIC -I{sysconfig.get_path('include')} native.c -o src/pkg/native.so"
    files = rules(suites={"s": {"paths": ["tests"], "setup": build}}) | {
        ".gitignore": "*.so\n*.egg-info\nbuild\n__pycache__\n",
        "setup.py": "import setuptools\nsetuptools.setup(name='pkg', packages=['pkg'], "
        "package_dir={'pkg': 'src/pkg'}, package_data={'pkg': ['*.so']})",
        "src/pkg/__init__.py": "VALUE = 1",
        "native.c": EXTENSION % 1,
        "tests/test_a.py": """
            import pkg.native
            def test_python(): assert pkg.VALUE == 1
            def test_native(): assert pkg.native.VALUE == 1
        """,
    }
    repo.branch(files, {"src/pkg/__init__.py": "VALUE = 2", "native.c": EXTENSION % 2})
    subprocess.run(build, shell=True, cwd=project.root, check=True)
    if how == "linked":
        (site := project.notes / "site-packages").mkdir()
        (site / "pkg").symlink_to(project.root / "src/pkg")
        project.env["PYTHONPATH"] = os.fspath(site)
    else:
        install(project, *["-e"] * (how == "editable"))
    ran = repo.gate()
    assert findings(ran) == {"test_python": "new_failure", "test_native": "new_failure"}, ran
    assert "the base fails differently" not in ran.out
