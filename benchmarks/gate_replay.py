"""Replays recorded timings through the gate's statistics: false blocks, and what it can see.

    python benchmarks/gate_replay.py [TIMINGS] [--gates 10000]

Each replayed pair is a recorded pair of neighbouring processes, drawn at random. A slowdown is
simulated by scaling one side. The time budget is taken not to run out.
"""

import argparse
import json
import random
import statistics
from pathlib import Path

from gpumatrix.analysis.timing import Pair, SequentialTest, Speed, estimate
from gpumatrix.matrix import Gate

RECORDED = Path(__file__).with_name("gate_timings.json")
GATE = Gate()
LONG = 100  # microseconds
PERCENTS = (0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 15, 20, 30)


def load(path):
    document = json.loads(path.read_text())
    return document["machine"], {
        name: [Pair(base, head, tuple(flags)) for base, head, *flags in pairs]
        for name, pairs in document["microseconds"].items()
    }


def replay(pairs, benchmarks, chance, percent=0.0, threshold=GATE.threshold, swap=True):
    """One benchmark of a gate. Without ``swap``, a bias between the two checkouts stays in."""
    trial = SequentialTest(threshold, GATE.alpha / benchmarks)
    while trial.open:
        pair = chance.choice(pairs)
        base, head = pair.base, pair.head
        if swap and chance.random() < 0.5:
            base, head = head, base
        trial.add(Pair(base, head * (1 + percent / 100), pair.flags))
    return trial.reading()


def false_blocks(recorded, gates, chance, swap=True):
    def blocks():
        readings = (replay(pairs, len(recorded), chance, swap=swap) for pairs in recorded.values())
        return any(reading.speed is Speed.SLOWER for reading in readings)

    return sum(blocks() for _ in range(gates)) / gates


def caught(pairs, benchmarks, chance, percent, times, **options):
    """The share of slowdowns that block, and the mean number of pairs."""
    readings = [replay(pairs, benchmarks, chance, percent, **options) for _ in range(times)]
    share = sum(reading.speed is Speed.SLOWER for reading in readings) / times
    return share, statistics.mean(reading.pairs for reading in readings)


def smallest_visible(pairs, benchmarks, chance, times):
    """The smallest slowdown that is caught 95 times in 100, with the threshold set to it."""
    for percent in PERCENTS:
        if caught(pairs, benchmarks, chance, percent, times, threshold=percent / 100)[0] >= 0.95:
            return f"{percent}%"
    return f"over {PERCENTS[-1]}%"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("timings", type=Path, nargs="?", default=RECORDED)
    parser.add_argument("--gates", type=int, default=10_000)
    arguments = parser.parse_args()
    machine, recorded = load(arguments.timings)
    chance, gates, many = random.Random(0), arguments.gates, len(recorded)
    print(f"{machine['device']}, torch {machine['torch']}, {many} benchmarks, {gates:,} gates")
    print(f"falsely blocked, sides at random:   {false_blocks(recorded, gates, chance):.2%}")
    print(f"falsely blocked, sides as recorded: {false_blocks(recorded, gates, chance, False):.2%}")
    print("\n| benchmark | us | pairs recorded | noise | 3% caught | pairs used | smallest seen |")
    print("| --- | --: | --: | --: | --: | --: | --: |")
    times = {name: statistics.median(p.base for p in pairs) for name, pairs in recorded.items()}
    shares = []
    for name in sorted(recorded, key=times.get):
        pairs = recorded[name]
        found = estimate(pairs)
        share, used = caught(pairs, many, chance, 3, gates // 5)
        shares += [share] * (times[name] >= LONG)
        print(
            f"| {name} | {times[name]:.1f} | {len(pairs)} | {found.error * found.pairs**0.5:.2%} "
            f"| {share:.1%} | {used:.0f} | {smallest_visible(pairs, many, chance, gates // 10)} |"
        )
    if shares:
        print(f"\n3% caught from {LONG} us: {statistics.mean(shares):.1%}, least {min(shares):.1%}")


if __name__ == "__main__":
    main()
