"""Times a scrape and every web page on generated stores of 40 and of 200 nightlies.

    python benchmarks/store_history.py [--nightlies 40 200] [--results 25000] [--keep DIR]

The results are synthetic. Each address is fetched from a real `gpumatrix serve`: "first" is its
first request to a new server, "median" that of five more. The times are the server's CPU time,
which other work on the machine disturbs less than the clock's.
"""

import argparse
import hashlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlencode

from gpumatrix.matrix.hardware import CATALOGUE
from gpumatrix.model import (
    BAD_OUTCOMES,
    Attempt,
    Comparison,
    Device,
    Finding,
    FindingKind,
    Measurement,
    Outcome,
    Result,
    Run,
    RunKind,
    Verdict,
)
from gpumatrix.model.gpu_seconds import GpuSeconds
from gpumatrix.store import Store
from gpumatrix.workflows import history

HARDWARE = ("L4", "H100", "B200", "MI300")
SHAPES = [
    (m, n, k) for m in (16, 128, 1024, 4096, 8192) for n in (1024, 4096, 7168) for k in (512, 8192)
]
SUITES = ("correctness", "upstream", "benchmarks")
RULE = {
    "id": "blackwell-ignores-carveout",
    "tests": ["suites/upstream/test_00.py::*"],
    "when": {"family": ["blackwell"]},
    "expect": "fail",
    "reason": "A generated rule.",
}


class Night:
    """One generated nightly. Its last nights have failures, and its middle a slowdown."""

    def __init__(self, number, total):
        self.left = total - 1 - number
        self.late = number > 0.6 * total
        self.rng = random.Random(number)
        self.started = time.time() - 86400 * self.left - 3600
        self.commit = hashlib.sha1(bytes(number)).hexdigest()
        self.clocks = {}

    def run(self):
        return Run(
            profile="nightly",
            commit=self.commit,
            branch="main",
            started=self.started,
            hardware=HARDWARE,
            suites=SUITES,
            rules=(RULE,),
            request={"reproduce": {suite: ["--suite", suite] for suite in SUITES}},
        )

    def results(self, hardware, number):
        facts = replace(CATALOGUE[hardware].facts(), torch="2.12.0" if self.late else "2.11.0")
        for index in range(number - len(SHAPES)):
            suite = SUITES[index % 10 == 0]
            test = f"suites/{suite}/test_{index // 200:02}.py::test_product[fp8-rowwise-{index}]"
            yield self._result(test, suite, facts, *self._fate(suite, hardware, index))
        for shape in SHAPES:
            measured = tuple(self._measure(hardware, shape, name) for name in ("ours", "torch"))
            yield self._result(benchmark_id(shape), "benchmarks", facts, measured=measured)

    def _fate(self, suite, hardware, index):
        if hardware == "B200" and suite == "upstream" and index < 200:
            return Outcome.XFAILED, "AssertionError: grid did not shrink"
        if hardware == "B200" and self.left < 3 and suite == "correctness" and index % 15 == 1:
            return Outcome.FAILED, "RuntimeError: CUDA error: misaligned address"
        if index % 50 == 7 and (hardware != "H100" or index % 500 == 7):
            return Outcome.SKIPPED, "needs TMA"
        chance = self.rng.random()
        if chance < 0.00002:
            return Outcome.CRASHED, "SIGSEGV"
        return (Outcome.FLAKY, "") if chance < 0.00005 else (Outcome.PASSED, "")

    def _measure(self, hardware, shape, name):
        m, n, k = shape
        work = Measurement(
            1.0, name, flops=2 * m * n * k, bytes=m * k + n * k + 2 * m * n, dtype="fp8"
        )
        least = CATALOGUE[hardware].roofline(work)
        seconds = (least / (0.7 if name == "ours" else 0.62) + 5e-6) * self.rng.gauss(1, 0.008)
        if self.late and (hardware, name, m) == ("H100", "ours", 4096):
            seconds *= 1.07
        return replace(work, seconds=seconds, samples=(seconds,) * 32, roofline=least / seconds)

    def _result(self, test, suite, facts, outcome=Outcome.PASSED, message="", measured=()):
        device = f"{facts.hardware.lower()}-node:{self.rng.randrange(2)}"
        duration = self.rng.expovariate(3)
        started = self.clocks.get(device, self.started + 20)
        self.clocks[device] = started + duration
        bad = outcome in BAD_OUTCOMES
        log = f"{test}\n" + "    a line of a traceback\n" * 40 + message if bad else ""
        attempt = Attempt(
            outcome, duration, started, device, facts, message, log, measurements=measured
        )
        rule = RULE["id"] if outcome is Outcome.XFAILED else None
        cause = message if bad else ""
        return Result(
            test,
            suite,
            facts.hardware,
            outcome,
            bad,
            rule,
            message,
            duration,
            cause,
            attempts=(attempt,),
        )


def benchmark_id(shape):
    return "suites/benchmarks/test_speed.py::test_rowwise[{}x{}x{}]".format(*shape)


def generate(location, nightlies, results):
    """Returns the results stored a second."""
    writing = 0.0
    with Store.open(location) as store:
        for number in range(nightlies):
            night = Night(number, nightlies)
            run = store.begin_run(night.run())
            for hardware in HARDWARE:
                node = f"{hardware.lower()}-node"
                store.add_devices(
                    run.id, [Device(f"{node}:{i}", hardware, node, i) for i in (0, 1)]
                )
                made = list(night.results(hardware, results // len(HARDWARE)))
                began = time.perf_counter()
                for start in range(0, len(made), 500):
                    store.record(run.id, made[start : start + 500])
                writing += time.perf_counter() - began
            busy = sum(clock - run.started for clock in night.clocks.values())
            verdict = Verdict.FAIL if store.failing(run.id) else Verdict.PASS
            spent = {"queue": 12.0, "startup": 160.0, "tests": busy, "idle": busy / 20}
            ended = replace(run, verdict=verdict, finished=max(night.clocks.values()))
            store.update_run(replace(ended, time_spent=spent, gpu_seconds=held(spent)))
        history.update(store, run.id)
        add_gate(store, night)
    return nightlies * results / writing


def held(spent):
    seconds = GpuSeconds.divide(sum(spent.values()) - spent["queue"], spent["tests"], [])
    return replace(seconds, hardware=dict.fromkeys(HARDWARE, seconds.held / len(HARDWARE)))


def add_gate(store, night):
    ended = {"verdict": Verdict.FAIL, "finished": night.started + 240, "base_commit": "0" * 40}
    gate = store.begin_run(replace(night.run(), kind=RunKind.GATE, hardware=("H100",), **ended))
    store.record(gate.id, list(night.results("H100", 500)))
    for index, shape in enumerate(SHAPES):
        verdict, ratio = ("slower", 1.06) if index == 20 else ("same", night.rng.gauss(1, 0.004))
        where, spread = (benchmark_id(shape), "H100", "benchmarks"), night.rng.uniform(1.003, 1.02)
        times = ratio, ratio / spread, ratio * spread, 1e-4, 1e-4 * ratio
        store.add_comparisons(gate.id, [Comparison(*where, "ours", verdict, *times, 6)])
        if verdict == "slower":
            store.add_findings(gate.id, [Finding(FindingKind.SLOWER, *where, "6.0% slower")])


def addresses(nightlies):
    failing = "suites/correctness/test_00.py::test_product[fp8-rowwise-1]"
    timed = {"suite": "benchmarks", "test": benchmark_id((4096, 4096, 8192)), "name": "ours"}
    return {
        "scrape": "metrics",
        "matrix": "",
        "a red cell": "?suite=correctness&hardware=B200",
        "a cause": "?" + urlencode({"cause": "RuntimeError: CUDA error: misaligned address"}),
        "search": "?q=rowwise+42",
        "last page of tests": "?page=60",
        "test": "test?" + urlencode({"suite": "correctness", "test": failing}),
        "benchmarks": "benchmarks",
        "benchmark": "benchmark?" + urlencode(timed),
        "kernel": "kernel?" + urlencode(timed),
        "compare": f"compare?b={nightlies}",
        "rules": "rules",
        "pool": "pool",
        "minutes": "minutes?days=365",
        "runs": "runs",
        "gates": "gates",
        "gate": f"gate?run={nightlies + 1}",
    }


def time_pages(location, nightlies):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [sys.executable, "-m", "gpumatrix", "serve", "--port", "0", "--store", location]

    def fetch(url):
        clock = ~server.pid << 3 | 2  # as Linux numbers a process's CPU clock
        began = time.clock_gettime(clock)
        with opener.open(url) as response:
            response.read()
        return time.clock_gettime(clock) - began

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            base = server.stdout.readline().split()[1]
            return {
                name: (fetch(base + path), statistics.median(fetch(base + path) for _ in range(5)))
                for name, path in addresses(nightlies).items()
            }
        finally:
            server.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--nightlies", type=int, nargs="+", default=[40, 200])
    parser.add_argument("--results", type=int, default=25_000, help="in each nightly")
    parser.add_argument("--keep", type=Path, help="keep the stores here, and use them again")
    options = parser.parse_args()
    timings = []
    with tempfile.TemporaryDirectory() as scratch:
        for nightlies in options.nightlies:
            folder = (options.keep or Path(scratch)) / f"{nightlies}x{options.results}"
            if not folder.exists():
                rate = generate(str(folder), nightlies, options.results)
                size = (folder / "history.db").stat().st_size / 1e6
                print(f"{nightlies} nightlies: {rate:,.0f} results stored a second, {size:,.0f} MB")
            timings.append(time_pages(str(folder), nightlies))
    print(f"{'ms, first / median':20}" + "".join(f"{n:>9} runs" for n in options.nightlies))
    for name in timings[0]:
        cells = (f"{t[name][0] * 1e3:.0f} / {t[name][1] * 1e3:.0f}" for t in timings)
        print(f"{name:20}" + "".join(f"{cell:>14}" for cell in cells))
    sys.exit(max(max(pair) for t in timings for pair in t.values()) >= 1)


if __name__ == "__main__":
    main()
