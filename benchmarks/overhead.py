"""What a run costs beyond its tests.

python benchmarks/overhead.py trivial    one empty test, beside plain pytest
python benchmarks/overhead.py tail       a minute of heavy-tailed sleeps on 8 simulated devices
"""

from __future__ import annotations

import contextlib
import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

from harness import GPUMATRIX, last_report, timed

from gpumatrix.pool.private import RAY_SETTINGS, PrivateRay

ROUNDS = 7
DEVICES = 8
MINUTE = 60


def trivial(root: Path) -> None:
    (root / "test_one.py").write_text("def test_one(): pass")

    def show(name: str, command: list[str], env: dict[str, str] | None = None) -> None:
        runs = [timed(command, root, env) for _ in range(ROUNDS)]
        assert not any(run.code for run in runs), runs
        seconds = sorted(run.seconds for run in runs)
        print(f"{name}: {statistics.median(seconds):.2f} s ({seconds[0]:.2f} to {seconds[-1]:.2f})")

    show("pytest", [sys.executable, "-m", "pytest"])
    show("pytest -n 2", [sys.executable, "-m", "pytest", "-n", "2"])
    show("gpumatrix, private Ray", [*GPUMATRIX, "run"])
    with contextlib.closing(PrivateRay()) as ray:
        command = [*GPUMATRIX, "run", "--address", ray.address()]
        show("gpumatrix, running cluster", command, {**os.environ, **RAY_SETTINGS})


def tail(root: Path) -> None:
    rng = random.Random(0)
    seconds = [min(400.0, rng.paretovariate(1.1)) for _ in range(1000)]
    seconds = [round(s * MINUTE * DEVICES / sum(seconds), 4) for s in seconds]
    for file in range(20):
        (root / f"test_{file}.py").write_text(
            f"import time, pytest\n@pytest.mark.parametrize('s', {seconds[file::20]})\n"
            "def test_sleep(s): time.sleep(s)"
        )
    bound = max(sum(seconds) / DEVICES, max(seconds))
    print(f"1,000 tests, the longest {max(seconds):.1f} s; lower bound {bound:.1f} s")
    for durations in ("unknown", "known"):
        timed([*GPUMATRIX, "run", "--simulate", f"H100={DEVICES}"], root)
        attempts = [result["attempts"][0] for result in last_report(root / ".gpumatrix")["results"]]
        assert len(attempts) == len(seconds)
        span = max(a["started"] + a["duration"] for a in attempts) - min(
            a["started"] for a in attempts
        )
        print(f"simulated devices, durations {durations}: {span:.1f} s, {span / bound:.3f}x")
    peer = timed([sys.executable, "-m", "pytest", "-n", DEVICES, "--dist", "worksteal"], root)
    print(f"xdist --dist worksteal, start-up included: {peer.seconds:.1f} s")


def main() -> None:
    measure = {"trivial": trivial, "tail": tail}.get(sys.argv[-1]) or sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        measure(Path(folder))


if __name__ == "__main__":
    main()
