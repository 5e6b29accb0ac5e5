"""The real scheduler on a simulated fleet with a simulated clock.

    python benchmarks/fleet.py [--gpus 1000] [--results 1000000]

Durations are log-normal with a mean of about a second. A worker takes 7 s to start, and each
message 5 ms. The scheduler's own time is measured, and is not part of the simulated clock.
"""

from __future__ import annotations

import argparse
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.scheduler.world import World, fake

KINDS = ("L4", "H100", "B200", "MI300")
GPUS_PER_NODE = 8


def simulate(gpus: int, results: int, known: bool) -> None:
    rng = random.Random(0)
    tests = [
        fake(f"test_{n // 200}.py::t{n}", min(120, rng.lognormvariate(-0.7, 1.2)))
        for n in range(results // len(KINDS))
    ]
    world = World(dict.fromkeys(KINDS, tests), known=known)
    world.startup = 7.0
    for kind in KINDS:
        for first in range(0, gpus // len(KINDS), GPUS_PER_NODE):
            world.add_node(kind, min(GPUS_PER_NODE, gpus // len(KINDS) - first))
    spent = 0.0

    def clocked(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            nonlocal spent
            began = time.process_time()
            answer = method(*arguments)
            spent += time.process_time() - began
            return answer

        return call

    for name in ("handle", "advance", "drop_unrunnable"):
        setattr(world.scheduler, name, clocked(getattr(world.scheduler, name)))
    world.run()
    done = len(world.settled)
    print(
        f"simulated, {gpus:,} GPUs, durations {'known' if known else 'unknown'}: {done:,} results "
        f"in {world.now:.0f} s, {world.busy_seconds / (gpus * world.now):.1%} of device time in "
        f"tests; the scheduler took {spent:.1f} CPU s, or {done / spent:,.0f} results a second"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpus", type=int, default=1000)
    parser.add_argument("--results", type=int, default=1_000_000)
    options = parser.parse_args()
    for known in (True, False):
        simulate(options.gpus, options.results, known)


if __name__ == "__main__":
    main()
