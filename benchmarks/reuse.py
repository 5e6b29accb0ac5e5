"""Does reuse miss a failure, and how much test time does it save?

    python benchmarks/reuse.py OPT_EINSUM [--changes 200] [--seed 0]

OPT_EINSUM is the unpacked wheel of opt-einsum 3.4.0. A part of its tests, and a part of
scaledmm's in Triton's interpreter, are recorded once by the real recorder. Each seeded change is
then judged by the real selection, and run in a fork of this process. The selected tests go first,
up to their first failure, so that what they leave behind can reach the others. Then all the others
run. A change is breaking if any test fails, and a miss is any failure of a test that reuse would
have kept. A stray write can crash the process in a later test. Then the selected and the kept tests
run apart, and it is no miss only if a selected one fails and all kept ones pass.
Changes are drawn until enough of them are breaking.
"""

from __future__ import annotations

import argparse
import contextlib
import gc
import hashlib
import importlib
import os
import pickle
import resource
import shutil
import signal
import statistics
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from reuse_changes import Change, changes_to

from gpumatrix.analysis.reuse.selection import Present, select
from gpumatrix.engine.recorded import outside_of
from gpumatrix.model.inputs import Recording
from gpumatrix.plugin.inputs.plugin import InputsPlugin

REPOSITORY = Path(__file__).resolve().parent.parent
_MOST_SECONDS_FOR_A_TEST = 3.0
_MOST_MEMORY = 6 << 30


class Project(NamedTuple):
    name: str
    copies: dict[str, Path]
    tests: list[str]
    changed: list[str]  # patterns
    shares: dict[str, float]  # of all breaking changes, by kind
    cases: int  # the most of each test function, drawn by a hash of their ids


def projects(opt_einsum: Path) -> list[Project]:
    correctness = [f"suites/correctness/test_{name}.py" for name in ("products", "quantizers")]
    grouped = [f"suites/correctness/test_grouped.py::test_{n}" for n in ("layout", "two_stacks")]
    planning = [f"tests/test_{name}.py" for name in ("errors", "infer")]
    table = "tests/test_plan.py::test_"
    planning += [f"{table}each_gpu_gets_its_kernel", f"{table}decoding_compiles_few_kernels"]
    planning += [f"{table}the_table_holds_the_speed_tables_shapes_and_not_the_untuned_ones"]
    copies = {"scaledmm": "kernels/scaledmm", "suites": "suites", "tests": "tests/scaledmm"}
    device = [f"scaledmm/device/{n}.py" for n in ("formats", "portable", "quantizers", "schedule")]
    support = ["suites/conftest.py", "suites/correctness/conftest.py", "suites/reference.py"]
    return [
        Project(
            "scaledmm",
            {name: REPOSITORY / path for name, path in copies.items()},
            [*correctness, *grouped, *planning],
            ["scaledmm/*.py", "scaledmm/tuned/*.json", *device, *support],
            {"kernel": 0.25, "helper": 0.2, "constant": 0.075, "data": 0.05, "conftest": 0.05},
            1,
        ),
        Project(
            "opt-einsum",
            {"opt_einsum": opt_einsum / "opt_einsum"},
            ["opt_einsum/tests", "--ignore=opt_einsum/tests/test_backends.py"],
            ["opt_einsum/*.py"],
            {"helper": 0.35, "constant": 0.025},
            3,
        ),
    ]


@dataclass
class Ran:
    recording: Recording = field(default_factory=Recording)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    failed: set[str] = field(default_factory=set)
    passed: set[str] = field(default_factory=set)
    is_whole: bool = False  # collection went well
    crashed: bool = False


class Runner:
    """A pytest plugin. Of ``first``, it runs no more after one has failed."""

    def __init__(self, cases: int, tests: Collection[str] | None, first: Collection[str]) -> None:
        self._cases, self._tests, self._first = cases, tests, first
        self.ran = Ran()
        self.progress = Path(os.devnull)  # holds the id of the running test

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        cases = defaultdict(list)
        for item in sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode())):
            cases[item.nodeid.partition("[")[0]].append(item.nodeid)
        drawn = self._tests or {test for each in cases.values() for test in each[: self._cases]}
        items[:] = [item for item in items if item.nodeid in drawn]
        items.sort(key=lambda item: item.nodeid not in self._first)
        self.ran.recording.collected = dict.fromkeys(item.nodeid for item in items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self.ran.is_whole = not session.testsfailed
        for item in session.items:
            if not (item.nodeid in self._first and self.ran.failed):
                self.progress.write_text(item.nodeid)
                item.config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it does not end"))
        signal.setitimer(signal.ITIMER_PROF, _MOST_SECONDS_FOR_A_TEST)
        try:
            return (yield)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        began = time.process_time()
        try:
            return (yield)
        finally:
            self.ran.seconds[item.nodeid] = time.process_time() - began

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed:
            self.ran.failed.add(report.nodeid)
        elif report.passed and report.when == "call":
            self.ran.passed.add(report.nodeid)


def run(root: Path, project: Project, runner: Runner, record: bool = False) -> Ran:
    """In a fork, which has torch and triton and nothing of the project."""
    with tempfile.TemporaryDirectory() as scratch:
        answer, temporary = Path(scratch, "answer"), f"{scratch}/pytest"
        runner.progress = Path(scratch, "progress")
        runner.progress.touch()
        if (pid := os.fork()) == 0:
            try:
                os.chdir(root)
                sys.path.insert(0, str(root))
                resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
                for descriptor in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
                plugins: list[Any] = [runner, importlib.import_module("gpumatrix.plugin.main")]
                if record:
                    plugins.append(InputsPlugin(str(root), runner.ran.recording.observe, temporary))
                options = ["--tb=no", "--assert=plain", "-p", "no:cacheprovider", "--rootdir=."]
                options += ["--import-mode=importlib", f"--basetemp={temporary}"]
                pytest.main([*options, "--continue-on-collection-errors", *project.tests], plugins)
                runner.ran.seconds = dict(runner.ran.seconds)
                answer.write_bytes(pickle.dumps(runner.ran))
            finally:
                os._exit(0)
        os.waitpid(pid, 0)
        died = Ran(failed={runner.progress.read_text()}, crashed=True)
        return pickle.loads(answer.read_bytes()) if answer.exists() else died


class Trial(NamedTuple):
    change: Change
    breaking: bool
    missed: list[str]
    saved: float  # the share of the tests' time


class Bench:
    """One project in a folder of its own, recorded."""

    def __init__(self, project: Project, root: Path, longest: float) -> None:
        self.project, self.root = project, root
        for name, source in project.copies.items():
            shutil.copytree(source, root / name, ignore=shutil.ignore_patterns("__pycache__"))
        (root / "pytest.ini").touch()
        self._sources = {
            str(path.relative_to(root)): path.read_bytes()
            for path in root.rglob("*")
            if path.is_file()
        }
        self._files = {path: _digest(source) for path, source in self._sources.items()}
        plain = run(root, project, Runner(project.cases, None, ()))
        assert plain.is_whole, f"{project.name} cannot be collected"
        passed = plain.passed - plain.failed
        self.seconds = {
            test: s for test, s in plain.seconds.items() if test in passed and s < longest
        }
        recorded = run(root, project, Runner(0, self.seconds, ()), record=True)
        assert not recorded.failed, f"{project.name} fails under the recorder"
        self._recording = recorded.recording
        self._recording.files = self._files

    def attempt(self, change: Change) -> Trial:
        source = change.applied(self._sources[change.path])
        present = Present(
            files=self._files | {change.path: _digest(source)},
            read=(self._sources | {change.path: source}).get,
            read_recorded=self._sources.get,
            outside=outside_of(self._recording),
        )
        selection = select(self._recording, present)
        chosen = set(self.seconds if selection.everything else selection.tests)
        kept = self.seconds.keys() - chosen
        with self._written(change.path, source):
            ran = run(self.root, self.project, Runner(0, self.seconds, chosen))
            if ran.crashed and kept and chosen:
                caught = run(self.root, self.project, Runner(0, chosen, chosen)).failed
                blamed, ran = (
                    caught or ran.failed,
                    run(self.root, self.project, Runner(0, kept, ())),
                )
                ran.failed |= blamed
        missed = kept & ran.failed
        if selection.same_collection:  # or else the gate collects, and sees what is gone
            missed |= kept - ran.passed
        saved = sum(self.seconds[test] for test in kept) / sum(self.seconds.values())
        return Trial(change, bool(ran.failed) or not ran.is_whole, sorted(missed), saved)

    @contextlib.contextmanager
    def _written(self, path: str, source: bytes) -> Iterator[None]:
        """Python would take bytecode for current if the size and the second were the same."""
        file = self.root / path
        try:
            for content in (source, None):
                for cached in file.parent.glob(f"__pycache__/{file.stem}.*"):
                    cached.unlink()
                if content:
                    file.write_bytes(content)
                    yield
        finally:
            file.write_bytes(self._sources[path])


def _digest(source: bytes) -> str:
    return hashlib.sha1(source).hexdigest()


def _row(name: str, kind: str, trials: list[Trial]) -> str:
    saved = [trial.saved for trial in trials if trial.breaking] or [0.0]
    breaking, missed = sum(t.breaking for t in trials), sum(bool(t.missed) for t in trials)
    shares = f"{statistics.mean(saved):.0%} | {statistics.median(saved):.0%}"
    return f"| {name} | {kind} | {len(trials)} | {breaking} | {missed} | {shares} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("opt_einsum", type=Path)
    parser.add_argument("--changes", type=int, default=200, help="how many must be breaking")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest", type=float, default=0.1, help="CPU seconds for a test")
    arguments = parser.parse_args()
    os.nice(10)
    os.environ |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    sys.dont_write_bytecode = False
    for module in ("torch._dynamo", "triton.runtime.interpreter", "triton.experimental.gluon"):
        importlib.import_module(module)
    gc.freeze()
    print("| project | change | tried | breaking | missed | time saved: mean | median |")
    every: list[Trial] = []
    for project in projects(arguments.opt_einsum.resolve()):
        with tempfile.TemporaryDirectory() as folder:
            bench = Bench(project, Path(folder).resolve(), arguments.longest)
            seconds = sum(bench.seconds.values())
            print(f"{project.name}: {len(bench.seconds)} tests, {seconds:.1f} s", file=sys.stderr)
            found = (path for pattern in project.changed for path in bench.root.glob(pattern))
            paths = sorted(str(path.relative_to(bench.root)) for path in found)
            changes = changes_to(bench.root, paths, arguments.seed)
            for kind, share in project.shares.items():
                trials: list[Trial] = []
                for change in changes[kind]:
                    if sum(trial.breaking for trial in trials) >= share * arguments.changes - 1e-9:
                        break
                    trials.append(trial := bench.attempt(change))
                    if trial.missed:
                        print(f"MISSED {change}: {trial.missed[:3]}", file=sys.stderr)
                print(_row(project.name, kind, trials), flush=True)
                every += trials
    print(_row("all", "", every))
    return any(trial.missed for trial in every)


if __name__ == "__main__":
    sys.exit(main())
