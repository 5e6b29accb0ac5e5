"""What autotuning policies, compiling ahead and reuse save on a real GPU, beside pytest-xdist.

    python benchmarks/gpu_minutes.py PROJECT PATH ... --work DIR [--steps ...] [--kernels F::K ...]

PROJECT is a clean git checkout. Both sides get the same workers, bytecode cache and thread cap.
Caches, stores and figures stay in DIR, so steps can be run in several calls, in this order:

    pinned     xdist, cold, with every kernel pinned to the first config that fits
    first      gpumatrix --autotune first, cold
    ahead      the same on a node with a cold cache, with the store of `first`
    recording  the same, warm, in five pairs without and with --record-inputs
    full       gpumatrix --record-inputs, cold: the nightly
    recorded   gpumatrix --autotune recorded, warm, after `full`
    shipped    xdist, cold, on the project as it is
    warm       the same, warm
    gates      for five kernels, each edited: gate --reuse after `full`, and xdist after `shipped`

A cold step empties its caches first, so any step can be repeated. With GPUMATRIX_SIMULATE=H100=1
and a project that brings a stand-in for Triton's driver, all of this runs without a GPU.
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import json
import os
import random
import shutil
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness import GPUMATRIX, OUTCOME_RECORDER, timed

STEPS = ("pinned", "first", "ahead", "recording", "full", "recorded", "shipped", "warm", "gates")
# What a project would put into its conftest to do without tuning.
_PIN = """
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError

prune = Autotuner.prune_configs

def first_that_fits(self, kwargs):
    configs = prune(self, kwargs)
    for config in configs:
        try:
            given = {**kwargs, **config.all_kwargs(), "warmup": True}
            self.fn.run(*self.nargs.values(), **given)._init_handles()
            return [config]
        except (CompileTimeAssertionFailure, OutOfResources, PTXASError):
            pass
    return configs

Autotuner.prune_configs = first_that_fits
Autotuner._bench = lambda self, *args, **kwargs: [0.0, 0.0, 0.0]
"""
# A test that leaves a variable set changes the cache keys of whichever tests its worker takes next.
# So that a warm cache is really warm, each test starts with the variables that it had when cold.
_SAME_VARIABLES = """
import hashlib, json, os, pathlib

def pytest_runtest_logstart(nodeid):
    if "PYTEST_XDIST_WORKER" in os.environ:
        name = hashlib.sha256(nodeid.encode()).hexdigest()
        file = pathlib.Path(os.environ["GPUMATRIX_CACHE"], "variables", name)
        now = {name: text for name, text in os.environ.items() if name.startswith("TRITON_")}
        if file.exists():
            for name in now:
                del os.environ[name]
            os.environ.update(json.loads(file.read_text()))
        else:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(now))
"""
_NEEDS = {"ahead": "first", "recording": "first", "warm": "shipped"}
_NEEDS |= {"recorded": "full", "gates": "full"}


class Ratio(NamedTuple):
    ours: str
    peer: str
    measure: str  # which of their seconds count
    target: float | None = None


_RATIOS = (
    Ratio("first", "shipped", "seconds", 6),
    Ratio("full", "shipped", "seconds", 1.5),
    Ratio("ahead", "pinned", "held", 2),
    Ratio("recorded", "warm", "seconds"),
)
_GATE_TARGET = 10
_RECORDING_PAIRS = 5
_RECORDING_TARGET = 1 / 1.05


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._work = options, options.work.absolute()
        self._work.mkdir(parents=True, exist_ok=True)
        (self._work / "record_outcomes.py").write_text(OUTCOME_RECORDER)
        (self._work / "pin_configs.py").write_text(_PIN)
        (self._work / "same_variables.py").write_text(_SAME_VARIABLES)
        self._file = self._work / "figures.json"
        self.figures = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._env = os.environ | {
            "PYTHONPYCACHEPREFIX": str(self._work / "bytecode"),
            "PYTHONPATH": os.pathsep.join([os.environ.get("PYTHONPATH", "."), str(self._work)]),
            "OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // options.workers)),
        }
        self._env.pop("PYTHONDONTWRITEBYTECODE", None)
        if not (self._work / "bytecode").exists():
            collect = [sys.executable, "-P", "-m", "pytest", "--collect-only", *options.paths]
            timed(collect, options.project, self._caches("bytecode"))
            imports = "import ray, sqlalchemy, gpumatrix.cli.publish, gpumatrix.engine.session"
            timed([sys.executable, "-c", imports], options.project, self._env)

    def step(self, name: str) -> None:
        first = ("run", "--autotune=first")
        if (earlier := _NEEDS.get(name)) and earlier not in self.figures:
            sys.exit(f"the step {name} needs the step {earlier} to have run in {self._work}")
        for folder in (f"cache-{name}", f"store-{name}"):  # only cold steps have their own
            shutil.rmtree(self._work / folder, ignore_errors=True)
        match name:
            case "pinned":
                self._xdist(name, name, "-p", "pin_configs")
            case "first":
                self._ours(name, "first", "first", *first)
            case "ahead":
                self._ours(name, "ahead", "first", *first)
            case "recording":
                self._ours("warming up", "first", "first", *first, "--record-inputs")
                sides = [("plain", "--no-record-inputs"), ("recording", "--record-inputs")]
                for pair in range(_RECORDING_PAIRS):
                    sides.reverse()  # so that a drift in the machine's speed favours neither
                    for side, option in sides:
                        self._ours(f"{side} {pair}", "first", "first", *first, option)
            case "full":
                self._ours(name, "full", "full", "run", "--record-inputs")
            case "recorded":
                self._ours(name, "full", "full", "run", "--autotune=recorded")
            case "shipped" | "warm":
                self._xdist(name, "shipped")
            case "gates":
                gate = ("gate", "--base=HEAD", "--reuse", "--autotune=recorded")
                for kernel in self._kernels():
                    with _edited(self._options.project, kernel):
                        self._ours(f"gate {kernel}", "full", "full", *gate)
                        if "shipped" in self.figures:
                            self._xdist(f"xdist {kernel}", "shipped")

    def _kernels(self) -> list[str]:
        """Those that were named, or five drawn by a seed from all that `full` has launched."""
        launched = (
            name.rpartition(".") for name in self.figures.get("full", {}).get("kernels", ())
        )
        files = (
            (f"{folder}{module.replace('.', '/')}{ending}", name)
            for module, _, name in launched
            for folder in ("", "src/")
            for ending in (".py", "/__init__.py")
        )
        own = sorted({f"{f}::{name}" for f, name in files if (self._options.project / f).exists()})
        return self._options.kernels or random.Random(0).sample(own, min(5, len(own)))

    def _caches(self, name: str) -> dict[str, str]:
        folder = self._work / f"cache-{name}"
        return self._env | {
            "GPUMATRIX_CACHE": str(folder),
            "TRITON_CACHE_DIR": str(folder / "triton"),
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        }

    def _xdist(self, name: str, cache: str, *more: str) -> None:
        options, record = self._options, self._work / "outcomes.json"
        command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "record_outcomes", *more]
        command += ["-p", "same_variables", "-p", "no:cacheprovider", "-p", "no:gpumatrix"]
        command += ["-n", options.workers, "--dist=worksteal"]
        record.write_text("{}")
        env = self._caches(cache) | {"OUTCOMES": str(record)}
        done = timed([*command, *options.paths], options.project, env)
        outcomes = json.loads(record.read_text())
        if done.code not in (0, 1) or not outcomes:
            sys.exit(f"{done.output}\n{name}: pytest ended with {done.code}")
        self._note(name, done.seconds, done.seconds, outcomes, done.output)

    def _ours(self, name: str, cache: str, store: str, *words: str) -> None:
        options, file = self._options, self._work / "report.json"
        file.unlink(missing_ok=True)
        # As a suite of the matrix, the paths make a whole run, which later runs may build on.
        matrix = self._work / "matrix.yaml"
        matrix.write_text(json.dumps({"version": 1, "suites": {"set": {"paths": options.paths}}}))
        command = [*GPUMATRIX, *words, "--matrix", matrix, "--json", file, "--timeout=900", "-v"]
        command += ["--store", self._work / f"store-{store}"]
        command += ["--workers-per-device", options.workers]
        done = timed(command, options.project, self._caches(cache))
        if not file.exists():
            sys.exit(done.output)
        report = json.loads(file.read_text())
        outcomes = {result["test"]: result["outcome"] for result in report["results"]}
        ran = sum(result["reused"] is None for result in report["results"])
        if done.code not in (0, 1) or not ran:
            sys.exit(
                f"{done.output}\n{name}: gpumatrix ran {ran} tests, and ended with {done.code}"
            )
        spent = report["run"]["gpu_seconds"]
        kernels = [one["kernel"] for one in spent.pop("kernels")]
        self._note(name, done.seconds, spent["held"], outcomes, done.output, kernels)
        label = "SIMULATED, " * report["simulated"]
        parts = ", ".join(f"{k} {v:.1f} s" for k, v in spent.items() if isinstance(v, float))
        print(f"    {label}exit {done.code}, {ran} ran; {parts}", flush=True)

    def _note(
        self,
        name: str,
        seconds: float,
        held: float,
        outcomes: dict[str, str],
        output: str,
        kernels: Sequence[str] = (),
    ) -> None:
        self.figures[name] = {"seconds": seconds, "held": held, "outcomes": outcomes}
        self.figures[name]["kernels"] = kernels
        self._file.write_text(json.dumps(self.figures))
        with (self._work / "output.log").open("a") as log:
            log.write(f"==== {name}\n{output}\n")
        counts = dict(Counter(outcomes.values()))
        print(f"{name}: {seconds:.1f} s, GPU held for {held:.1f} s, {counts}", flush=True)

    def summarise(self) -> bool:
        """Whether all had the same outcomes, id by id."""
        self._compare(_RATIOS)
        gates = [Ratio(f"gate {k}", f"xdist {k}", "held") for k in self._kernels()]
        pairs = [Ratio(f"recording {n}", f"plain {n}", "seconds") for n in range(_RECORDING_PAIRS)]
        for series, target in ((gates, _GATE_TARGET), (pairs, _RECORDING_TARGET)):
            if ratios := self._compare(series):
                _print_ratio(statistics.median(ratios), f"the median of {len(ratios)}", target)
        figures, differing = self.figures, 0
        for test in sorted({test for one in figures.values() for test in one["outcomes"]}):
            outcomes = {name: one["outcomes"].get(test, "absent") for name, one in figures.items()}
            usual = statistics.mode(outcomes.values())
            if others := [f"{seen} in {name}" for name, seen in outcomes.items() if seen != usual]:
                differing += 1
                print(f"DIFFERENT: {test}: mostly {usual}, but {', '.join(others)}")
        if not differing:
            print(f"the same outcomes in {len(figures)} runs, id by id")
        return not differing

    def _compare(self, wanted: Sequence[Ratio]) -> list[float]:
        """Prints and gives the ratios of which both sides have run."""
        ratios = []
        for ours, peer, measure, target in wanted:
            if ours in self.figures and peer in self.figures:
                ratios.append(self.figures[peer][measure] / self.figures[ours][measure])
                _print_ratio(ratios[-1], f"{measure}: {ours}, against {peer}", target)
        return ratios


def _print_ratio(ratio: float, what: str, target: float | None) -> None:
    verdict = f" ({'meets' if ratio >= target else 'MISSES'} {target:.3g}x)" if target else ""
    print(f"{ratio:7.3f}x in {what}{verdict}")


@contextlib.contextmanager
def _edited(project: Path, kernel: str) -> Iterator[None]:
    """With one more statement at the end of a kernel, which changes no result.

    It is in no cache. It moves no line, or Triton would compile the file's later kernels too.
    """
    file, name = kernel.split("::")
    original = (project / file).read_bytes()
    lines = original.splitlines(keepends=True)
    for node in ast.walk(ast.parse(original)):
        if isinstance(node, ast.FunctionDef) and node.name == name and node.end_lineno:
            last, end = lines[node.end_lineno - 1], node.end_col_offset
            statement = f"; edited = {time.time_ns() % 10**9}".encode()
            lines[node.end_lineno - 1] = last[:end] + statement + last[end:]
    if b"".join(lines) == original:
        sys.exit(f"{file} has no function {name}")
    (project / file).write_bytes(b"".join(lines))
    try:
        yield
    finally:
        (project / file).write_bytes(original)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("project", type=Path)
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=STEPS)
    parser.add_argument("--kernels", nargs="*", default=[], metavar="FILE::NAME")
    options = parser.parse_args()
    benchmark = Benchmark(options)
    for name in options.steps:
        benchmark.step(name)
    sys.exit(not benchmark.summarise())


if __name__ == "__main__":
    main()
