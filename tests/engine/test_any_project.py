"""A project that knows nothing of gpumatrix behaves as under pytest and pytest-xdist."""

import re
import signal
import subprocess
import sys
from collections import Counter

import pytest

import gpumatrix
from gpumatrix import engine, errors, matrix, model, store

pytestmark = pytest.mark.all_plugins


FILES = {
    "pytest.ini": """
        [pytest]
        addopts = -n 2 --dist loadgroup --doctest-modules --strict-markers -p my_plugin
        python_files = check_*.py
        pythonpath = src
        markers = slow
        filterwarnings =
            error
            ignore::pytest_benchmark.logger.PytestBenchmarkWarning
        """,
    "src/my_plugin.py": "import pytest\n@pytest.fixture\ndef answer(): return 42",
    "src/maths.py": 'def double(x):\n    """\n    >>> double(2)\n    4\n    """\n    return 2 * x',
    "conftest.py": """
        import pytest

        def pytest_addoption(parser):
            parser.addoption("--flavour", default="plain")

        def pytest_configure_node(node):
            node.workerinput["shared"] = "from the controller"

        @pytest.fixture(scope="session")
        def note():
            def note(name, text):
                with open(NOTES / name, "a") as file:
                    print(text, file=file)
            return note

        @pytest.fixture(scope="session")
        def service(worker_id, note):
            note("service", f"up {worker_id}")
            yield
            note("service", f"down {worker_id}")
        """,
    "check_all.py": """
        import os, signal, time, unittest, pytest

        def test_plugin(answer): assert answer == 42
        def test_option(request): assert request.config.getoption("flavour") == "mint"
        def test_input(request): assert request.config.workerinput["shared"]
        def test_fails(): assert [1] == [2]
        def test_missing_fixture(nothing): pass
        @pytest.mark.slow
        def test_slow(): pass
        def test_unwanted(): pass
        def test_takes_signals():
            with pytest.raises(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        @pytest.mark.skip
        @pytest.mark.gpus(8)
        def test_skipped_anyway(): pass
        @pytest.mark.skip(reason="not today")
        def test_skipped(): pass
        @pytest.mark.xfail
        def test_xfailed(): assert False
        @pytest.mark.xfail
        def test_xpassed(): pass
        @pytest.mark.xfail(strict=True)
        def test_strictly_xpassed(): pass

        @pytest.mark.parametrize("text", ["a b", "x::y", "[", "é", "$(id)"] + list("012345"))
        def test_service(service, text):
            time.sleep(0.1)

        @pytest.mark.xdist_group("db")
        @pytest.mark.parametrize("n", range(4))
        def test_grouped(n, note):
            time.sleep(0.1)
            note("group", os.getpid())

        class TestCase(unittest.TestCase):
            @classmethod
            def setUpClass(cls): cls.ready = True
            def test_method(self): self.assertTrue(self.ready)
        """,
}
ARGUMENTS = ["--flavour", "mint", "-m", "not slow", "-k", "not unwanted"]


@pytest.fixture(scope="module")
def ran(shared_project):
    options = ["--hardware", "cpu", "--workers-per-device", 2, "--retries", 0]
    ran = shared_project.write(FILES).run(*options, "--", *ARGUMENTS)
    ran.notes = {name: shared_project.lines(name) for name in ("service", "group")}
    return ran


def test_outcomes_are_those_of_pytest(ran, shared_project):
    command = [sys.executable, "-m", "pytest", "-v", "--dist", "load", *ARGUMENTS]
    plain = subprocess.run(
        command,
        cwd=shared_project.root,
        env=shared_project.env,
        capture_output=True,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's & ignores it
    )
    names = {"XFAIL": "xfailed", "XPASS": "xpassed"}
    lines = re.findall(r"(?m)^\[gw\d\] \[ *\d+%\] (\w+) (.*?) *$", plain.stdout)
    expected = {test: names.get(word, word.lower()) for word, test in lines}
    assert len(expected) == 28, plain.stdout
    assert {result["test"]: result["outcome"] for result in ran.results} == expected


def test_a_session_fixture_lives_as_long_as_its_worker(ran):
    events = Counter(ran.notes["service"])
    assert set(events.values()) == {1}
    workers = {line.split()[1] for line in events}
    assert workers <= {"gw0", "gw1"}
    assert len(events) == 2 * len(workers) > 0


def test_a_group_shares_a_process(ran):
    assert list(Counter(ran.notes["group"]).values()) == [4]


def test_the_reproducing_command_works(joined):
    tests = """
    import pytest
    @pytest.mark.parametrize("x", ["a b", "$(id)"])
    def test_a(x): assert x == "a b"
    """
    joined.write({"sub/pytest.ini": "[pytest]", "sub/test_a.py": tests})
    (command,) = re.findall(r"\$ gpumatrix (.*)", joined.run("sub", "--hardware", "B200").out)
    again = subprocess.run(
        f"{sys.executable} -m gpumatrix {command}",
        shell=True,
        cwd=joined.root,
        env=joined.env,
        capture_output=True,
        text=True,
    )
    assert again.returncode == 1
    assert "FAIL (SIMULATED): 1 failed (" in again.stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--", "--no-such-flag"], "unrecognized arguments: --no-such-flag"),
        (["test_a.py::test_b"], "not found"),
        (["--hardware", "H10O"], "did you mean 'H100'"),
    ],
)
def test_what_pytest_or_the_pool_refuses_is_wrong_usage(joined, arguments, complaint):
    ran = joined.write({"test_a.py": "def test_a(): pass"}).run("--hardware", "cpu", *arguments)
    assert ran.code == 2
    assert complaint in ran.err


@pytest.mark.parametrize("flag", [["--fail-fast"], ["--", "-x"]])
def test_stopping_at_the_first_failure(joined, flag):
    tests = """
    import time, pytest

    @pytest.mark.parametrize("n", range(200))
    def test_a(n):
        time.sleep(0.2)
        assert n
    """
    ran = joined.write({"test_a.py": tests}).run("--hardware", "B200", *flag)
    counts = Counter(ran.outcomes().values())
    assert (ran.code, counts["failed"], counts.total()) == (1, 1, 200)
    assert counts["not_run"] > 100


def test_a_worker_that_is_not_needed_is_logged_as_stopped_and_not_as_timed_out(joined):
    conftest = """
    import os, time
    if os.environ.get("PYTEST_XDIST_WORKER") == "gw1":
        time.sleep(60)
    """
    joined.write({"conftest.py": conftest, "test_a.py": "def test_a(): pass"})
    ran = joined.run("--hardware=B200", "--workers-per-device=2", "-v")
    assert ran.code == 0
    assert "ended (stopped)" in ran.err
    assert "timed out" not in ran.err


def test_the_python_api(project):
    project.write({"test_a.py": "def test_a(): pass"})
    script = """
import gpumatrix
for _ in range(2):
    run = gpumatrix.run(gpumatrix.Request())
    with gpumatrix.Store.open(".gpumatrix") as store:
        print(run.id, run.verdict, *(result.outcome for result in store.results(run.id)))
"""
    command = [sys.executable, "-c", script]
    printed = subprocess.check_output(command, cwd=project.root, env=project.env, text=True)
    assert printed == "1 pass passed\n2 pass passed\n"


def test_each_public_name_is_exported_and_is_the_right_thing():
    public = {
        "GpumatrixError": errors.GpumatrixError,
        "Outcome": model.Outcome,
        "Request": engine.Request,
        "Result": model.Result,
        "Run": model.Run,
        "Store": store.Store,
        "Verdict": model.Verdict,
        "load_matrix": matrix.load_matrix,
        "run": engine.run,
    }
    assert {name: getattr(gpumatrix, name) for name in gpumatrix.__all__} == public


def test_a_run_says_so_when_git_cannot_tell_its_commit(joined):
    joined.write({"test_a.py": "def test_a(): pass"})
    subprocess.run(["git", "init", "-q"], cwd=joined.root, check=True)
    assert not joined.run("--hardware", "B200").incidents("note")  # it has none yet
    joined.write({".git/config": "[broken"})
    ran = joined.run("--hardware", "B200")
    assert ran.code == 0
    assert "without its commit: git: " in ran.incidents("note")[0]["message"]
