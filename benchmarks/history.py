"""History on generated nightlies: how soon and how often it opens a regression, and its cost.

python benchmarks/history.py
"""

import tempfile
import time

import numpy as np

from gpumatrix.analysis.history import Point, analyse
from gpumatrix.model import (
    Attempt,
    BenchmarkKey,
    Measurement,
    Outcome,
    Result,
    ResultKey,
    Run,
    Target,
    Verdict,
)
from gpumatrix.store import Store
from gpumatrix.workflows import history

QUIET_NIGHTS, REPLAYS = 30, 200
NIGHTLIES, SERIES = 200, 500
KEY = BenchmarkKey(ResultKey(Target("b", "default", "H100"), "b.py::test"))
RANDOM = np.random.default_rng(0)


def replay(levels: np.ndarray, noise: float) -> list[bool]:
    """For each night, whether a regression is open after it."""
    values = levels * np.exp(RANDOM.normal(0, noise, len(levels)))
    points = [Point(night, float(value)) for night, value in enumerate(values, 1)]
    opened = [False]
    for night in range(1, len(points) + 1):
        series = analyse(KEY, points[:night], 0.03, was_open=opened[-1])
        opened.append(series.regression is not None)
    return opened[1:]


def sensitivity() -> None:
    nights = np.arange(2 * QUIET_NIGHTS)
    since = np.maximum(nights - QUIET_NIGHTS + 1, 0)
    changes = {"step of 5%": 1 + 0.05 * (since > 0), "drift of 0.3% a night": 1.003**since}
    for noise in (0.005, 0.02):
        false = np.mean([any(replay(np.ones(len(nights)), noise)) for _ in range(REPLAYS)])
        print(
            f"noise {noise:.1%}: {false:.1%} of unchanged series open one in {len(nights)} nights"
        )
        for name, levels in changes.items():
            runs = [replay(levels, noise)[QUIET_NIGHTS:] for _ in range(REPLAYS // 4)]
            waits = [run.index(True) + 1 if any(run) else np.inf for run in runs]
            print(f"  a {name} is open after {np.median(waits):.0f} nights (median)")


def blame() -> None:
    """How often a commit is named, for drift that has none and for steps that have one."""
    quiet = [1.0] * QUIET_NIGHTS
    changes = {
        "drift of 0.3% a night for 30 nights": [*quiet, *1.003 ** np.arange(1, 31)],
        "drift of 1% a night for 30 nights": [*quiet, *1.01 ** np.arange(1, 31)],
        "step of 5%, 10 nights ago": [*quiet, *[1.05] * 10],
    }
    for noise in (0.005, 0.01):
        for name, levels in changes.items():
            random = np.random.default_rng(0)
            found = []
            for _ in range(REPLAYS):
                values = levels * np.exp(random.normal(0, noise, len(levels)))
                found.append(analyse(KEY, [Point(*p) for p in enumerate(values, 1)], 0.03))
            print(
                f"noise {noise:.1%}, {name}: of {REPLAYS} series, "
                f"{sum(one.regression is not None for one in found)} have a regression, "
                f"{sum(one.regression == 'step' for one in found)} of them by a step; "
                f"{sum(bool(one.changes) for one in found)} have a change"
            )


def cost() -> None:
    with tempfile.TemporaryDirectory() as folder, Store.open(folder) as store:
        for _ in range(NIGHTLIES):
            run = store.begin_run(Run(verdict=Verdict.PASS))
            times = np.exp(RANDOM.normal(0, 0.01, SERIES))
            attempts = (Attempt(Outcome.PASSED, measurements=(Measurement(t),)) for t in times)
            results = [
                Result(f"b.py::test[{n}]", "b", "H100", Outcome.PASSED, attempts=(attempt,))
                for n, attempt in enumerate(attempts)
            ]
            store.record(run.id, results)
        print(f"{SERIES} series of {NIGHTLIES} nightlies:")
        for step in (history.update, history.summarize):
            started = time.process_time()
            step(store, run.id)
            print(f"  {step.__name__}: {time.process_time() - started:.2f} s")


if __name__ == "__main__":
    sensitivity()
    blame()
    cost()
