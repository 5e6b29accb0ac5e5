"""Small pytest projects from a seed: harmless features, and at most one way to fail.

With one fault in a project, a red verdict cannot be owed to another.
"""

import random
import textwrap

SCOPES = ("function", "class", "module", "package", "session")
#: Each is a list of parts: a file and what to add to it. "TESTS" stands for any test file.
FEATURES = {
    "skip": [("TESTS", "@pytest.mark.skip\ndef test_skip(): assert 0")],
    "xfail": [("TESTS", "@pytest.mark.xfail\ndef test_xfail(): assert 0")],
    "xpass": [("TESTS", "@pytest.mark.xfail\ndef test_xpass(): pass")],
    "warning": [("TESTS", "def test_warns(): warnings.warn('old', UserWarning)")],
    "group": [
        ("TESTS", f"@pytest.mark.xdist_group('g')\ndef test_group_{n}(): pass") for n in (1, 2)
    ],
    "fixture": [
        ("conftest.py", "@pytest.fixture(scope='SCOPE', autouse=True)\ndef sound(): yield")
    ],
    "reversed": [("conftest.py", "def pytest_collection_modifyitems(items): items.reverse()")],
    "coverage": [("OPTIONS", "--cov=lib --cov-fail-under=10")],
    "timeout": [("OPTIONS", "--timeout=200 --timeout-method=thread")],
    "reruns": [("OPTIONS", "--reruns=1")],
    "junit": [("OPTIONS", "--junitxml=out/junit.xml")],
    "html": [("OPTIONS", "--html=out/report.html")],
    "subtests": [("TESTS", "def test_subtests(subtests):\n    with subtests.test(): pass")],
    "rerun_passes": [
        ("TESTS", "@pytest.mark.flaky(reruns=2)\ndef test_second_try(): assert lib.turn() > 1")
    ],
    "rerun_of_a_subtest": [
        (
            "TESTS",
            """
            @pytest.mark.flaky(reruns=2)
            def test_subtest_second_try(subtests, turns=[]):
                turns.append(1)
                with subtests.test(): assert len(turns) > 1
            """,
        )
    ],
}
FAULTS = {
    "assertion": [("TESTS", "def test_bad(): assert 0")],
    "one_parameter": [
        ("TESTS", "@pytest.mark.parametrize('n', range(9))\ndef test_bad(n): assert n != 7")
    ],
    "strict_xpass": [("TESTS", "@pytest.mark.xfail(strict=True)\ndef test_bad(): pass")],
    "xfail_of_another_kind": [
        ("TESTS", "@pytest.mark.xfail(raises=KeyError)\ndef test_bad(): assert 0")
    ],
    "unexpected_success": [
        (
            "TESTS",
            """
            class TestBad(unittest.TestCase):
                @unittest.expectedFailure
                def test_bad(self): pass
            """,
        )
    ],
    "subtest": [("TESTS", "def test_bad(subtests):\n    with subtests.test(): assert 0")],
    "rerun_subtest": [
        (
            "TESTS",
            """
            @pytest.mark.flaky(reruns=1)
            def test_bad(subtests):
                with subtests.test(): assert 0
            """,
        )
    ],
    "rerun_unittest_subtest": [
        (
            "TESTS",
            """
            class TestBad(unittest.TestCase):
                @pytest.mark.flaky(reruns=1)
                def test_bad(self):
                    for n in range(2):
                        with self.subTest(n): assert n
            """,
        )
    ],
    "class_teardown": [
        (
            "TESTS",
            """
            class TestBad(unittest.TestCase):
                @classmethod
                def tearDownClass(cls): raise OSError
                def test_a(self): pass
                def test_b(self): pass
            """,
        )
    ],
    "setup": [
        ("conftest.py", "@pytest.fixture(scope='SCOPE')\ndef bad(): raise OSError"),
        ("TESTS", "def test_bad(bad): pass"),
    ],
    "teardown": [
        ("conftest.py", "@pytest.fixture(scope='SCOPE')\ndef bad():\n    yield\n    assert 0"),
        ("TESTS", "def test_bad(bad): pass"),
    ],
    "leak": [
        (
            "conftest.py",
            """
            @pytest.fixture(scope='SCOPE', autouse=True)
            def no_leak():
                yield
                assert not lib.buffers
            """,
        ),
        ("TESTS", "def test_leaks(): lib.buffers.append(1)"),
    ],
    "import": [("tests/test_broken.py", "import absent")],
    "unknown_mark": [
        ("OPTIONS", "--strict-markers"),
        ("TESTS", "@pytest.mark.absent\ndef test_bad(): pass"),
    ],
    "warning_as_error": [
        ("OPTIONS", "-W error::FutureWarning"),
        ("TESTS", "def test_bad(): warnings.warn('soon', FutureWarning)"),
    ],
    "unraisable": [
        ("OPTIONS", "-W error::pytest.PytestUnraisableExceptionWarning"),
        (
            "TESTS",
            """
            class Handle:
                def __del__(self): raise OSError
            def test_bad():
                handle = Handle(); handle.cycle = handle
            """,
        ),
    ],
    "exit": [("TESTS", "def test_bad(): pytest.exit('no driver')")],
    "exit_with_a_code": [("TESTS", "def test_bad(): pytest.exit('no driver', returncode=7)")],
    "interrupt": [("TESTS", "def test_bad(): raise KeyboardInterrupt")],
    "crash": [("TESTS", "def test_bad(): os.abort()")],
    "crash_at_exit": [("TESTS", "def test_bad(): atexit.register(os.abort)")],
    "status_at_exit": [("TESTS", "def test_bad(): atexit.register(os._exit, 1)")],
    "should_fail": [("TESTS", "def test_bad(request): request.session.shouldfail = 'leak'")],
    "should_stop": [("TESTS", "def test_bad(request): request.session.shouldstop = 'leak'")],
    "hook_sets_the_status": [
        ("conftest.py", "def pytest_sessionfinish(session): session.exitstatus = 1")
    ],
    "hook_reads_what_a_test_left": [
        (
            "conftest.py",
            """
            def pytest_sessionfinish(session):
                if lib.buffers: session.exitstatus = 1
            """,
        ),
        ("TESTS", "def test_leaks(): lib.buffers.append(1)"),
    ],
    "hook_counts_reports": [
        (
            "conftest.py",
            """
            passed = []
            def pytest_runtest_logreport(report):
                passed.extend([report] * (report.when == 'call' and report.passed))
            def pytest_sessionfinish(session):
                if len(passed) >= 9: session.exitstatus = 1
            """,
        )
    ],
    "hook_forbids_skips": [
        (
            "conftest.py",
            """
            def pytest_sessionfinish(session):
                if session.config.pluginmanager.get_plugin('terminalreporter').stats.get('skipped'):
                    session.exitstatus = 1
            """,
        ),
        ("TESTS", "def test_bad(): pytest.skip()"),
    ],
    "hook_changes_a_report": [
        (
            "conftest.py",
            """
            @pytest.hookimpl(wrapper=True)
            def pytest_runtest_makereport(item, call):
                report = yield
                if item.name == 'test_bad' and call.when == 'teardown':
                    report.outcome, report.longrepr = 'failed', 'a leak'
                return report
            """,
        ),
        ("TESTS", "def test_bad(): pass"),
    ],
    "hook_raises": [("conftest.py", "def pytest_unconfigure(): raise OSError")],
    "summary_raises": [("conftest.py", "def pytest_terminal_summary(): raise OSError")],
    "coverage_threshold": [("OPTIONS", "--cov=lib --cov-fail-under=95")],
    "unused_snapshot": [
        ("tests/test_snap.py", "def test_a(snapshot): assert 1 == snapshot"),
        (
            "tests/__snapshots__/test_snap.ambr",
            "# serializer version: 1\n# name: test_a\n  1\n# ---\n# name: test_gone\n  2\n# ---",
        ),
    ],
    "missing_snapshot": [("TESTS", "def test_bad(snapshot): assert 1 == snapshot")],
    "dependency": [
        (
            "tests/test_a.py",
            "@pytest.mark.order(0)\n@pytest.mark.dependency(name='a')\ndef test_first(): pass",
        ),
        (
            "TESTS",
            "@pytest.mark.dependency(depends=['a'], scope='session')\ndef test_bad(): assert 0",
        ),
    ],
    "order": [
        ("TESTS", "@pytest.mark.order('last')\ndef test_bad(): assert not lib.buffers"),
        ("TESTS", "def test_leaks(): lib.buffers.append(1)"),
    ],
    "timeout_by_signal": [
        ("TESTS", "@pytest.mark.timeout(0.05, method='signal')\ndef test_bad(): time.sleep(0.3)")
    ],
    "timeout_by_thread": [
        ("TESTS", "@pytest.mark.timeout(0.05, method='thread')\ndef test_bad(): time.sleep(0.3)")
    ],
}
_IMPORTS = "import atexit, os, time, unittest, warnings\nimport lib, pytest\n"
_LIB = """
buffers, turns = [], []
def turn():
    turns.append(1)
    return len(turns)
def unused(x):
    x += 1
    x *= 2
    return x
"""


def generate(seed, fault):
    """The files by their names. ``fault`` is a key of ``FAULTS``, or None for no fault."""
    chance = random.Random(f"{seed} {fault}")
    tests = [f"tests/test_{name}.py" for name in "abc"]
    sound = "@pytest.mark.parametrize('n', range(3))\ndef test_sound(n): time.sleep(0.02)"
    pieces = {name: [sound] for name in tests} | {"conftest.py": [], "OPTIONS": []}
    features = [FEATURES[name] for name in chance.sample(sorted(FEATURES), 4)]
    for name, text in (part for parts in (*features, FAULTS.get(fault, ())) for part in parts):
        found = pieces.setdefault(chance.choice(tests) if name == "TESTS" else name, [])
        text = textwrap.dedent(text).replace("SCOPE", chance.choice(SCOPES))
        found.insert(len(found) if name == "OPTIONS" else chance.randint(0, len(found)), text)
    options = " ".join(pieces.pop("OPTIONS"))
    files = {
        name: _IMPORTS * name.endswith(".py") + "\n".join(texts) + "\n"
        for name, texts in pieces.items()
    }
    ini = f"[pytest]\npythonpath = .\naddopts = {options}\n"
    return files | {"lib.py": _LIB, "pytest.ini": ini, "tests/__init__.py": ""}
