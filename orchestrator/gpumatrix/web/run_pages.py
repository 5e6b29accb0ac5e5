"""Pages about runs: the matrix, one test, the rules, the lists of runs and gates, a gate."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any

from gpumatrix.errors import UsageError
from gpumatrix.model import DEFAULT_VARIANT, Comparison, Outcome, Run, RunKind, Target
from gpumatrix.store import (
    Store,
    artifacts,
    overview_queries,
    owner_queries,
    page_queries,
    track_queries,
)
from gpumatrix.store.page_queries import Filter
from gpumatrix.store.run_queries import Tally
from gpumatrix.summary import compose
from gpumatrix.summary.status import Cell, Grid, is_running
from gpumatrix.text import printable
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import Request

PAGE_SIZE = 100
_RECENT = 30
_QUICK = 8000  # results for which a rule can be found while the reader waits


def matrix(request: Request) -> Page:
    store, run = request.store, request.run
    wanted = Filter(**{field.name: request.text(field.name) for field in fields(Filter)})
    page = max(1, request.number("page"))
    rows, total = page_queries.tests_of(store, run.id, wanted, (page - 1) * PAGE_SIZE, PAGE_SIZE)
    chosen = {key: value for key, value in asdict(wanted).items() if value}
    narrowed = bool(chosen) or page > 1
    past = None
    if wanted.cause or not narrowed:
        past = compose.history_of(store, run, suggest_up_to=_QUICK if wanted.cause else 0)
    values: dict[str, Any] = {
        "run": run,
        "summary": compose.summary_of(store, run, past),
        "tracks": request.tracks,
        "newer": [r for r in store.runs(kind=RunKind.RUN, limit=1) if r.id > run.id],
        "recent": [] if narrowed else _recent(store, run),
        "history": past,
        "wanted": wanted,
        "chosen": chosen,
        "narrowed": narrowed,
        "rows": rows,
        "total": total,
        "page": page,
        "pages": math.ceil(total / PAGE_SIZE),
    }
    return Page("matrix.html", values)


def _cells(tallies: Iterable[Tally]) -> dict[str | None, Cell]:
    """By ``Target.place``, and in all under None."""
    cells: dict[str | None, Cell] = defaultdict(Cell)
    for tally in tallies:
        cells[tally.target.place].add(tally)
        cells[None].add(tally)
    return cells


def _around(store: Store, run: Run) -> list[Run]:
    """The latest runs of this run's track, oldest first; or those up to it, if it is older."""
    track = track_queries.like(run) & track_queries.under(run.autotune)
    runs = overview_queries.latest(store, track, _RECENT)
    if all(other.id != run.id for other in runs):
        runs = overview_queries.latest(store, track, _RECENT, until=run.id) or [run]
    return runs[::-1]


def _recent(store: Store, run: Run) -> list[tuple[Run, dict[str | None, Cell]]]:
    runs = _around(store, run)
    tallies = overview_queries.tallies_by_run(store, [other.id for other in runs])
    return [(other, _cells(tallies[other.id])) for other in runs]


def known_test(request: Request) -> dict[str, int]:
    """The ids of the test that is asked for, in the run's variants and in one that is named."""
    store, suite, name = request.store, request.text("suite"), request.text("test")
    variants = {*Grid.load(store, request.run).variants, request.text("variant") or DEFAULT_VARIANT}
    if not (ids := page_queries.test_ids(store, suite, name, variants)):
        raise UsageError(f"suite {suite!r} has no test {name!r}")
    return ids


def by_place(target: Target) -> tuple[str, bool, str]:
    """A key that sorts one hardware's targets together, the default variant first."""
    return target.hardware, target.variant != DEFAULT_VARIANT, target.variant


def test(request: Request) -> Page:
    """A test on all its targets. The hardware and variant that are asked for come first."""
    store, run = request.store, request.run
    suite, name, ids = request.text("suite"), request.text("test"), known_test(request)
    hardware, variant = request.text("hardware"), request.text("variant")
    results = sorted(
        store.results(run.id, suite=suite, test=name),
        key=lambda r: (
            r.hardware != hardware,
            r.variant != variant,
            not r.fails_run,
            by_place(r.target),
        ),
    )
    runs = _around(store, run)
    past = page_queries.past_results(store, ids.values(), [other.id for other in runs])
    values = {
        "run": run,
        "suite": suite,
        "test": name,
        "results": results,
        "of_suites": artifacts.of_suites(store, run.id),
        "owners": owner_queries.owners(store, run.id).of(suite, name),
        "pruned": store.is_pruned(run.id),
        "rules": {printable(str(rule.get("id"))): rule for rule in run.rules},
        "past": [(other, past.get(other.id, {})) for other in runs],
        "targets": sorted({target for found in past.values() for target in found}, key=by_place),
    }
    return Page("test.html", values)


def rules(request: Request) -> Page:
    store, run = request.store, request.run
    covered: dict[str, Counter[tuple[str, str, Outcome, bool]]] = defaultdict(Counter)
    for t in Grid.load(store, run).tallies:
        covered[t.rule][t.variant, t.hardware, t.outcome, t.fails_run] += t.results
    fired = overview_queries.last_fired(store, [str(rule.get("id")) for rule in run.rules], run)
    today = datetime.now(UTC).date().isoformat()
    entries = []
    for rule in run.rules:
        name = str(rule.get("id"))
        counts = covered[printable(name)]
        stale = any(outcome is Outcome.XPASSED for *_, outcome, _ in counts)
        expired = (rule.get("expires") or today) < today
        flags = [word for word, holds in (("stale", stale), ("expired", expired)) if holds]
        entries.append({"rule": rule, "counts": counts, "fired": fired.get(name), "flags": flags})
    entries.sort(key=lambda entry: not entry["flags"])
    return Page("rules.html", {"run": run, "entries": entries})


def runs(request: Request) -> Page:
    return _listing(request, RunKind.RUN)


def gates(request: Request) -> Page:
    return _listing(request, RunKind.GATE)


def _listing(request: Request, kind: RunKind) -> Page:
    store = request.store
    found = store.runs(kind=kind, before=request.number("before") or None, limit=PAGE_SIZE // 2 + 1)
    shown = found[: PAGE_SIZE // 2]
    ids = [run.id for run in shown]
    tallies = overview_queries.tallies_by_run(store, ids)
    findings = overview_queries.findings_by_run(store, ids)
    values = {
        "gates": kind is RunKind.GATE,
        "entries": [(run, _cells(tallies[run.id])[None], findings[run.id]) for run in shown],
        "before": shown[-1].id if len(found) > len(shown) else None,
        "refresh": any(map(is_running, shown)),
    }
    return Page("runs.html", values)


def gate(request: Request) -> Page:
    if request.run.kind is not RunKind.GATE:
        raise UsageError(f"run {request.run.id} is not a gate")
    values = {
        "run": request.run,
        "summary": compose.summary_of(request.store, request.run, limit=40),
    }
    return Page("gate.html", values | gate_values(request.store, request.run))


def gate_values(store: Store, run: Run) -> dict[str, Any]:
    speeds = ["slower", "inconclusive", "faster", "same"]
    comparisons = sorted(
        store.comparisons(run.id), key=lambda c: (speeds.index(c.verdict), -c.ratio)
    )
    reach = _reach(comparisons)

    def position(ratio: float) -> float:
        """In percent of the plot's width; the middle is no change."""
        offset = math.log(ratio) / reach if ratio > 0 else -1
        return round(50 + 47 * max(-1.0, min(1.0, offset)), 2)

    return {
        "comparisons": comparisons,
        "position": position,
        "ends": (math.exp(-reach), math.exp(reach)),
    }


def _reach(comparisons: Sequence[Comparison]) -> float:
    """How far the plot goes to each side. One wide interval must not flatten all the others."""

    def widest(ratios: Iterable[float]) -> float:
        return max((abs(math.log(r)) for r in ratios if 0 < r < math.inf), default=0.0)

    centres = max(0.05, widest(c.ratio for c in comparisons))
    return max(centres, min(2 * centres, widest(e for c in comparisons for e in (c.low, c.high))))
