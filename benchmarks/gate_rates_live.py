"""Confirms gate_rates.py on real gates: Ray, git and pytest processes, on this machine's CPU.

    python benchmarks/gate_rates_live.py [--gates 20]

The tests fail by drawing a random number. In the race's gates the first run on the head is made
to fail, since the question is what happens once a failure has been seen. The gates of one kind
share a Ray and a store, so the later ones have the earlier ones as their history.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from gpumatrix.engine import Request, Session
from gpumatrix.workflows.gate.gate_run import GateRun
from gpumatrix.workflows.gate.repository import Repository
from gpumatrix.workflows.gate.tree import exported

CONFTEST = """
import os
def pytest_runtest_call():
    with open(os.environ["NOTES"] + "/runs", "ab") as file:
        file.write(b".")
"""
FLAKES = """
import random, pytest
@pytest.mark.parametrize("n", range(50))
def test_old_flake(n):  # from 0.5% to 50%, even on a log scale
    if random.SystemRandom().random() < 0.5 * 100 ** (-n / 49):
        raise OSError("busy")
"""
RACE = """
import os, pathlib, random
def reduce():
    seen = pathlib.Path(os.environ["NOTES"], "seen")
    first = not seen.exists()
    seen.touch()
    return 0 if first or random.SystemRandom().random() < 0.2 else 1
"""
SOUND = {
    "lib.py": "def reduce(): return 1",
    "test_k.py": "import lib\ndef test_reduce(): assert lib.reduce() == 1",
}
KINDS = {
    "race at 20%": (SOUND, {"lib.py": RACE}),
    "harmless, mixed flakes": ({"test_k.py": FLAKES}, {"NOTES": "harmless"}),
}


def make_project(root: Path, base: dict[str, str], change: dict[str, str]) -> None:
    root.mkdir()
    common = {"conftest.py": CONFTEST, ".gitignore": "__pycache__\n.pytest_cache\n"}
    for name, text in (common | base).items():
        (root / name).write_text(text)
    author = ["-c", "user.name=gate", "-c", "user.email=gate@example.invalid"]
    for command in (["init", "-q"], ["add", "-A"], [*author, "commit", "-qm", "Base"]):
        subprocess.run(["git", *command], cwd=root, check=True)
    for name, text in change.items():
        (root / name).write_text(text)


def measure(kind: str, gates: int, folder: Path) -> None:
    root, runs = folder / "project", folder / "runs"
    make_project(root, *KINDS[kind])
    os.environ |= {"NOTES": str(folder), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    repository = Repository.around(root)
    request = Request(root=root, store=str(folder / "store"), workers_per_device=1)
    verdicts: Counter[str] = Counter()
    findings: Counter[str] = Counter()
    costs = []
    base = repository.merge_base("HEAD")
    with Session(request) as session, exported(session, repository, base) as tree:
        for _ in range(gates):
            runs.write_text("")
            (folder / "seen").unlink(missing_ok=True)
            began = time.monotonic()
            run = GateRun(session, tree).run()
            costs.append((runs.stat().st_size, time.monotonic() - began))
            verdicts[str(run.verdict)] += 1
            findings.update(str(found.kind) for found in session.store.findings(run.id))
    tests, seconds = map(statistics.fmean, zip(*costs, strict=True))
    cost = f"{tests:,.0f} test runs and {seconds:.1f} s a gate"
    print(f"{kind}: verdicts {dict(verdicts)}, findings {dict(findings)}, {cost}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", type=int, default=20)
    gates = parser.parse_args().gates
    for kind in KINDS:
        with tempfile.TemporaryDirectory() as folder:
            measure(kind, gates, Path(folder).resolve())


if __name__ == "__main__":
    main()
