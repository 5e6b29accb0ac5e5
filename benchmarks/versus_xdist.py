"""Times gpumatrix beside pytest-xdist on a suite: whole processes, in turns, with equal workers.

    python benchmarks/versus_xdist.py PROJECT [PATH ...] --workers 8 [-- PYTEST ARGS]

It also compares the outcomes, id by id. With ``--dist no`` the peer is plain pytest.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import statistics
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from harness import GPUMATRIX, OUTCOME_RECORDER, last_report, timed

from gpumatrix.pool.private import RAY_SETTINGS, PrivateRay

_CONTESTANTS = ("first", "known", "cluster")


class Contest:
    def __init__(self, options: argparse.Namespace, pytest_args: list[str], scratch: Path) -> None:
        self._options, self._pytest_args, self._scratch = options, pytest_args, scratch
        (scratch / "record_outcomes.py").write_text(OUTCOME_RECORDER)
        # One Triton cache that outlasts the rounds. Each side fills it with keys of its own.
        cache = os.environ.get("TRITON_CACHE_DIR", str(Path.home() / ".triton/cache"))
        self._env = {**os.environ, "TRITON_CACHE_DIR": cache}
        self._stores = 0
        self.seconds: dict[str, list[float]] = defaultdict(list)
        self.outcomes: dict[str, dict[str, str]] = {}

    def peer(self, dist: str) -> None:
        options, record = self._options, self._scratch / "outcomes.json"
        spread = [] if dist == "no" else ["-n", options.workers, "--dist", dist]
        command = [sys.executable, "-P", "-m", "pytest", "-q", "-p", "record_outcomes", *spread]
        path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(self._scratch)]))
        env = {**self._env, "PYTHONPATH": path, "OUTCOMES": str(record)}
        done = timed([*command, *self._pytest_args, *options.paths], options.project, env)
        name = "pytest" if dist == "no" else f"xdist --dist {dist}"
        self._note(name, done.seconds, json.loads(record.read_text()))

    def ours(self, name: str, address: str | None = None) -> None:
        self._stores += name == "first"
        store = (self._options.store or self._scratch) / f"store-{self._stores}"
        cache = self._scratch / f"cache-{self._stores}"
        command = [*GPUMATRIX, "run", *self._options.paths, "--store", store]
        command += ["--workers-per-device", self._options.workers]
        command += ["--address", address] if address else []
        env = {**self._env, "GPUMATRIX_CACHE": str(cache), **(RAY_SETTINGS if address else {})}
        done = timed([*command, "--", *self._pytest_args], self._options.project, env)
        outcomes = {result["test"]: result["outcome"] for result in last_report(store)["results"]}
        self._note(f"gpumatrix, {name}", done.seconds, outcomes)
        print("   ", *[line for line in done.output.splitlines() if "Device time" in line])

    def _note(self, name: str, seconds: float, outcomes: dict[str, str]) -> None:
        self.seconds[name].append(seconds)
        self.outcomes[name] = outcomes
        print(f"{name}: {seconds:.1f} s, {dict(Counter(outcomes.values()))}", flush=True)

    def summarise(self) -> bool:
        """Whether all gave the same outcomes as the fastest peer."""
        medians = {name: statistics.median(times) for name, times in self.seconds.items()}
        peers = [name for name in medians if not name.startswith("gpumatrix")] or list(medians)
        peer = min(peers, key=medians.__getitem__)
        same = True
        for name, median in medians.items():
            differing = sorted(set(self.outcomes[name].items()) ^ set(self.outcomes[peer].items()))
            same &= not differing
            verdict = f"DIFFERENT: {differing[:6]}" if differing else "the same outcomes"
            print(f"{name:28} {median:7.1f} s  {medians[peer] / median:5.2f}x  {verdict}")
        return same


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("paths", nargs="*")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--dist", nargs="*", default=["load", "worksteal", "loadfile"])
    parser.add_argument(
        "--ours",
        nargs="+",
        choices=_CONTESTANTS,
        default=_CONTESTANTS,
        help="first: an empty store and node cache; known: after that; cluster: and Ray is running",
    )
    parser.add_argument(
        "--store",
        type=lambda text: Path(text).absolute(),
        help="keep gpumatrix's stores in this folder",
    )
    end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    options = parser.parse_args(sys.argv[1:end])
    with tempfile.TemporaryDirectory() as scratch:
        contest = Contest(options, sys.argv[end + 1 :], Path(scratch))
        for _ in range(options.rounds):
            for dist in options.dist:
                contest.peer(dist)
            for name in options.ours:
                if name != "cluster":
                    contest.ours(name)
                    continue
                with contextlib.closing(PrivateRay()) as ray:
                    contest.ours(name, ray.address())
        sys.exit(not contest.summarise())


if __name__ == "__main__":
    main()
