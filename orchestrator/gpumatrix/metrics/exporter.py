"""What a scrape returns: the last run of each profile, running runs, and recent gates."""

from __future__ import annotations

import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator

from prometheus_client import generate_latest

from gpumatrix.metrics import catalogue, figures
from gpumatrix.metrics.catalogue import Families, Sample, sample
from gpumatrix.model import FindingKind, Run, RunKind, Track, Verdict
from gpumatrix.store import Store, overview_queries, track_queries
from gpumatrix.summary.status import SILENCE_SECONDS, Grid
from gpumatrix.workflows import history

_RECENT_GATES = 100


class Exporter:
    """Makes the text of a scrape from a store. Any thread may call ``scrape``."""

    content_type = "text/plain; version=0.0.4; charset=utf-8"

    def __init__(self, simulated: bool = False) -> None:
        """With ``simulated``, such runs appear too, under profiles that end in ":simulated"."""
        self._simulated = simulated
        self._lock = threading.Lock()
        # Comparing with earlier runs is the one part that reads single results.
        self._compared: dict[str, tuple[object, list[Sample]]] = {}

    def scrape(self, store: Store | None) -> bytes:
        with self._lock:
            samples = catalogue.capped(self._samples(store) if store else ())
        return generate_latest(Families.of(samples))

    def _samples(self, store: Store) -> Iterator[Sample]:
        tracks = overview_queries.tracks(store)
        yield from self._progress(store, tracks)
        yield from _gates(store)
        labels = [label for label in tracks.labels if self._simulated or not label.simulated]
        yield sample("dropped_series", len(labels[catalogue.MOST_PROFILES :]))
        for label in labels[: catalogue.MOST_PROFILES]:
            profile, among = str(label), track_queries.labelled(label, tracks.main_branch)
            for run in overview_queries.latest(store, among, finished=True):
                yield from figures.of_run(store, run, profile)
                yield from figures.last_success(store, run, profile)
                states = {} if label.partial else history.benchmark_states(store, Track.of(run))
                yield from figures.benchmarks(store, run, profile, states)
                if not label.partial:
                    yield from self._against_earlier(store, run, profile)

    def _against_earlier(self, store: Store, run: Run, profile: str) -> list[Sample]:
        version = run.id, run.finished, overview_queries.changes(store, run.id)
        if profile not in self._compared or self._compared[profile][0] != version:
            self._compared[profile] = version, list(figures.against_earlier(store, run, profile))
        return self._compared[profile][1]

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


def _gates(store: Store) -> Iterator[Sample]:
    gates = store.runs(kind=RunKind.GATE, simulated=False, finished=True, limit=_RECENT_GATES)
    found = overview_queries.findings_by_run(store, [gate.id for gate in gates])
    for verdict in Verdict:
        yield sample("recent_gates", sum(gate.verdict is verdict for gate in gates), verdict)
    for kind in FindingKind:
        yield sample("recent_gate_findings", sum(kinds[kind] for kinds in found.values()), kind)
    if seconds := [gate.ended - gate.started for gate in gates]:
        yield sample("recent_gate_duration_seconds", statistics.median(seconds), "median")
        yield sample("recent_gate_duration_seconds", max(seconds), "max")
