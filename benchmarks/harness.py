"""What the benchmarks of whole runs share."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

GPUMATRIX = (sys.executable, "-P", "-m", "gpumatrix")
#: A pytest plugin that writes each test's outcome, as pytest's last line counts it, to $OUTCOMES.
OUTCOME_RECORDER = """
import json, os

def pytest_terminal_summary(terminalreporter):
    names = ("passed", "skipped", "xpassed", "xfailed", "error", "failed")
    outcomes = {r.nodeid: name for name in names for r in terminalreporter.stats.get(name, ())}
    with open(os.environ["OUTCOMES"], "w") as file:
        json.dump(outcomes, file)
"""


class Timed(NamedTuple):
    seconds: float
    code: int
    output: str


def timed(command: Sequence[object], cwd: Path, env: Mapping[str, str] | None = None) -> Timed:
    """The whole process, from its start to its exit."""
    began = time.perf_counter()
    done = subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    return Timed(time.perf_counter() - began, done.returncode, done.stdout)


def last_report(store: Path) -> dict[str, Any]:
    """The JSON of a store's latest run, made apart from the timed command."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.json")
        made = timed([*GPUMATRIX, "report", "--store", store, "--json", path], Path(folder))
        if not path.exists():
            sys.exit(f"no report could be made:\n{made.output}")
        report: dict[str, Any] = json.loads(path.read_text())
    return report
