"""Time and memory of `gpumatrix merge`, and how they grow with the number of bundles.

    python benchmarks/merge.py [--bundles 40 400] [--results 10000]

Each size is the shards of four kinds of hardware, merged into a new SQLite store. One result in
a hundred has failed twice, with a log of 2 KB. The peer is the store itself: the same results,
made in memory and recorded with no bundle in between (for the first size only).
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from harness import GPUMATRIX

from gpumatrix.analysis.shards import Checksum, Shard
from gpumatrix.engine.sharding import Division
from gpumatrix.model import Attempt, Facts, Outcome, Result, Run, Target, Verdict
from gpumatrix.store import Store
from gpumatrix.store.rows import chunks
from gpumatrix.workflows.merge.archive import write_bundle
from gpumatrix.workflows.merge.manifest import Manifest, Part

HARDWARE = ("L4", "H100", "B200", "MI300")
FAILING = 100


def names(shard: int, size: int) -> list[str]:
    return [f"tests/test_{shard}_{n // 500}.py::test_mm[{n}-bf16]" for n in range(size)]


def results(hardware: str, shard: int, size: int) -> Iterator[Result]:
    facts = Facts(hardware, torch="2.11.0", triton="3.6.0", driver="580.1", python="3.12.3")
    for n, test in enumerate(names(shard, size)):
        bad, seconds = n % FAILING == 0, 0.01 + n / 7919
        outcome, message = (Outcome.FAILED, "AssertionError") if bad else (Outcome.PASSED, "")
        log = f"{test} failed\n".ljust(2000, "E") if bad else ""
        attempts = (Attempt(outcome, seconds, 1.7e9 + n, "a:0", facts, message, log),) * (1 + bad)
        params = {"n": str(n), "dtype": "bf16"}
        fields = {"message": message, "duration": seconds, "params": params, "cause": message}
        yield Result(test, "ops", hardware, outcome, bad, attempts=attempts, **fields)


def write_jobs(folder: Path, shards: int, size: int) -> list[Path]:
    own = [Checksum.of(names(shard, size)) for shard in range(shards)]
    targets, paths = [Target("ops", "default", name) for name in HARDWARE], []
    for target in targets:
        for shard in range(shards):
            division = Division(Checksum.total(own), own[shard])
            part = Part(target, Shard(shard + 1, shards), size, division, finished=True)
            run = Run(started=time.time(), verdict=Verdict.FAIL, uuid=str(uuid.uuid4()))
            paths.append(folder / f"{target.hardware}-{shard}.zip")
            members = {"results": results(target.hardware, shard, size)}
            write_bundle(paths[-1], Manifest(run, parts=[part], expected=targets), members)
    return paths


def record_directly(folder: Path, shards: int, size: int) -> float:
    began = time.process_time()
    with Store.open(str(folder / "direct")) as store:
        run = store.begin_run(Run())
        for hardware in HARDWARE:
            for shard in range(shards):
                for batch in chunks(results(hardware, shard, size), 2000):
                    store.record(run.id, batch)
    return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundles", type=int, nargs="+", default=[40, 400])
    parser.add_argument("--results", type=int, default=10_000)
    options = parser.parse_args()
    for number in options.bundles:
        shards = number // len(HARDWARE)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            paths = write_jobs(folder, shards, options.results)
            total, began = len(paths) * options.results, time.perf_counter()
            merge = subprocess.Popen(
                [*GPUMATRIX, "merge", *paths], cwd=folder, stdout=subprocess.DEVNULL
            )
            _, status, usage = os.wait4(merge.pid, 0)
            wall, cpu = time.perf_counter() - began, usage.ru_utime + usage.ru_stime
            with Store.open(str(folder / ".gpumatrix")) as store:
                stored = sum(counts.total() for counts in store.counts(1).values())
                if (os.waitstatus_to_exitcode(status), stored, store.incidents(1)) != (
                    1,
                    total,
                    [],
                ):
                    sys.exit(f"the merge went wrong: {stored:,} results, {store.incidents(1)}")
            print(
                f"{len(paths)} bundles of {paths[0].stat().st_size / 1e3:.0f} kB, "
                f"{total:,} results: "
                f"{wall:.1f} s, {cpu:.1f} s of CPU, {cpu / total * 1e6:.0f} us a result, "
                f"peak {usage.ru_maxrss / 1024:.0f} MiB",
                flush=True,
            )
            if number == options.bundles[0]:
                seconds = record_directly(folder, shards, options.results)
                print(f"  recorded with no bundles: {seconds:.1f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
