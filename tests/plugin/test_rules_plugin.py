import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from gpumatrix.devices.discovery import MASK_VARIABLES
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Matrix
from gpumatrix.plugin.local_hardware import choose_hardware
from tests.cards import card as gpu
from tests.matrix.samples import rules_text

TESTS = """
import os, unittest, pytest

@pytest.fixture
def bad_teardown():
    yield
    raise OSError("teardown")

@pytest.fixture
def bad_setup():
    raise OSError("setup")

@pytest.mark.xdist_group("g")
def test_fail_grouped(): assert 1 == 2
def test_fail_setup(bad_setup): pass
def test_fail_teardown(bad_teardown): pass
def test_fail_stale(): pass
def test_fail_skips(): pytest.skip("own")
def test_lenient(): pass
def test_other_error(): raise OSError("other")
def test_flaky(): assert 0
def test_skipped(): os._exit(9)
def test_crash(): os._exit(9)
def test_elsewhere(hardware): assert hardware == "B200" and os.environ["GPUMATRIX_DEVICE"]
@pytest.mark.gpus(2)
def test_two(): assert 0
@pytest.mark.parametrize("K", [512, 640])
def test_k(K): assert K == 512

def test_fail_subtests(subtests):
    for i in range(3):
        with subtests.test(i=i):
            assert i != 1

class TestUnit(unittest.TestCase):
    def test_fail_plain(self): self.fail("no")
    def test_fail_sub(self):
        for i in range(2):
            with self.subTest(i=i):
                self.assertEqual(i, 1)
    def test_fail_sub_stale(self):
        with self.subTest(): pass
"""
RULES = rules_text(
    "tests: '*::test_fail_*', except: '*grouped*', expect: fail, when: {family: blackwell}",
    "tests: '*::test_fail_grouped', expect: fail, error: 'AssertionError: assert 1'",
    "tests: '*::test_lenient', expect: fail, strict: false",
    "tests: '*::test_other_error', expect: fail, error: expected",
    "tests: '*::test_flaky', expect: flaky",
    "tests: '*::test_skipped', expect: skip",
    "tests: '*::test_crash', expect: crash",
    "tests: '*::test_elsewhere', expect: skip, when: {hardware: H100}",
    "tests: '*::test_k*', params: {K: 640}, expect: fail",
    "tests: 'test_broken.py::*', expect: fail, error: No module named",
)
XFAILED = ["grouped", "setup", "teardown", "subtests", "plain", "sub"]
EXPECTED = {
    **{f"test_fail_{name}": "xfail" for name in XFAILED},
    **dict.fromkeys(["test_flaky", "test_k[640]"], "xfail"),
    **dict.fromkeys(["test_fail_stale", "test_fail_sub_stale", "test_other_error"], "failure"),
    **dict.fromkeys(["test_fail_skips", "test_skipped", "test_crash", "test_two"], "skip"),
    **dict.fromkeys(["test_lenient", "test_elsewhere", "test_k[512]"], "passed"),
    "test_broken": "skipped",
}
# The real bindings' calls, answered for a machine with two H100s and an L4 between them.
NVML = """
NAMES = ["NVIDIA H100 80GB HBM3", "NVIDIA L4", "NVIDIA H100 80GB HBM3"]
nvmlInit = nvmlShutdown = lambda: None
nvmlDeviceGetCount = lambda: len(NAMES)
nvmlDeviceGetHandleByIndex = lambda i: i
nvmlDeviceGetName = lambda i: NAMES[i]
nvmlDeviceGetUUID = lambda i: f"GPU-{i}"
nvmlDeviceGetCudaComputeCapability = lambda i: (8, 9) if i == 1 else (9, 0)
nvmlSystemGetDriverVersion = lambda: "570.86"
"""


@pytest.fixture
def desk(tmp_path):
    def run(files, *arguments, **variables):
        for name, content in {"pytest.ini": "", **files}.items():
            (tmp_path / name).write_text(content)
        own = ("PYTEST_", "GPUMATRIX_", *MASK_VARIABLES)
        env = {name: value for name, value in os.environ.items() if not name.startswith(own)}
        env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(tmp_path), **variables}
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "-p",
            "gpumatrix",
            "-p",
            "xdist",
            *arguments,
        ]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


def outcomes(path):
    return {
        case.get("name").removesuffix("@g"): (
            case[-1].get("type", case[-1].tag).removeprefix("pytest.") if len(case) else "passed"
        )
        for case in ElementTree.parse(path).iter("testcase")
    }


@pytest.mark.parametrize("spread", [[], ["-n", "2", "--dist", "loadgroup"]], ids=["alone", "xdist"])
def test_rules_apply_at_the_desk(desk, tmp_path, spread):
    files = {"test_a.py": TESTS, "test_broken.py": "import absent", "hardware_matrix.yaml": RULES}
    done = desk(files, *spread, "--junitxml=j.xml", "--hardware-matrix", GPUMATRIX_HARDWARE="b200")
    assert outcomes(tmp_path / "j.xml") == EXPECTED
    assert done.returncode == 1
    assert "3 failed" in done.stdout
    assert "judged as B200 (simulated" in done.stdout
    assert "rule 'r3' expects another error: expected" in done.stdout
    assert "passed, but rule 'r0' expects 'fail'" in done.stdout


def test_workers_get_a_card_each_before_conftests_are_imported(desk, tmp_path):
    conftest = (
        "import json, os\n"
        "seen = [os.environ.get(n) for n in ('CUDA_VISIBLE_DEVICES', 'GPUMATRIX_HARDWARE')]\n"
        "json.dump(seen, open(os.environ.get('PYTEST_XDIST_WORKER', 'main') + '.json', 'w'))\n"
    )
    files = {"pynvml.py": NVML, "conftest.py": conftest, "test_a.py": "def test(): pass"}
    done = desk({**files, "m.yaml": "version: 1"}, "-n", "2", "--hardware-matrix", "m.yaml")
    assert "judged as H100 by m.yaml" in done.stdout
    seen = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert seen == {"main": ["0,2", "H100"], "gw0": ["0", "H100"], "gw1": ["2", "H100"]}


@pytest.mark.parametrize("worker", [False, True], ids=["no-option", "in-a-worker"])
def test_otherwise_nothing_changes_and_nothing_heavy_is_imported(desk, worker):
    test = (
        "import sys, pytest\n"
        "@pytest.mark.gpus(2)\n"
        "def test_light():\n"
        "    heavy = 'yaml pydantic ray numpy torch sqlalchemy pynvml rich gpumatrix.matrix'\n"
        "    assert not set(heavy.split()) & set(sys.modules)\n"
    )
    files = {"test_a.py": test, "hardware_matrix.yaml": rules_text("tests: '*', expect: skip")}
    done = desk(files, "--hardware-matrix", GPUMATRIX_WORKER="1") if worker else desk(files)
    assert "1 passed" in done.stdout


def test_a_bad_matrix_is_a_usage_error(desk):
    done = desk({"m.yaml": "version: 1\nrulez: []"}, "--hardware-matrix=m.yaml")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "m.yaml:2: unknown key 'rulez'\nhint: did you mean 'rules'" in done.stderr


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ("", ("H100", [0], False)),
        ("l40s", ("L40S", [1], False)),
        ("B200", ("B200", [0], True)),
        ("cpu", ("cpu", [], False)),
    ],
)
def test_choosing_hardware(asked, expected):
    cards = [gpu("nvidia", "NVIDIA H100", 0, arch="sm_90"), gpu("nvidia", "NVIDIA L40S", 1)]
    seat = choose_hardware(Matrix(), cards, asked)
    assert (seat.hardware.name, [card.index for card in seat.cards], seat.simulated) == expected
    assert seat.facts().arch == seat.hardware.arch
    with pytest.raises(UsageError, match="unknown hardware 'B2000'"):
        choose_hardware(Matrix(), cards, "B2000")


@pytest.mark.parametrize("spread", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_the_desk_enters_the_variant_that_is_named(desk, spread):
    rules = rules_text(
        "tests: '*', when: {variant: cute, suite: ops, marker: fp8}, expect: fail, error: cute 8"
    )
    axes = "variants: {cute: {env: {BACKEND: cute}, args: --tiles=8}}\nsuites: {ops: {paths: .}}"
    files = {
        "hardware_matrix.yaml": rules + axes,
        "conftest.py": "def pytest_addoption(parser): parser.addoption('--tiles')",
        "test_a.py": "import os, pytest\ndef test_plain(): pass\n@pytest.mark.fp8\n"
        "def test_a(pytestconfig): raise OSError(f\"{os.getenv('BACKEND')} \" "
        "+ pytestconfig.option.tiles)",
    }
    done = desk(files, *spread, "--hardware-matrix", GPUMATRIX_VARIANT="cute")
    assert "1 passed, 1 xfailed" in done.stdout and "judged as cpu (cute)" in done.stdout, done
