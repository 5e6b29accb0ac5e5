"""How often the gate blocks races and harmless changes, with SIMULATED tests.

    python benchmarks/gate_rates.py [--gates 10000] [--only WORD]

The tests are coins with a duration. The decisions are the gate's own: ``analysis.reruns``, with the
default alpha and budget, and no history. "one retry" is the rule that a failure blocks if it
repeats once and the base does not show it in two attempts, on the same first attempts.
"""

from __future__ import annotations

import argparse
import random
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from gpumatrix.analysis.reruns import Question, Reruns
from gpumatrix.analysis.suspect import Answer
from gpumatrix.matrix import Gate
from gpumatrix.model import Attempt, Outcome, ResultKey, Target
from gpumatrix.model.failure import FailureSignature

TARGET = Target("default", "default", "cpu")
PROCESS_SECONDS = 0.5  # a warm process with a device context
QUICK, SLOW = 0.01, 1.0
OLD_FLAKES = 50
RACE = ResultKey(TARGET, "t.py::race")


class Coin(NamedTuple):
    """A test, and how often it fails on each side."""

    head: float
    base: float
    seconds: float = QUICK
    by_process: bool = False  # one draw decides all its runs in a process


class Scenario(NamedTuple):
    name: str
    flake: Callable[[random.Random], Coin] | None
    race: Coin | None = None  # its first attempt on the head fails
    share: float = 0.1  # of --gates


def flakes(
    rate: float | None, seconds: float = QUICK, by_process: bool = False
) -> Callable[[random.Random], Coin]:
    """Without a rate, each flake has its own, from 0.5% to 50% and even on a log scale."""

    def draw(rng: random.Random) -> Coin:
        own = rate or 0.5 * 100 ** -rng.random()
        return Coin(own, own, seconds, by_process)

    return draw


SCENARIOS = [
    Scenario("race at 20%", None, Coin(0.2, 0), 1),
    Scenario("race at 20%, among mixed flakes", flakes(None), Coin(0.2, 0), 1),
    Scenario("race at 20%, 1 s a run", None, Coin(0.2, 0, SLOW)),
    Scenario("race in 20% of processes", None, Coin(0.2, 0, by_process=True)),
    Scenario("race at 2%", None, Coin(0.02, 0)),
    Scenario("flake from 2% to 20%", None, Coin(0.2, 0.02)),
    Scenario("flake from 20% to always", None, Coin(1, 0.2)),
    Scenario("break, always", None, Coin(1, 0)),
    Scenario("harmless, mixed flakes", flakes(None), None, 1),
    *(Scenario(f"harmless, flakes at {r:.1%}", flakes(r)) for r in (0.001, 0.01, 0.05, 0.2, 0.5)),
    Scenario("harmless, flakes in 5% of processes", flakes(0.05, by_process=True)),
    Scenario("harmless, mixed flakes, 1 s a run", flakes(None, SLOW)),
]


class SimulatedGate:
    def __init__(self, coins: Mapping[ResultKey, Coin], rng: random.Random) -> None:
        self._coins, self._rng = coins, rng
        self._attempts: dict[ResultKey, tuple[Attempt, Attempt]] = {}
        self.runs = self.processes = 0
        self.seconds = 0.0
        questions = []
        for key, coin in coins.items():
            if key == RACE or rng.random() < coin.head:
                failure = FailureSignature.of("OSError", key.test)
                failed = Attempt(Outcome.FAILED, coin.seconds, signature=failure)
                self._attempts[key] = Attempt(Outcome.PASSED, coin.seconds), failed
                head, base = [failed, *self._run(key, "head", 1)], self._run(key, "base", 1)
                base += self._run(key, "base", 1) if base[0].failure else []
                questions.append(Question(key, head, base, key.test, original=tuple))
        self.one_retry_blocks = any(q.head[1].failure and not q.base[0].failure for q in questions)
        self.reruns = Reruns(questions, Gate().alpha / 2)
        while batches := self.reruns.batches(Gate().rerun_budget - self.seconds):
            for batch in batches:
                head_runs = self._process("head", batch.head)
                self.reruns.add(batch, head_runs, self._process("base", batch.base))

    def verdict(self, of_race: bool) -> str:
        cases = self.reruns.cases
        answers = {cases[RACE].answer} if of_race else {case.answer for case in cases.values()}
        return (
            "blocked" if Answer.NEW in answers else "open" if Answer.OPEN in answers else "passed"
        )

    def _process(
        self, side: str, wanted: Mapping[ResultKey, int]
    ) -> dict[ResultKey, list[Attempt]]:
        self.processes += bool(wanted)
        self.runs += sum(wanted.values())
        self.seconds += PROCESS_SECONDS * bool(wanted)
        self.seconds += sum(self._coins[key].seconds * n for key, n in wanted.items())
        return {key: self._run(key, side, times) for key, times in wanted.items()}

    def _run(self, key: ResultKey, side: str, times: int) -> list[Attempt]:
        coin, attempts, draw = self._coins[key], self._attempts[key], self._rng.random
        rate = getattr(coin, side)
        if coin.by_process:
            return [attempts[draw() < rate]] * times
        return [attempts[draw() < rate] for _ in range(times)]


def measure(scenario: Scenario, gates: int) -> Sequence[str]:
    rng = random.Random(scenario.name)
    verdicts: Counter[str] = Counter()
    costs = []
    for _ in range(gates):
        coins = {RACE: scenario.race} if scenario.race else {}
        if flake := scenario.flake:
            coins |= {ResultKey(TARGET, f"t.py::t{n}"): flake(rng) for n in range(OLD_FLAKES)}
        gate = SimulatedGate(coins, rng)
        verdicts[gate.verdict(of_race=bool(scenario.race))] += 1
        verdicts["one retry"] += gate.one_retry_blocks
        costs.append((gate.runs, gate.processes, gate.seconds))
    shares = [
        f"{verdicts[each] / gates:.2%}" for each in ("blocked", "open", "passed", "one retry")
    ]
    means = [f"{statistics.fmean(column):,.0f}" for column in zip(*costs, strict=True)]
    return [scenario.name, f"{gates:,}", *shares, *means]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gates", type=int, default=10_000)
    parser.add_argument("--only", default="", help="the scenarios whose name holds this")
    arguments = parser.parse_args()
    columns = (
        "gates | blocked | open | passed | blocked by one retry | reruns | processes | seconds"
    )
    print(f"| SIMULATED | {columns} |\n{'| --- ' * 9}|")
    for scenario in SCENARIOS:
        if arguments.only in scenario.name:
            row = measure(scenario, max(1, round(arguments.gates * scenario.share)))
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
