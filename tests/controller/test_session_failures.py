"""Whatever makes plain pytest fail beside its tests fails the run. Each suite shows one way."""

import pytest
import yaml

PASSES = "def test_a(): pass"
FAILS = "def test_a(): assert 0"
WORKER = "hasattr(session.config, 'workerinput')"


def finish(statement):
    return f"import atexit, os, pytest\ndef pytest_sessionfinish(session):\n    {statement}"


SUITES = {
    "worker_status": {
        "conftest.py": finish(f"if {WORKER}: print('7 buffers leak'); session.exitstatus = 1"),
        "test_k.py": FAILS,  # which a rule expects
    },
    "controller_status": {
        "deep/conftest.py": finish(f"if not {WORKER}: session.exitstatus = 1"),
        "deep/test_k.py": FAILS,  # which gives that status already
    },
    "excused": {
        "conftest.py": finish(f"if not {WORKER}: print('status', int(session.exitstatus))"),
        "test_k.py": FAILS,
    },
    "teardown": {
        "test_k.py": """
            import pytest
            buffers = []
            @pytest.fixture(scope="module", autouse=True)
            def leaks():
                yield
                assert not buffers
            def test_a(): buffers.append(1)
            def test_b(): pass
            """,
    },
    "hidden_teardown": {
        "test_k.py": """
            def test_a(request):
                request.session.addfinalizer(lambda: 1 / 0)
                assert 0
            """,
    },
    "last_of_its_module": {
        "conftest.py": """
            import pytest
            @pytest.hookimpl(trylast=True)
            def pytest_runtest_teardown(item, nextitem):
                assert nextitem and nextitem.path == item.path, "buffers leak"
            """,
        "test_k.py": f"{PASSES}\ndef test_b(): pass",
    },
    "unraisable": {
        "pytest.ini": "[pytest]\nfilterwarnings = error",
        "test_k.py": """
            class Handle:
                def __del__(self): raise OSError("still mapped")
            def test_a(request):
                handle = Handle()
                handle.cycle, kept = handle, [handle]
                request.config.add_cleanup(kept.clear)
            """,
    },
    "internal": {
        "conftest.py": """
            import os
            def pytest_runtest_logreport():
                assert "PYTEST_XDIST_WORKER" in os.environ, "no dashboard"
            """,
        "test_k.py": PASSES,
    },
    "exit_code": {"test_k.py": "import atexit, os\ndef test_a(): atexit.register(os._exit, 1)"},
    "killed": {
        "conftest.py": finish(f"if not {WORKER}: os.kill(os.getpid(), 9)"),
        "test_k.py": PASSES,
    },
}
EXPECTED = ["worker_status", "excused", "hidden_teardown"]


@pytest.fixture(scope="module")
def ran(shared_project):
    rule = {"id": "known", "tests": "*", "when": {"suite": EXPECTED}, "expect": "fail"}
    matrix = {
        "version": 1,
        "suites": {name: {"paths": [name]} for name in SUITES},
        "rules": [{**rule, "reason": "Known."}],
    }
    files = {
        f"{suite}/{name}": text
        for suite, own in SUITES.items()
        for name, text in {"pytest.ini": "[pytest]", **own}.items()
    }
    shared_project.write({**files, "hardware_matrix.yaml": yaml.safe_dump(matrix)})
    options = ["--hardware", "B200", "--workers-per-device", 1]
    return shared_project.run(*options, "--", "--disable-plugin-autoload")


def told(ran, suite):
    incidents = (i for i in ran.report["incidents"] if i["suite"] == suite)
    return [i for i in incidents if i["kind"] != "pytest_output"]


@pytest.mark.parametrize(
    ("suite", "kind", "effect", "words"),
    [
        ("worker_status", "session_failed", "fail", "made pytest exit with status 1"),
        ("controller_status", "session_failed", "fail", "made pytest exit with status 1"),
        ("hidden_teardown", "session_failed", "fail", "of the session failed: ZeroDivisionError"),
        ("unraisable", "session_failed", "fail", "Unraisable"),
        ("internal", "session_failed", "fail", "internal error: AssertionError: no dashboard"),
        ("exit_code", "process_died", "fail", "exited with status 1"),
        ("killed", "process_died", "incomplete", "controller crashed"),
    ],
)
def test_it_is_told_once_with_its_cause(ran, suite, kind, effect, words):
    (incident,) = told(ran, suite)
    assert (incident["kind"], incident["effect"]) == (kind, effect)
    assert words in incident["message"]
    assert ran.code == 1


def test_what_the_hook_printed_is_kept(ran):
    message = told(ran, "worker_status")[0]["message"]
    assert message.endswith(" in pytest_sessionfinish, worker_status/conftest.py\n7 buffers leak")


def test_an_expected_failure_is_none_to_the_controller(ran):
    assert told(ran, "excused") == []
    assert "| status 0" in ran.out


def test_a_failing_teardown_of_a_module_is_not_retried(ran):
    last = next(r for r in ran.results if r["suite"] == "teardown" and "test_b" in r["test"])
    assert (last["outcome"], last["fails_run"]) == ("error", True)
    assert [attempt["phase"] for attempt in last["attempts"]] == ["shared teardown"]


def test_a_hook_is_shown_the_true_next_test(ran):
    own = {r["test"][-6:]: r["outcome"] for r in ran.results if r["suite"] == "last_of_its_module"}
    assert own == {"test_a": "passed", "test_b": "error"}


@pytest.mark.parametrize(
    ("statement", "code", "first"),
    [
        ("pytest.exit('too old')", 1, "not_run"),
        ("pytest.exit('too old', returncode=0)", 3, "not_run"),
        ("request.session.shouldfail = 'too old'", 1, "passed"),
    ],
)
def test_a_test_stops_the_run(joined, statement, code, first):
    tests = f"""
    import pytest
    @pytest.fixture(scope="session")
    def service():
        yield
        (NOTES / "down").touch()
    def test_a(request, service): {statement}
    def test_b(): pass
    """
    options = ["--hardware", "B200", "--workers-per-device", 1, "--", "--disable-plugin-autoload"]
    ran = joined.write({"test_k.py": tests}).run(*options)
    assert (ran.code, ran.outcomes()) == (code, {"test_a": first, "test_b": "not_run"})
    assert "too old" in ran.out
    assert (joined.notes / "down").exists()


def test_a_launchers_ranks_get_a_controller_for_their_report(joined):
    files = {
        "hardware_matrix.yaml": "version: 1\nsuites: {ranks: {launcher: sh launch.sh, gpus: 2}}",
        "launch.sh": 'for rank in 0 1; do RANK=$rank WORLD_SIZE=2 "$@" & done; wait',
        "conftest.py": "import os; RANK = int(os.environ['RANK'])",
        "lib.py": "def half(rank):\n    if rank:\n        return 1\n    return 2",
        "test_k.py": "import conftest, lib\ndef test_a(): lib.half(conftest.RANK)",
    }
    arguments = ["--disable-plugin-autoload", "-p", "pytest_cov", "--cov=lib", "--junitxml=j.xml"]
    ran = joined.write(files).run("--hardware", "L4", "--", *arguments, "--cov-fail-under=100")
    assert (ran.code, "Total coverage: 100.00%" in ran.out) == (0, True), ran
    assert (joined.root / "j.xml").read_text().count("<testcase ") == 1
