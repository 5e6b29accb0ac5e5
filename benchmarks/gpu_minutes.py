"""What autotuning policies, compiling ahead and reuse save on a real GPU, beside pytest-xdist.

    python benchmarks/gpu_minutes.py PROJECT PATH ... --work DIR [--steps ...] [--kernels F::K ...]

PROJECT is a clean git checkout. Both sides get the same workers, bytecode cache and thread cap.
Caches, stores and figures stay in DIR, so steps can be run in several calls, in this order:

    pinned     xdist, cold, with every kernel pinned to the first config that fits
    first      gpumatrix --autotune first, cold
    ahead      the same on a node with a cold cache, with the store of `first`
    recording  the same, warm, without and with --record-inputs
    full       gpumatrix --record-inputs, cold: the nightly
    recorded   gpumatrix --autotune recorded, warm, after `full`
    shipped    xdist, cold, on the project as it is
    warm       the same, warm
    gates      for five kernels, each edited: gate --reuse after `full`, and xdist after `shipped`
"""

from __future__ import annotations

import argparse
import ast
import contextlib
import json
import os
import random
import statistics
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness import GPUMATRIX, OUTCOME_RECORDER, timed

STEPS = ("pinned", "first", "ahead", "recording", "full", "recorded", "shipped", "warm", "gates")
# What a project would put into its conftest to do without tuning.
_PIN = """
from triton.runtime.autotuner import Autotuner

prune = Autotuner.prune_configs

def first_that_fits(self, kwargs):
    from triton.runtime.errors import OutOfResources, PTXASError
    configs = prune(self, kwargs)
    for config in configs:
        try:
            given = {**kwargs, **config.all_kwargs(), "warmup": True}
            self.fn.run(*self.nargs.values(), **given)._init_handles()
            return [config]
        except (OutOfResources, PTXASError):
            pass
    return configs

Autotuner.prune_configs = first_that_fits
Autotuner._bench = lambda self, *args, **kwargs: [0.0, 0.0, 0.0]
"""
#: A figure of ours, what it is set against, and which of its seconds count.
_RATIOS = (
    ("first", "shipped", "seconds"),
    ("full", "shipped", "seconds"),
    ("ahead", "pinned", "held"),
    ("recorded", "warm", "seconds"),
    ("warm first", "warm first, recording", "seconds"),
)


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._work = options, options.work.absolute()
        self._work.mkdir(parents=True, exist_ok=True)
        (self._work / "record_outcomes.py").write_text(OUTCOME_RECORDER)
        (self._work / "pin_configs.py").write_text(_PIN)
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
        match name:
            case "pinned":
                self._xdist(name, name, "-p", "pin_configs")
            case "first":
                self._ours(name, "first", "first", *first)
            case "ahead":
                self._ours(name, "ahead", "first", *first)
            case "recording":
                self._ours("warm first", "first", "first", *first)
                self._ours("warm first, recording", "first", "first", *first, "--record-inputs")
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
            (Path(folder, *module.split(".")).with_suffix(".py"), name)
            for module, _, name in launched
            for folder in ("", "src")
        )
        own = sorted(f"{f}::{name}" for f, name in files if (self._options.project / f).exists())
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
        command += ["-p", "no:cacheprovider", "-n", options.workers, "--dist=worksteal"]
        record.write_text("{}")
        env = self._caches(cache) | {"OUTCOMES": str(record)}
        done = timed([*command, *options.paths], options.project, env)
        self._note(name, done.seconds, done.seconds, json.loads(record.read_text()), done.output)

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
        spent = report["run"]["gpu_seconds"]
        kernels = [one["kernel"] for one in spent.pop("kernels")]
        self._note(name, done.seconds, spent["held"], outcomes, done.output, kernels)
        print(f"    exit {done.code}, {ran} ran; {spent}", flush=True)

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
        figures, gates = self.figures, []
        pairs = [(f"gate {k}", f"xdist {k}", "held") for k in self._kernels()]
        for ours, peer, measure in (*_RATIOS, *pairs):
            if ours in figures and peer in figures:
                ratio = figures[peer][measure] / max(figures[ours][measure], 1e-3)
                gates += [ratio] * ours.startswith("gate")
                print(f"{ratio:6.2f}x in {measure}: {ours}, against {peer}")
        if gates:
            print(f"{statistics.median(gates):6.2f}x in held: the median of {len(gates)} gates")
        outcomes = [set(one["outcomes"].items()) for one in figures.values()]
        differing = sorted(set.union(*outcomes) - set.intersection(*outcomes))
        print(f"DIFFERENT: {differing[:6]}" if differing else "the same outcomes, id by id")
        return not differing


@contextlib.contextmanager
def _edited(project: Path, kernel: str) -> Iterator[None]:
    """With one more statement at the end of a kernel, which changes no result."""
    file, name = kernel.split("::")
    original = (project / file).read_text()
    functions = (node for node in ast.parse(original).body if isinstance(node, ast.FunctionDef))
    function = next(node for node in functions if node.name == name)
    lines = original.splitlines(keepends=True)
    lines.insert(function.end_lineno or 0, " " * function.body[0].col_offset + "edited = 1\n")
    (project / file).write_text("".join(lines))
    try:
        yield
    finally:
        (project / file).write_text(original)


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
