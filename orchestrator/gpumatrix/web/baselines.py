"""How one run's time of a benchmark stands against the baseline that held then."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpumatrix.analysis.history import Series
from gpumatrix.model import BenchmarkKey, Comparison, Run, RunKind, Track
from gpumatrix.model.findings import Speed
from gpumatrix.store import Store, series_queries
from gpumatrix.store.series_queries import Acceptance
from gpumatrix.summary.status import Tone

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
        self._run = run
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
        ratio = seconds / _baseline(state, run_id, accepted)
        opened = state.since_run is not None and state.since_run <= run_id
        if state.regression and opened and ratio >= 1 + state.threshold / 2:
            return Standing(ratio, state.regression, "bad")
        if ratio - 1 > max(state.threshold, 3 * state.noise):
            return Standing(ratio, "slower", "warn")
        return Standing(ratio)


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
