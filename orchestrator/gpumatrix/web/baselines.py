"""How one run's time of a benchmark stands against the baseline that held then."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from gpumatrix.analysis.history import Series
from gpumatrix.model import BenchmarkKey, Comparison, Run, RunKind, Track
from gpumatrix.model.findings import Speed
from gpumatrix.store import Store, overview_queries, run_queries, series_queries, track_queries
from gpumatrix.store.series_queries import Acceptance
from gpumatrix.summary.status import Tone

# The level of so short a series is partly made of the very point that is to be held against it.
_FEW_POINTS = 5
_SPEED_TONES: dict[Speed, Tone] = {
    Speed.SLOWER: "bad",
    Speed.ACCEPTED: "warn",
    Speed.FASTER: "good",
    Speed.INCONCLUSIVE: "warn",
}


class Standing(NamedTuple):
    ratio: float
    word: str = ""
    tone: Tone = "plain"


class Baselines:
    """A run is held against a track's history. A gate is held against its own base alone."""

    def __init__(self, store: Store, run: Run, track: Track) -> None:
        self._store, self._run, self._track = store, run, track
        self._times_before: dict[int, dict[BenchmarkKey, list[float]]] = {}
        self._compared = {BenchmarkKey(c.key, c.name): c for c in store.comparisons(run.id)}
        with store.reading() as connection:
            self.accepted = series_queries.acceptances_of(connection, track)

    def standing(
        self, key: BenchmarkKey, state: Series | None, run_id: int, seconds: float
    ) -> Standing | None:
        """None where there is nothing to hold the time against."""
        if self._run.kind is RunKind.GATE and run_id == self._run.id:
            return _of_gate(self._compared[key]) if key in self._compared else None
        if state is None or not state.segments or run_id <= state.segments[0].first_run:
            return None
        accepted = self.accepted.get(key, [])
        is_young = state.points <= _FEW_POINTS and not (accepted or state.accepted)
        earlier = self._earlier(run_id).get(key) if is_young else None
        ratio = seconds / (median(earlier) if earlier else _baseline(state, run_id, accepted))
        opened = state.since_run is not None and state.since_run <= run_id
        if state.regression and opened and ratio >= 1 + state.threshold / 2:
            return Standing(ratio, state.regression, "bad")
        if ratio - 1 > max(state.threshold, 3 * state.noise):
            return Standing(ratio, "slower", "warn")
        if steps := [one.ratio for one in state.accepted if one.ratio and one.run_id == run_id]:
            return Standing(steps[0], "accepted")
        return Standing(ratio)

    def _earlier(self, run_id: int) -> dict[BenchmarkKey, list[float]]:
        """The times in the few runs of the track's history before this one."""
        if run_id not in self._times_before:
            times = self._times_before[run_id] = defaultdict(list)
            among = track_queries.in_history(self._track)
            for other in overview_queries.latest_ids(self._store, among, _FEW_POINTS, run_id - 1):
                for one in run_queries.measured(self._store, other):
                    times[one.key].append(one.measurement.seconds)
        return self._times_before[run_id]


def _of_gate(comparison: Comparison) -> Standing:
    verdict = comparison.verdict
    return Standing(comparison.ratio, verdict, _SPEED_TONES.get(verdict, "plain"))


def _baseline(state: Series, run_id: int, accepted: Sequence[Acceptance]) -> float:
    """For an earlier run, the best level between the acceptance before it and that run."""
    if run_id >= state.run_id:
        return state.baseline
    runs = [one.run_id for one in accepted] + [one.run_id for one in state.accepted if one.ratio]
    start = max((one for one in runs if one <= run_id), default=0)
    held = (
        one.level for one in state.segments if one.first_run <= run_id and one.last_run >= start
    )
    return min(held, default=state.baseline)
