"""What a scrape returns: the last run of each profile, running runs, and recent gates."""

from __future__ import annotations

import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain

from gpumatrix.metrics import catalogue, daily, exposition, figures
from gpumatrix.metrics.catalogue import Sample, sample
from gpumatrix.metrics.public_url import PublicUrl
from gpumatrix.model import FindingKind, Run, RunKind, Track, Verdict
from gpumatrix.store import Store, overview_queries, spending_queries, track_queries
from gpumatrix.summary.status import SILENCE_SECONDS, Grid
from gpumatrix.workflows import history

_RECENT_GATES = 100


class Exporter:
    """Makes the text of a scrape from a store. Any thread may call ``scrape``."""

    content_type = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self, simulated: bool = False, pages: PublicUrl | None = None) -> None:
        """With ``simulated``, such runs appear too, under profiles that end in ":simulated"."""
        self._simulated = simulated
        #: May be set until the first scrape.
        self.pages = pages
        self._lock = threading.Lock()
        self._kept: dict[object, tuple[object, list[Sample]]] = {}
        self._written: dict[str, tuple[list[Sample], bytes]] = {}

    def scrape(self, store: Store | None) -> bytes:
        with self._lock:
            named: dict[str, list[Sample]] = {name: [] for name in catalogue.METRICS}
            for one in catalogue.capped(self._samples(store) if store else ()):
                named[one.name].append(one)
            return b"".join(self._text(name, some) for name, some in named.items() if some)

    def _text(self, name: str, samples: list[Sample]) -> bytes:
        """Few metrics change between scrapes."""
        if name not in self._written or self._written[name][0] != samples:
            self._written[name] = samples, exposition.text_of(name, samples)
        return self._written[name][1]

    def _samples(self, store: Store) -> Iterator[Sample]:
        tracks = overview_queries.tracks(store)
        yield from self._progress(store, tracks)
        yield from _gates(store)
        day = daily.last_day(time.time())
        yield from self._keep(
            "daily", spending_queries.version(store, day), daily.spent(store, day)
        )
        labels = [label for label in tracks.labels if self._simulated or not label.simulated]
        yield sample("dropped_series", len(labels[catalogue.MOST_PROFILES :]))
        for label in labels[: catalogue.MOST_PROFILES]:
            among = track_queries.labelled(label, tracks.main_branch)
            for run in overview_queries.latest(store, among, finished=True):
                yield from self._of_profile(store, run, str(label))

    def _of_profile(self, store: Store, run: Run, profile: str) -> Iterator[Sample]:
        yield from figures.of_run(store, run, profile)
        yield from figures.last_success(store, run, profile)
        version = run.id, run.finished, overview_queries.changes(store, run.id)
        tests = chain(figures.owned(store, run, profile), figures.of_last_run(store, run, profile))
        yield from self._keep(("tests", profile), version, tests)
        states = overview_queries.speed_changes(store, run)
        yield from self._keep(("speed", profile), (version, states), _speed(store, run, profile))
        if self.pages:
            yield self.pages.sample(profile)

    def _keep(self, key: object, version: object, samples: Iterator[Sample]) -> list[Sample]:
        """``samples`` are costly, and are read only if ``version`` is not that of the last call."""
        if key not in self._kept or self._kept[key][0] != version:
            self._kept[key] = version, list(samples)
        return self._kept[key][1]

    def _progress(self, store: Store, tracks: track_queries.Tracks) -> Iterator[Sample]:
        running = [
            run
            for run in overview_queries.running(store, time.time() - SILENCE_SECONDS)
            if run.kind is not RunKind.PROBE and (self._simulated or not run.simulated)
        ]
        for kind in (RunKind.RUN, RunKind.GATE):
            yield sample("runs_in_progress", sum(run.kind is kind for run in running), kind)
        tests: Counter[tuple[str, str, str]] = Counter()
        for run in running:
            profile = str(tracks.label(run))
            for target, cell in Grid.load(store, run).cells.items():
                hardware = target.hardware
                tests[profile, hardware, "planned"] += cell.counts.total() + cell.unfinished
                tests[profile, hardware, "done"] += cell.counts.total()
                tests[profile, hardware, "failing"] += cell.failing.total()
        yield from (sample("progress_tests", number, *key) for key, number in tests.items())


def _speed(store: Store, run: Run, profile: str) -> Iterator[Sample]:
    states = history.benchmark_states(store, Track.of(run)) if run.counts_as_history else {}
    yield from figures.benchmarks(store, run, profile, states)


def _gates(store: Store) -> Iterator[Sample]:
    gates = overview_queries.last_gates(store, _RECENT_GATES)
    found = overview_queries.findings_by_run(store, [gate.id for gate in gates])
    for verdict in Verdict:
        yield sample("recent_gates", sum(gate.verdict is verdict for gate in gates), verdict)
    for kind in FindingKind:
        yield sample("recent_gate_findings", sum(kinds[kind] for kinds in found.values()), kind)
    if seconds := [gate.ended - gate.started for gate in gates]:
        yield sample("recent_gate_duration_seconds", statistics.median(seconds), "median")
        yield sample("recent_gate_duration_seconds", max(seconds), "max")
