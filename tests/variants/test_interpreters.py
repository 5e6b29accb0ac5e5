"""The tests' interpreter may be Python 3.10 to 3.14, with nothing installed but pytest."""

import ast
import json
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import gpumatrix
from gpumatrix.node.process.reaper import OLDEST_PYTHON, python_command

pytestmark = pytest.mark.cpu_only


PACKAGE = Path(gpumatrix.__file__).parent
ENTRIES = ["node/worker/**/*.py", "plugin/main.py", "plugin/benchmark.py", "plugin/facts.py"]
ALLOWED = {*sys.stdlib_module_names, "gpumatrix", "pytest", "_pytest", "pluggy"} - {"tomllib"}
VERSIONS = ("3.10", "3.14")
TESTS = """
    import importlib.util, os, signal, sys, unittest, pytest

    def test_version():
        assert "py%d.%d" % sys.version_info[:2] == os.environ["GPUMATRIX_VARIANT"]
        assert not any(map(importlib.util.find_spec, ["xdist", "ray", "yaml", "psutil"]))

    @pytest.mark.parametrize("n", [1, 2])
    def test_failure(n):
        assert n == 1

    def test_group():
        if sys.version_info < (3, 11):
            from exceptiongroup import ExceptionGroup as Group
        else:
            Group = ExceptionGroup
        raise Group("two", [KeyError("a"), OSError("b")])

    def test_crash(): os.abort()
    def test_timed(gpu_benchmark): gpu_benchmark(lambda: sum(range(100)))
    def test_new_syntax(): exec("type Pair = tuple")
"""


def other_python(version):
    """.ci/run installs these."""
    path = Path(sys.prefix, f"python{version}", "bin", f"python{version}")
    if not path.exists() and not (os.environ.get("CI") and shutil.which("micromamba")):
        pytest.skip(f"{path} is not installed")
    return str(path)


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


def imports_on_loading(statements):
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (f"{statement.module}.{alias.name}" for alias in statement.names)
        elif isinstance(statement, ast.If) and "TYPE_CHECKING" not in ast.unparse(statement.test):
            yield from imports_on_loading([*statement.body, *statement.orelse])


def worker_modules():
    """For each module that a test process loads, the names that it imports."""
    paths = {name_of(path): path for path in PACKAGE.rglob("*.py")}
    waiting = [name_of(path) for pattern in ENTRIES for path in PACKAGE.glob(pattern)]
    found = {}
    while waiting:
        if (name := waiting.pop()) in paths and name not in found:
            tree = ast.parse(paths[name].read_text(), feature_version=OLDEST_PYTHON)
            found[name] = list(imports_on_loading(tree.body))
            waiting += found[name]
        waiting += [name.rpartition(".")[0]] * ("." in name)
    return found


def test_a_worker_imports_only_the_standard_library_and_pytest():
    modules = worker_modules()
    assert {"gpumatrix.node.process.wire", "gpumatrix.model.messages"} <= modules.keys()
    pairs = [(module, name) for module, names in modules.items() for name in names]
    assert [pair for pair in pairs if pair[1].partition(".")[0] not in ALLOWED] == []


@pytest.mark.parametrize("version", VERSIONS)
def test_each_module_of_a_worker_loads(version):
    code = (
        f"import sys; sys.path.append({str(PACKAGE.parent)!r}); import {','.join(worker_modules())}"
    )
    done = subprocess.run([other_python(version), "-B", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.all_plugins  # the other nodes ask for xdist, which these interpreters lack
def test_the_oldest_and_the_newest_python_run_a_suite(joined):
    variants = {f"py{version}": {"python": other_python(version)} for version in VERSIONS}
    rule = {"id": "old", "tests": "*syntax", "when": {"python": "<3.12"}, "expect": "fail"}
    matrix = {"version": 1, "variants": variants, "rules": [{**rule, "reason": "No such syntax."}]}
    joined.write({"hardware_matrix.yaml": json.dumps(matrix), "test_a.py": TESTS})
    ran = joined.run("--hardware=cpu", "--retries=0")
    for version, syntax in zip(VERSIONS, ("xfailed", "passed"), strict=True):
        own = [r for r in ran.results if r["variant"] == f"py{version}"]
        assert {r["test"].partition("::")[2]: r["outcome"] for r in own} == {
            "test_version": "passed",
            "test_failure[1]": "passed",
            "test_failure[2]": "failed",
            "test_group": "failed",
            "test_crash": "crashed",
            "test_timed": "passed",
            "test_new_syntax": syntax,
        }, ran
    causes = {r["cause"] for r in ran.results if r["test"].endswith("test_failure[2]")}
    assert len(causes) == 1 and "at assert n == 1" in causes.pop()


def test_an_unfit_interpreter_is_named_with_its_fault(joined, tmp_path):
    venv.create(tmp_path / "bare")
    variants = {"bare": {"python": f"{tmp_path}/bare/bin/python"}, "gone": {"python": "/no/python"}}
    matrix = {"version": 1, "variants": {**variants, "own": {}}}
    joined.write({"hardware_matrix.yaml": json.dumps(matrix), "test_a.py": "def test_a(): pass"})
    ran = joined.run("--hardware=cpu")
    assert ran.code == 3, ran
    told = {one["variant"]: one["message"] for one in ran.report["incidents"]}
    assert f"{tmp_path}/bare/bin/python: pytest is not installed for it; run " in told["bare"]
    assert "No such file or directory: '/no/python'" in told["gone"]


@pytest.mark.slow
def test_a_python_that_is_too_old_says_so():
    python, flag, code, home = python_command("gpumatrix.node.worker.forkserver")
    ast.parse(code, feature_version=(3, 6))
    as_old = f"import sys; sys.version_info = (3, 9, 18); {code}"
    done = subprocess.run([python, flag, as_old, home], capture_output=True, text=True)
    assert done.stderr == "it is Python 3.9, and tests need 3.10 or later\n"
