"""The benchmark's simulated agents must keep up with the messages that the driver sends."""

import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "driver_scale.py"


def test_the_simulated_agents_finish_a_run():
    command = [sys.executable, SCRIPT, "--tests=300", "--once"]
    assert "1,200 results" in subprocess.check_output(command, text=True, timeout=120)
