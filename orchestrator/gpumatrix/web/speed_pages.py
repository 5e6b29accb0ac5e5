"""Pages about benchmarks, and the data of their charts."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gpumatrix.errors import UsageError
from gpumatrix.matrix.hardware import CATALOGUE
from gpumatrix.model import BenchmarkKey, ResultKey, Run, RunKind, Target, Track
from gpumatrix.model.bisections import CommitSearch
from gpumatrix.store import (
    Store,
    kernel_queries,
    overview_queries,
    page_queries,
    run_queries,
    series_queries,
    track_queries,
)
from gpumatrix.store.page_queries import Timing
from gpumatrix.store.run_queries import Measured
from gpumatrix.store.series_queries import Acceptance
from gpumatrix.summary import wording
from gpumatrix.text import function_of
from gpumatrix.web.baselines import Baselines, Standing
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import Request
from gpumatrix.web.run_pages import by_place, known_test
from gpumatrix.workflows import history
from gpumatrix.workflows.history import searches

PAGE_SIZE = 200
_LOOKED_BACK = 30
_MOST_POINTS = 365
_MOST_DOTS = 400
_MOST_GROUPS = 6


def benchmarks(request: Request) -> Page:
    """Those of the run; if it measured nothing, those of the last run that did."""
    store, asked = request.store, request.run
    run = measuring_run(request)
    words, hardware = request.text("q").lower().split(), request.text("hardware")
    variant = request.text("variant")
    measured = run_queries.measured(store, run.id)
    chosen = [
        one
        for one in measured
        if hardware in ("", one.hardware)
        and variant in ("", one.variant)
        and all(word in f"{one.test} {one.measurement.name}".lower() for word in words)
    ]
    rows = standings(store, run, request.tracks.reference_for(run), chosen)
    page = max(1, request.number("page"))
    values = {
        "run": run,
        "instead_of": asked if asked.id != run.id else None,
        **request.profiles,
        "rows": rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        "total": len(rows),
        "page": page,
        "pages": math.ceil(len(rows) / PAGE_SIZE),
        "chosen": {"q": request.text("q"), "hardware": hardware, "variant": variant},
        "variants": sorted({one.variant for one in measured}),
        "hardware": sorted({one.hardware for one in measured}),
        "rooflines": rooflines(chosen),
        "kernels": _kernels(chosen, kernel_queries.timed_functions(store, run.id)),
    }
    return Page("benchmarks.html", values)


def _kernels(
    measured: Iterable[Measured], functions: kernel_queries.Functions
) -> Counter[tuple[str, str]]:
    """Each suite and benchmark function, and how many of its parametrisations have a time."""
    tests = dict.fromkeys((one.suite, one.test) for one in measured)
    return Counter((suite, functions(suite, test)) for suite, test in tests)


def measuring_run(request: Request) -> Run:
    """The run that is asked for; if it measured nothing, the last one that did."""
    store, run, tracks = request.store, request.run, request.tracks
    if run.kind is not RunKind.RUN or overview_queries.measuring(store, [run.id]):
        return run
    like = overview_queries.latest(store, track_queries.like(run), _LOOKED_BACK, until=run.id)
    found = overview_queries.measuring(store, [one.id for one in like])
    if not found:
        with store.reading() as connection:
            main = tracks.choose(run.simulated, None, None)
            found = [n for track in main if (n := series_queries.last_measured(connection, track))]
    return store.run(max(found)) if found else run


def standings(
    store: Store, run: Run, track: Track, measured: Sequence[Measured]
) -> list[tuple[Measured, Standing | None]]:
    """Each of a run's measurements beside the baseline of ``track``, regressions first."""
    states, baselines = history.benchmark_states(store, track), Baselines(store, run, track)
    rows = [
        (one, baselines.standing(key, states.get(key), run.id, one.measurement.seconds))
        for one in measured
        for key in [one.key]
    ]
    return sorted(rows, key=lambda row: not (row[1] and row[1].tone == "bad"))


def benchmark(request: Request) -> Page:
    """One measurement of a test, with all its targets side by side."""
    store, run = request.store, request.run
    suite, test, ids = request.text("suite"), request.text("test"), known_test(request)
    names = page_queries.measurement_names(store, run.id, ids.values())
    name = request.text("name") or ("" if "" in names else next(iter(names), ""))
    track = request.tracks.reference_for(run)
    found = {
        Target(suite, variant, hardware): points
        for variant, test_id in ids.items()
        for hardware, points in page_queries.timings(
            store, test_id, name, track, run, _MOST_POINTS
        ).items()
    }
    timings = {target: found[target] for target in sorted(found, key=by_place)}
    if not timings:
        raise UsageError(f"no run has measured {test} {name}".strip())
    known = history.series(
        store,
        simulated=track.simulated,
        profile=track.profile,
        branch=track.branch,
        suite=suite,
        test=test,
    )
    states = {state.target: state for state in known if state.name == name}
    # As of the chosen run, where it or an earlier whole run has a point.
    shown = {
        target: max(
            points, key=lambda p: (p.run_id == run.id, p.run_id < run.id, not p.partial, p.run_id)
        )
        for target, points in timings.items()
    }
    latest = [Measured(suite, test, t.hardware, p.measurement, t.variant) for t, p in shown.items()]
    baselines = Baselines(store, run, track)
    keys = {target: BenchmarkKey(ResultKey(target, test), name) for target in timings}
    accepted = {
        target: sorted([*baselines.accepted.get(key, []), *_by_matrix(store, states.get(target))])
        for target, key in keys.items()
    }
    slowdowns = searches.of_changes(store, track, states.values())
    values = {
        "standings": {
            t: baselines.standing(keys[t], states.get(t), p.run_id, p.measurement.seconds)
            for t, p in shown.items()
        },
        "accepted": accepted,
        "run": run,
        "suite": suite,
        "test": test,
        "function": function_of(test),
        "name": name,
        "names": names,
        "shown": shown,
        "states": states,
        "slowdowns": slowdowns,
        "fastest": min(p.measurement.seconds for p in shown.values()),
        "trends": {
            t.place: _trend(points, states.get(t), accepted[t], slowdowns)
            for t, points in timings.items()
        },
        "roofline": _roofline({one.target.place: [one] for one in latest}),
    }
    return Page("benchmark.html", values)


def _by_matrix(store: Store, state: history.Series | None) -> list[Acceptance]:
    steps = [step for step in state.accepted if step.ratio] if state else []
    return [Acceptance(step.run_id, store.run(step.run_id).started, step.reason) for step in steps]


def _trend(
    points: Sequence[Timing],
    state: history.Series | None,
    accepted: Iterable[Acceptance],
    slowdowns: Mapping[tuple[BenchmarkKey, int], CommitSearch],
) -> dict[str, Any]:
    def commit_of(change: history.Change) -> str:
        """The one that a bisection has named, or else the last of its range."""
        search = slowdowns.get((state.key, change.run_id)) if state else None
        return search.commit.id if search and search.commit else change.commit or ""

    typical = points[-1].measurement.seconds
    scale, unit = (1.0, "s") if typical >= 1 else (1e3, "ms") if typical >= 1e-3 else (1e6, "us")
    segments = state.segments if state else ()
    levels = [
        next((s.level * scale for s in segments if s.first_run <= p.run_id <= s.last_run), None)
        for p in points
    ]
    places = {point.run_id: index for index, point in enumerate(points)}
    return {
        "kind": "trend",
        "unit": unit,
        "runs": [p.run_id for p in points],
        "dates": [wording.moment(p.started)[:10] for p in points],
        "commits": [(p.commit or "")[:10] for p in points],
        "whole": [None if p.partial else p.measurement.seconds * scale for p in points],
        "partial": [p.measurement.seconds * scale if p.partial else None for p in points],
        "level": levels,
        "noise": state.noise if state else 0,
        "baseline": state.baseline * scale if state else None,
        "changes": [
            {"at": places[c.run_id], "label": f"{wording.change(c.ratio)} {commit_of(c)[:7]}"}
            for c in (state.changes if state else ())
            if c.run_id in places
        ],
        "accepted": [
            {"at": places[one.run_id], "reason": wording.one_line(one.reason, 60)}
            for one in accepted
            if one.run_id in places
        ],
    }


def rooflines(measured: Iterable[Measured]) -> dict[str, dict[str, Any]]:
    """A chart for each hardware and variant, with a mark for each name of a measurement."""
    groups: dict[str, dict[str, list[Measured]]] = defaultdict(dict)
    for one in measured:
        named, name = groups[one.target.place], one.measurement.name or "measured"
        known = name in named or len(named) < _MOST_GROUPS - 1
        named.setdefault(name if known else "others", []).append(one)
    charts = {place: _roofline(named) for place, named in sorted(groups.items())}
    return {place: chart for place, chart in charts.items() if chart}


def _roofline(groups: dict[str, list[Measured]]) -> dict[str, Any] | None:
    dots: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
    roofs = {}
    for label, members in groups.items():
        for one in members[:_MOST_DOTS]:
            test, hardware, m = one.test, one.hardware, one.measurement
            if not (m.flops and m.bytes and m.tflops):
                continue
            dots[label].append((m.flops / m.bytes, m.tflops, wording.without_folders(test)))
            card = CATALOGUE.get(hardware)
            # A matrix may have set other peaks, which the catalogue's roof would contradict.
            if (
                card
                and m.roofline
                and math.isclose(card.roofline(m) or 0, m.roofline, rel_tol=0.02)
            ):
                roofs[f"{hardware} {m.dtype}"] = (
                    card.peak_tflops[m.dtype or ""],
                    card.bandwidth_tbps,
                )
    return {"kind": "roofline", "dots": dots, "roofs": roofs} if dots else None
