"""``params`` sees the values of torch's own parametrization."""

import subprocess
import sys

from tests.matrix.samples import rules_text
from tests.projects import clean_environment

TESTS = """
import unittest, torch
from torch.testing._internal import common_device_type as by_device, common_utils as utils

@utils.instantiate_parametrized_tests
class TestPlain(utils.TestCase):
    @utils.parametrize("K", [512, utils.subtest(640, name="odd")])
    @utils.parametrize("shape", [(1, 2), (16, 32)])
    def test_mm(self, K, shape):
        assert (K, shape) != (640, (16, 32))

class TestOnDevice(utils.TestCase):
    @by_device.dtypes(torch.float32, torch.bfloat16)
    @utils.parametrize("fast", [True, False])
    def test_cast(self, device, dtype, fast):
        assert not (fast and dtype is torch.bfloat16)

by_device.instantiate_device_type_tests(TestOnDevice, globals(), only_for="cpu")
"""
RULES = rules_text(
    "tests: '*', params: {K: 640, shape: '(16, 32)'}, expect: fail",
    "tests: '*', params: {dtype: torch.bfloat16, fast: true, device: cpu}, expect: fail",
)


def test_rules_select_the_cases_that_torch_makes(tmp_path):
    (tmp_path / "test_a.py").write_text(TESTS)
    (tmp_path / "hardware_matrix.yaml").write_text(RULES)
    command = [sys.executable, "-m", "pytest", "-q", "--hardware-matrix"]
    done = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True)
    assert b"6 passed, 2 xfailed" in done.stdout, done
