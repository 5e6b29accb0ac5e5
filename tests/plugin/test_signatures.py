"""Signatures of real failures, made by real pytest processes in two trees."""

import json
import subprocess
import sys
from collections import defaultdict

import pytest

from gpumatrix.analysis.same_failure import fails_like
from gpumatrix.model import Attempt, Outcome
from gpumatrix.model.failure import FailureKind, FailureSignature
from gpumatrix.model.messages import End, Exited, Stage
from gpumatrix.node.agent.death import signature_of_death

CONFTEST = """
import json, os
from gpumatrix.plugin.outcomes import Tally
from gpumatrix.plugin.signatures import Signatures

signatures, found, tally = Signatures([os.getcwd()], os.getcwd() + "-tmp"), {}, [Tally()]
def pytest_configure(config): config.pluginmanager.register(signatures)
def pytest_runtest_logreport(report): tally[0].add(report)
def pytest_collectreport(report):
    if report.failed: found[report.nodeid] = signatures.take([report]).to_json()
def pytest_runtest_logfinish(location):
    if failed := tally.pop().failed: found[location[2]] = signatures.take(failed).to_json()
    tally.append(Tally())
def pytest_sessionfinish():
    with open("found.json", "w") as file: json.dump(found, file)
"""
# HEAD is False in one tree and True in the other.
TESTS = """
import pathlib, random, subprocess, tempfile, unittest
import numpy as np, pytest
from side import HEAD
rng = np.random.default_rng(int(HEAD))

def check(value): assert value, "differs"
def fail(error): raise error

def test_same_numpy(): np.testing.assert_allclose(rng.normal(size=500), rng.normal(size=500))
def test_same_arrays(): assert np.allclose(rng.normal(size=(9, 50)), rng.normal(size=(9, 50)))
def test_same_approx(): assert list(map(float, rng.random(30))) == pytest.approx([2.0] * 30)
def test_same_scalar(): assert 3 + rng.random() == pytest.approx(1.0)
def test_same_error(): assert float(abs(rng.normal(size=99)).max()) < 1e-3
def test_same_path(): pathlib.Path(__file__).with_name("absent").read_text()
def test_same_bare_path(): fail(OSError(f"no kernel in {pathlib.Path(__file__).parent}, sorry"))
def test_same_path_object(): assert pathlib.Path(__file__).with_name("absent").exists()
def test_same_tmp_path(tmp_path): fail(OSError(f"{tmp_path} is empty"))
def test_same_temporary():
    with tempfile.NamedTemporaryFile(suffix=".so") as file: fail(OSError(f"bad {file.name} here"))
def test_same_address(): assert object() is None
def test_same_pointer(): fail(ValueError(f"{140248413274728 + 4096 * HEAD} is not aligned"))
def test_same_low_address(): fail(OSError(f"<Tile at {0x1a2b3c0 + HEAD:#x}> is freed"))
def test_same_flags(): assert (rng.random(200) < 0.5).all()
def test_same_fixture(absent): pass
def test_same_improved(): np.testing.assert_allclose([1.1 if HEAD else 1e9], [1.0])
def test_same_fewer_subtests(subtests):
    for k in range(3):
        with subtests.test(k=k): check(HEAD and k == 0)

def test_new_helper():
    check(not HEAD)
    check(False)
def test_new_identical():
    ok = not HEAD
    check(ok)
    ok = False
    check(ok)
def test_new_larger(): np.testing.assert_allclose([1e3 if HEAD else 1.001, 1], [1, 1])
def test_new_more(): np.testing.assert_allclose(np.arange(999) < (500 if HEAD else 1), 0)
def test_new_nan(): np.testing.assert_allclose([np.nan if HEAD else 2.0], [1.0])
def test_new_arrays(): assert np.allclose(np.full(9, 1e12 if HEAD else 1.1), np.ones(9))
def test_new_approx(): assert [1e6 if HEAD else 1.1, 1.0] == pytest.approx([1.0, 1.0])
def test_new_bits(): fail(ValueError(f"got {0x7fc00000 if HEAD else 0x3f800001:#x}"))
def test_new_flags():
    close = np.arange(8) >= (7 if HEAD else 1)
    assert close.all()
def test_new_more_nan():
    np.testing.assert_allclose([np.nan] * (1 + 8 * HEAD) + [1] * (9 - 8 * HEAD), 1)
def test_new_list():
    found = [1] + [0] * 20 + [int(HEAD)] * 50 + [0] * 9
    assert found == [0] * 80
def test_new_child():
    subprocess.run("cat side.py >&2; exit 1", shell=True, check=True, capture_output=True)
def test_new_integer(): assert 3 + HEAD == 7
def test_new_later_words(): fail(ValueError("launch failed\\n" * 900 + ("b" if HEAD else "a")))
def test_new_group(): fail(ExceptionGroup("all", [KeyError(), OSError("b" if HEAD else "a")]))
def test_new_chained():
    try: fail(KeyError() if HEAD else OSError())
    except Exception as error: raise RuntimeError("compilation failed") from error
def test_new_subtest(subtests):
    for k in range(3):
        with subtests.test(k=k): check(k == 1 or (k == 2 and not HEAD))
@pytest.fixture
def resource():
    yield
    check(not HEAD)
def test_new_teardown(resource): check(False)

class Unit(unittest.TestCase):
    def test_same_unittest(self): self.assertAlmostEqual(3 + rng.random(), 1)
    def test_new_unittest(self):
        self.assertTrue(not HEAD)
        self.assertTrue(False)
    def test_new_subTest(self):
        for k in range(2):
            with self.subTest(k=k): self.assertTrue(k == HEAD)

@pytest.mark.xfail(strict=True)
def test_same_xpass(): pass

def test_same_doctest():
    '''>>> object()'''
def test_new_doctest():
    '''>>> HEAD'''
def test_new_doctest_example():
    '''
    >>> int(HEAD)
    0
    >>> 1
    0
    '''
def test_new_own_report(request):
    request.node.repr_failure = lambda excinfo: "out of bounds" if HEAD else "unused variable"
    fail(RuntimeError())
"""
NAMES = [
    line.split("def ")[1].partition("(")[0] for line in TESTS.split("\n") if "def test" in line
]


@pytest.fixture(scope="module")
def sides(tmp_path_factory):
    """Each test's signature on the base and on the head, where all lines have moved."""
    roots = [tmp_path_factory.mktemp("s") / name for name in ("base", "my wörk (1)/it's")]
    processes = []
    for head, root in enumerate(roots):
        root.mkdir(parents=True)
        tests = "# moved\n\n" + TESTS.replace("check(False)", "check( False )") if head else TESTS
        files = {"conftest": CONFTEST, "side": f"HEAD = {bool(head)}", "test_k": tests}
        for name, text in (files | {"test_import": "import absent"}).items():
            (root / f"{name}.py").write_text(text)
        options = ["-q", "--continue-on-collection-errors", f"--basetemp={root}-tmp", "--tb=line"]
        options += ["--doctest-modules"]
        command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", *options]
        processes.append(subprocess.Popen(command, cwd=root))
    assert [process.wait() for process in processes] == [1, 1]
    found = defaultdict(list)
    for root in roots:
        for name, text in json.loads((root / "found.json").read_text()).items():
            found[name.removeprefix("Unit.").removeprefix("[doctest] test_k.")].append(
                FailureSignature.from_json(text)
            )
    return found


@pytest.mark.parametrize("name", NAMES)
def test_with_one_attempt_on_each_side(sides, name):
    base, head = (Attempt(Outcome.FAILED, signature=one) for one in sides[name])
    assert fails_like(head, [base]) is name.startswith("test_same"), sides[name]


def test_kinds(sides):
    assert sides["test_import.py"][0].kind is FailureKind.IMPORT
    assert sides["test_import.py"][0] == sides["test_import.py"][1]
    assert sides["test_same_xpass"][0].kind is FailureKind.STRICT_XPASS


DYING = """
import ctypes, faulthandler, os, signal, sys, threading, time
faulthandler.enable()
faulthandler.register(signal.SIGALRM, chain=True)
threading.Thread(target=time.sleep, args=[60], daemon=True).start()
def scan(): ctypes.string_at(0)
def softmax(): ctypes.string_at(0)
def test_scan(): scan()
def test_scan_again(): scan()
def test_softmax(): softmax()
def test_exit(): os._exit(3)
def test_exit_too(): os._exit(3)
def test_sleep(): time.sleep(60)
def test_spin():
    while True:
        time.sleep(0.001)
        time.sleep(0.002)
if sys.argv[1] in ("test_sleep", "test_spin"): signal.setitimer(signal.ITIMER_REAL, 0.2)
globals()[sys.argv[1]]()
"""


def death(root, test, end=End.CRASHED, above=""):
    root.mkdir(exist_ok=True)
    (root / "k.py").write_text(above + DYING)
    command = [sys.executable, "-S", root / "k.py", test]
    output = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    exited = Exited(0, end, Stage.TEST, f"k.py::{test}[1]", "it ended")
    return signature_of_death(exited, output, [str(root)])


def test_unrelated_crashes_are_separate_causes(tmp_path):
    tests = ("test_scan", "test_scan_again", "test_softmax", "test_exit", "test_exit_too")
    scan, again, *others = (death(tmp_path / "a", test) for test in tests)
    assert scan.cause == again.cause
    assert len({one.cause for one in (scan, *others)}) == 4
    assert death(tmp_path / "my wörk", "test_scan", above="\n\n") == scan


def test_a_hang_is_known_by_its_loop(tmp_path):
    spin, sleep = (death(tmp_path, test, End.TIMEOUT) for test in ("test_spin", "test_sleep"))
    assert spin.place[-1][:2] == ("test_spin", "while True:")
    assert sleep.place[-1][:2] == ("test_sleep", "time.sleep(60)")
    assert spin.cause != sleep.cause
