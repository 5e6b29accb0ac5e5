"""gpumatrix passes a generated project exactly if plain pytest does.

DIFFERENTIAL_SEEDS=5 tries every fault in five projects each. Without it, a few are tried.
"""

import os
import subprocess
import sys

import pytest

from tests.differential.generator import FAULTS, generate

pytestmark = pytest.mark.all_plugins


if seeds := int(os.environ.get("DIFFERENTIAL_SEEDS", 0)):
    CASES = [(seed, fault) for seed in range(seeds) for fault in FAULTS]
    CASES += [(seed, None) for seed in range(10 * seeds)]
else:
    # The faults that no other test has.
    FEW = ("rerun_subtest", "hook_counts_reports", "hook_reads_what_a_test_left", "should_stop")
    CASES = [(0, fault) for fault in (*FEW, None)]


@pytest.mark.parametrize(("seed", "fault"), CASES)
def test_the_verdict_is_pytests(joined, seed, fault):
    joined.write(generate(seed, fault))
    plain = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "no:gpumatrix", "-p", "no:cacheprovider"],
        cwd=joined.root,
        env=joined.env,
        capture_output=True,
        text=True,
    )
    assert plain.returncode or not fault, f"the planted fault does not show\n{plain.stdout}"
    # Without retries, a failure cannot turn into a reported flake.
    ours = joined.run("--hardware=cpu", "--workers-per-device=2", "--retries=0")
    assert (ours.code == 0) == (plain.returncode == 0), f"{plain.stdout}\n{ours}"
