"""The gate's comparison of speed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from gpumatrix.analysis.timing_rounds import Benchmark, Rounds, speed_findings
from gpumatrix.engine import Job, Session
from gpumatrix.model import (
    BenchmarkKey,
    Finding,
    FindingKind,
    Incident,
    IncidentKind,
    Result,
    Verdict,
)
from gpumatrix.model.findings import Speed
from gpumatrix.text import count
from gpumatrix.workflows.gate.base import Base
from gpumatrix.workflows.gate.sampling import Sampler, devices_for, sample_of
from gpumatrix.workflows.gate.slowdowns import Claim


class SpeedCheck:
    """Stores comparisons, findings and incidents with the gate's run, one device at a time."""

    def __init__(
        self, session: Session, base: Base, run_id: int, budget: float, say: Callable[[str], None]
    ) -> None:
        self._session, self._base, self._run_id = session, base, run_id
        self._budget, self._say = budget, say
        #: The tests that gave a time on the head and none on the base.
        self.untimed: list[Result] = []
        #: For each hardware, all that was sampled.
        self.rounds: list[tuple[str, Rounds]] = []

    def compare(self, benchmarks: Sequence[Result], alpha: float) -> None:
        """``alpha`` is what the comparison of failures has left of the gate's."""
        groups: dict[tuple[str, int], list[Result]] = defaultdict(list)
        for result in benchmarks:
            if gpus := self._base.gpus.get(result.key):
                groups[result.hardware, gpus].append(result)
        self._tell_of_absent([r for r in benchmarks if r.key not in self._base.gpus])
        series = sum(len(sample_of(result)) for group in groups.values() for result in group)
        for (hardware, gpus), group in groups.items():
            self._compare_on(hardware, gpus, group, alpha / series)

    def _compare_on(self, hardware: str, gpus: int, group: Sequence[Result], risk: float) -> None:
        devices = devices_for(self._session, group[0], gpus)
        if not devices:
            message = f"speed was not compared on {hardware}: the pool has lost its devices"
            self._tell(IncidentKind.MISSING_HARDWARE, message, Verdict.INCOMPLETE)
            return
        rounds = Rounds({k: self._threshold(r) for r in group for k in sample_of(r)}, risk)
        claims = self._claims(group, rounds)
        self.rounds.append((hardware, rounds))
        sampler = Sampler(self._session, devices, self._base.tree.job, Job())
        self._sample(rounds, sampler, devices[0].id)
        store, comparisons = self._session.store, rounds.comparisons(hardware)
        store.add_comparisons(self._run_id, comparisons)
        found = speed_findings(comparisons, lambda c: claims[BenchmarkKey(c.key, c.name)].remark(c))
        store.add_findings(self._run_id, found)
        store.add_findings(self._run_id, [_untimed(k, hardware, sampler) for k in rounds.unpaired])
        store.add_incidents(self._run_id, {i.message: i for i in sampler.incidents}.values())
        self.untimed += [r for r in group if not set(rounds.unpaired).isdisjoint(sample_of(r))]
        if left := sum(each.verdict == Speed.INCONCLUSIVE for each in comparisons) * bool(
            rounds.open
        ):
            message = (
                f"the sampling budget of {self._budget:g} s ran out on {hardware} with "
                f"{count(left, 'benchmark')} undecided; --budget or `gate.budget` raises it"
            )
            self._tell(IncidentKind.NOTE, message)

    def _sample(self, rounds: Rounds, sampler: Sampler, device: str) -> None:
        wanted, said = rounds.open, len(rounds.open)
        self._say(f"timing {count(said, 'benchmark')} on {device}, base and head in turn")
        for base, head in sampler.rounds(wanted, self._budget):
            rounds.add(base, head)
            wanted[:] = rounds.open
            if wanted and (len(wanted) != said or rounds.done % 16 == 0):
                said = len(wanted)
                self._say(f"{said:,} still open after {count(rounds.done, 'pair')} of processes")

    def _claims(self, group: Sequence[Result], rounds: Rounds) -> dict[BenchmarkKey, Claim]:
        """Tells ``rounds`` of the slowdowns that the change accepts."""
        claims, sides = {}, (self._base.tree.matrix, self._session.matrix)
        for result in group:
            for benchmark in sample_of(result):
                key = BenchmarkKey(result.key, benchmark.name)
                claims[key] = Claim.of(*sides, key, result.facts)
                if bound := claims[key].bound:
                    rounds.accept(benchmark, bound.up_to)
        return claims

    def _threshold(self, result: Result) -> float:
        return self._session.matrix.threshold_for(result.test, result.facts.on(result.target))

    def _tell_of_absent(self, absent: Sequence[Result]) -> None:
        base, blocked, new = self._base, set[str](), set[str]()
        for result in absent:
            obstacle = base.obstacle(result.key)
            broken = result.target in base.problems
            (blocked if broken or (obstacle and obstacle.fails_run) else new).add(result.test)
        if new:
            message = f"the base has nothing to compare {count(len(new), 'new benchmark')} with"
            self._tell(IncidentKind.NOTE, message)
        if blocked:
            message = (
                f"the speed of {count(len(blocked), 'benchmark')} was not compared, because the "
                f"base {base.tree.short} does not build or cannot import them"
            )
            self._tell(IncidentKind.CANNOT_START, message, Verdict.INCOMPLETE)

    def _tell(self, kind: IncidentKind, message: str, effect: Verdict = Verdict.PASS) -> None:
        self._session.store.add_incidents(self._run_id, [Incident(kind, message, effect)])


def _untimed(key: Benchmark, hardware: str, sampler: Sampler) -> Finding:
    why = sampler.failures.get(key.on(hardware), "only one side measures it")
    message = (f"{key.name}: " if key.name else "") + f"not compared, {why}"
    return Finding.about(key.on(hardware), FindingKind.INCONCLUSIVE, message)
