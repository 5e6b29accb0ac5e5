"""One suite in which tests misbehave in every way, run once by real processes."""

import json
import subprocess
import sys
import xml.dom.minidom

import pytest

from tests.projects import is_gone

pytestmark = pytest.mark.all_plugins


CONFTEST = """
import os, builtins
os.chdir("/")

def pytest_gpumatrix_check_device():
    if getattr(builtins, "device_error", None):
        raise RuntimeError("device-side assert triggered")
"""
SOUND = """
@pytest.mark.parametrize("n", range(20))
def test_sound(n):
    assert not hasattr(builtins, "device_error")
"""
FILES = {
    "conftest.py": CONFTEST,
    "test_faults.py": """
import builtins, pytest

def test_faults_and_passes():
    builtins.device_error = True

@pytest.mark.xfail
def test_faults_and_xfails():
    builtins.device_error = True
    assert False
"""
    + SOUND,
    "test_deaths.py": """
import ctypes, os, signal, sys, pytest

def test_segfault():
    print("last words")
    ctypes.string_at(0)

def test_abort():
    os.abort()

def test_killed():
    os.kill(os.getpid(), signal.SIGKILL)

def test_exit_zero():
    os._exit(0)

def test_kills_its_group():
    os.killpg(0, signal.SIGHUP)

def test_child_comes_back():
    if pid := os.fork():
        os.waitpid(pid, 0)

def test_killed_once():
    if not (NOTES / "killed").exists():
        (NOTES / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
""",
    "test_hangs.py": """
import ctypes, signal, time, pytest

def test_holds_the_gil():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    while True:
        ctypes.PyDLL(None).sleep(1000)

@pytest.fixture
def stuck():
    time.sleep(1000)

def test_fixture_hangs(stuck):
    pass

@pytest.mark.timeout(60)
def test_asks_for_more_time():
    time.sleep(3.5)
""",
    "test_import_fails.py": "import no_such_module",
    "test_import_crashes.py": "import os; os.abort()",
    "test_strays.py": """
import subprocess

def test_leaves_a_daemon():
    script = f"sleep 1234 & echo $! > {NOTES}/stray"
    subprocess.run(["setsid", "sh", "-c", script], stdout=subprocess.DEVNULL, check=True)
""",
    "test_reports.py": r"""
import sys, unittest, pytest

class TestCase(unittest.TestCase):
    def test_subtest_fails(self):
        for n in range(3):
            with self.subTest(n=n):
                self.assertNotEqual(n, 1)

    @unittest.expectedFailure
    def test_expected_failure(self):
        self.fail()

    @unittest.expectedFailure
    def test_unexpected_success(self):
        pass

@pytest.fixture
def bad_teardown():
    yield
    raise OSError("cannot clean up")

def test_teardown_fails(bad_teardown):
    pass

def test_floods():
    print("HEAD" + "x" * 20_000_000 + "TAIL")
    assert False

def test_odd_text():
    sys.stdout.buffer.write(b"\0\x1b[31m\xff]]>")
    raise ValueError("\0\x1b[2J\ud800]]><b>")

def test_flaky():
    if not (NOTES / "flaky").exists():
        (NOTES / "flaky").touch()
        raise TimeoutError("by chance")
""",
}


@pytest.fixture(scope="module")
def ran(shared_project):
    bystander = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    outputs = ["--junit", shared_project.notes / "junit.xml"]
    ran = shared_project.write(FILES).run("--hardware", "cpu", "--timeout", 3, *outputs)
    ran.bystander_lives = bystander.poll() is None
    bystander.communicate(b"\n")
    return ran


def test_each_test_has_its_own_outcome(ran):
    outcomes = ran.outcomes()
    assert [outcomes.pop(f"test_sound[{n}]") for n in range(20)] == ["passed"] * 20
    assert outcomes == {
        "test_faults_and_passes": "faulted",
        "test_faults_and_xfails": "faulted",
        "test_segfault": "crashed",
        "test_abort": "crashed",
        "test_killed": "crashed",
        "test_exit_zero": "crashed",
        "test_kills_its_group": "crashed",
        "test_child_comes_back": "passed",
        "test_killed_once": "passed",
        "test_holds_the_gil": "timeout",
        "test_fixture_hangs": "timeout",
        "test_asks_for_more_time": "passed",
        "test_import_fails.py": "error",
        "test_import_crashes.py": "error",
        "test_leaves_a_daemon": "passed",
        "TestCase::test_subtest_fails": "failed",
        "TestCase::test_expected_failure": "xfailed",
        "TestCase::test_unexpected_success": "failed",
        "test_teardown_fails": "error",
        "test_floods": "failed",
        "test_odd_text": "failed",
        "test_flaky": "flaky",
    }
    assert ran.code == 1


@pytest.mark.parametrize(
    ("test", "in_message", "in_log"),
    [
        ("test_segfault", "SIGSEGV", ["in test_segfault", "last words"]),
        ("test_abort", "SIGABRT", ["in test_abort"]),
        ("test_killed", "SIGKILL", []),
        ("test_exit_zero", "status 0", []),
        ("test_holds_the_gil", "after 3 s", ["in test_holds_the_gil"]),
        ("test_fixture_hangs", "after 3 s", ["in stuck"]),
        ("test_faults_and_passes", "device-side assert", []),
        ("test_import_fails.py", "No module named 'no_such_module'", []),
        ("test_import_crashes.py", "SIGABRT", ["test_import_crashes.py"]),
        ("test_teardown_fails", "cannot clean up", ["bad_teardown"]),
        ("test_floods", "assert False", ["HEAD", "TAIL"]),
    ],
)
def test_the_cause_is_given(ran, test, in_message, in_log):
    result = ran.result(test)
    assert in_message in result["message"]
    assert all(text in result["attempts"][-1]["log"] for text in in_log)


def test_a_stray_process_is_ended_and_no_other(ran, shared_project):
    (incident,) = ran.incidents("stray_process")
    assert incident["test"] == "test_strays.py::test_leaves_a_daemon"
    assert "sleep 1234" in incident["message"]
    assert is_gone(shared_project.lines("stray")[0])
    assert ran.bystander_lives


def test_reports_are_small_and_valid_whatever_tests_print(ran, shared_project):
    assert len(json.dumps(ran.report, ensure_ascii=False).encode()) < 300_000
    assert "]]><b>" in ran.result("test_odd_text")["message"]
    assert not {"\0", "\x1b"} & set(ran.out + ran.err)
    junit = xml.dom.minidom.parse(str(shared_project.notes / "junit.xml"))
    assert len(junit.getElementsByTagName("testcase")) == len(ran.results)
