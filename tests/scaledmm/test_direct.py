import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import triton
from triton.backends.nvidia.driver import CudaLauncher

from scaledmm import direct


@pytest.mark.skipif(torch.cuda.is_available(), reason="the stand-in cannot replace a real driver")
def test_the_driver_gets_what_tritons_own_launch_gives_it():
    if direct.interface_of(CudaLauncher.__module__) is None:
        pytest.skip(f"scaledmm leaves launching to Triton {triton.__version__}")
    checks = Path(__file__).with_name("direct_checks.py")
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "-k", "not other"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options, checks],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "TRITON_INTERPRET": "0"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
