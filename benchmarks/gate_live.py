"""Runs the gate on this machine's GPU: ten times on identical code, and on two real slowdowns.

    python benchmarks/gate_live.py --out DIR [--seconds 240]

DIR gets comparisons.json and timings.json, rewritten after each gate. gate_replay.py reads the
second. Without a GPU the kernels run in Triton's interpreter, which only tries this script.
"""

import argparse
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

from gpumatrix.analysis.timing_rounds import Benchmark, describe
from gpumatrix.devices.discovery import discover
from gpumatrix.engine import Request, Session
from gpumatrix.workflows.gate.gate_run import GateRun
from gpumatrix.workflows.gate.repository import Repository
from gpumatrix.workflows.gate.sampling import sample_of
from gpumatrix.workflows.gate.tree import exported

PROJECT = Path(__file__).with_name("gate_project")
DEGREE = "POLYNOMIAL_DEGREE = {}"
# The percentage of work added to one kernel. The slowdowns come early, in case time runs out.
PLAN = (5, 3, *[0] * 10)
# Seconds that suffice for the six pairs that a block takes. The first gate starts cold.
LEAST_BUDGET = {5: 38.0, 3: 28.0, 0: 1.0}


def make_project(folder):
    root = Path(shutil.copytree(PROJECT, folder / "project"))
    (root / ".gitignore").write_text("__pycache__\n.pytest_cache\n")
    author = ["-c", "user.name=gate", "-c", "user.email=gate@example.invalid"]
    for command in (["init", "-q"], ["add", "-A"], [*author, "commit", "-qm", "Base"]):
        subprocess.run(["git", *command], cwd=root, check=True)
    return root


def add_work(root, percent):
    source = (PROJECT / "toy_kernels.py").read_text()
    assert DEGREE.format(400) in source
    edited = source.replace(DEGREE.format(400), DEGREE.format(400 + 4 * percent))
    (root / "toy_kernels.py").write_text(edited)


class Record:
    def __init__(self, out):
        self._out, self._gates, self._pairs = out, [], {}

    def add(self, session, check, run, percent, budget, seconds):
        store = session.store
        comparisons = store.comparisons(run.id)
        self._gates.append(
            {
                "added_percent": percent,
                "verdict": run.verdict,
                "budget": round(budget, 1),
                "seconds": round(seconds, 1),
                "comparisons": [dataclasses.asdict(each) for each in comparisons],
                "findings": [dataclasses.asdict(each) for each in store.findings(run.id)],
                "incidents": [dataclasses.asdict(each) for each in store.incidents(run.id)],
            }
        )
        for each in comparisons:
            if not (percent and "polynomial" in each.test):
                pairs = check.speed.rounds[0][1].pairs(Benchmark(each.suite, each.test, each.name))
                self._pairs.setdefault(_case(each), []).extend(
                    [round(pair.base * 1e6, 3), round(pair.head * 1e6, 3), *pair.flags]
                    for pair in pairs
                )
        machine = {"device": session.devices[0].name, **dataclasses.asdict(store.facts(run.id)[0])}
        timings = {"machine": machine, "microseconds": self._pairs}
        (self._out / "timings.json").write_text(json.dumps(timings, separators=(",", ":")) + "\n")
        (self._out / "comparisons.json").write_text(json.dumps(self._gates, indent=1))
        processes = 1 + 2 * max((each.pairs for each in comparisons), default=0)
        print(f"+{percent}%: {run.verdict}, {seconds:.1f} s, {processes} processes", flush=True)
        for each in comparisons:
            if each.verdict != "same":
                print(f"    {each.verdict} {_case(each)}: {describe(each)}", flush=True)
        for result in store.results(run.id, fails_run=True):
            print(f"    {result.outcome} {result.test}: {result.message[:300]}", flush=True)
        timers = {m.timer for r in store.results(run.id) for m in sample_of(r).values()}
        if timers != ({"events"} if discover() else {"clock"}) or not comparisons:
            sys.exit(f"the kernels were not timed as they should be: timers {timers}")


def _case(comparison):
    return comparison.test.partition("[")[2].removesuffix("]")


def run_gates(session, root, record, deadline):
    repository = Repository.around(root)
    with exported(session, repository, repository.merge_base("HEAD")) as tree:
        overhead = 0.0  # of a gate beyond its budget: the head's run, and the last pair
        for number, percent in enumerate(PLAN):
            add_work(root, percent)
            began = time.monotonic()
            share = (deadline - began) / (len(PLAN) - number) - overhead
            budget = max(share, LEAST_BUDGET[percent])
            check = GateRun(session, tree, budget=budget)
            run = check.run()
            seconds = time.monotonic() - began
            overhead = max(3.0, seconds - budget) if number else 5.0
            if run.interrupted:
                print(f"out of time after {number} gates")
                return
            record.add(session, check, run, percent, budget, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seconds", type=float, default=240, help="for everything")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    if not discover():
        os.environ["TRITON_INTERPRET"] = "1"
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        root = make_project(Path(folder).resolve())
        with Session(Request(root=root, store=f"{folder}/store")) as session:
            deadline = began + arguments.seconds
            limit = threading.Timer(deadline + 5 - time.monotonic(), session.site.interrupt)
            limit.daemon = True
            limit.start()
            print(f"{session.devices[0].name}, ready after {time.monotonic() - began:.1f} s")
            run_gates(session, root, Record(arguments.out), deadline)
    print(f"{time.monotonic() - began:.0f} s in all")


if __name__ == "__main__":
    main()
