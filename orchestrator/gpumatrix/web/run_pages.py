"""Pages about runs: the matrix, one test, the lists of runs and gates, a gate."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any, NamedTuple

from gpumatrix.errors import UsageError
from gpumatrix.model import DEFAULT_VARIANT, Comparison, Run, RunKind, Target
from gpumatrix.model.findings import Speed
from gpumatrix.store import (
    Store,
    artifacts,
    overview_queries,
    owner_queries,
    page_queries,
    track_queries,
)
from gpumatrix.store.page_queries import Filter
from gpumatrix.summary import compose
from gpumatrix.summary.status import Tone, is_running, tone_of
from gpumatrix.summary.wording import duration, moment
from gpumatrix.text import printable
from gpumatrix.web import cells
from gpumatrix.web.failures import News, results_in
from gpumatrix.web.rendering import Page, url, variant_query
from gpumatrix.web.request import Request
from gpumatrix.workflows import history

PAGE_SIZE = 100
_MOST_ENTRIES = 10
_RECENT = 30
_LONGEST_STREAK = 365
_QUICK = 8000  # results for which a rule can be found while the reader waits


def matrix(request: Request) -> Page:
    store, run = request.store, request.run
    wanted = Filter(**{field.name: request.text(field.name) for field in fields(Filter)})
    page = max(1, request.number("page"))
    chosen = {key: value for key, value in asdict(wanted).items() if value}
    narrowed = bool(chosen) or page > 1
    past = None
    if wanted.cause or not narrowed:
        past = compose.history_of(store, run, suggest_up_to=_QUICK if wanted.cause else 0)
    news, offset = News(store, run, past), (page - 1) * PAGE_SIZE
    rows, total = page_queries.tests_of(
        store, run.id, wanted, offset, PAGE_SIZE, news.keys, news.noted
    )
    # A narrowed page shows no section of the summary.
    summary = compose.summary_of(store, run, past, limit=0 if narrowed else _MOST_ENTRIES)
    values: dict[str, Any] = {
        **({"remarks": news.beside(results_in(rows))} if narrowed else news.values(summary, rows)),
        "run": run,
        "summary": summary,
        "pruned": not rows and store.is_pruned(run.id),
        **request.profiles,
        "newer": [r for r in store.runs(kind=RunKind.RUN, limit=1) if r.id > run.id],
        **({} if narrowed else _recent(request)),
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


class Strip(NamedTuple):
    """Some runs in a row, oldest first, and the values of ``until`` for the ones beside them."""

    runs: list[Run]
    earlier: int | None
    later: int | None


def _around(request: Request) -> Strip:
    """The runs of this run's track up to ``until``; or else the latest, or those up to it."""
    store, run = request.store, request.run
    track = track_queries.like(run) & track_queries.under(run.autotune)
    until = request.number("until") or None
    runs = overview_queries.latest(store, track, _RECENT + 1, until=until)
    if not until and all(other.id != run.id for other in runs[:_RECENT]):
        until = run.id
        runs = overview_queries.latest(store, track, _RECENT + 1, until=until) or [run]
    later = overview_queries.following(store, track, until, _RECENT) if until else None
    return Strip(runs[:_RECENT][::-1], runs[_RECENT].id if runs[_RECENT:] else None, later)


def _recent(request: Request) -> dict[str, Any]:
    strip = _around(request)
    found = cells.cells_by_run(request.store, strip.runs, lambda target: target.place)
    return {"strip": strip, "recent": [(one, found[one.id]) for one in strip.runs]}


def known_test(request: Request) -> dict[str, int]:
    """The ids of the test that is asked for, in the run's variants and in one that is named."""
    store, suite, name = request.store, request.text("suite"), request.text("test")
    variants = {*map(printable, request.run.variants), request.text("variant") or DEFAULT_VARIANT}
    ids = page_queries.test_ids(store, suite, name, variants)
    if not ids and all((one.suite, one.test) != (suite, name) for one in request.run.activities):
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
    strip = _around(request)
    failing = any(result.fails_run for result in results)
    turns = history.newly_failing(store, run, list(ids.values())) if failing else []
    news = News(store, run, history.Summary(run.id, run.simulated, newly_failing=turns))
    values = {
        "run": run,
        "suite": suite,
        "test": name,
        "results": results,
        "strip": strip,
        "remarks": news.beside(results, _LONGEST_STREAK),
        "doing": [one for one in run.activities if (one.suite, one.test) == (suite, name)],
        "of_suites": artifacts.of_suites(store, run.id),
        "owners": owner_queries.owners(store, run.id).of(suite, name),
        "pruned": not results and store.is_pruned(run.id),
        "rules": {printable(str(rule.get("id"))): rule for rule in run.rules},
        "past": _past(store, strip.runs, ids.values()),
    }
    return Page("test.html", values)


class Mark(NamedTuple):
    """A result in the strip of a test's past."""

    href: str
    tone: Tone
    title: str


def _past(store: Store, runs: Sequence[Run], ids: Collection[int]) -> dict[Target, dict[int, Mark]]:
    """By target, in their order, and by run."""
    found = page_queries.past_results(store, ids, [run.id for run in runs])
    marks: dict[Target, dict[int, Mark]] = defaultdict(dict)
    for run in runs:
        caption = f"Run {run.id}, {moment(run.started)}, {(run.commit or '')[:10]}"
        for target, one in found.get(run.id, {}).items():
            place = {"hardware": one.hardware, "variant": variant_query(one.variant, run.variants)}
            marks[target][run.id] = Mark(
                url("test", run=run.id, suite=one.suite, test=one.test, **place),
                tone_of(one.outcome, one.fails_run),
                f"{caption}: {one.outcome} in {duration(one.duration)}",
            )
    return {target: marks[target] for target in sorted(marks, key=by_place)}


def runs(request: Request) -> Page:
    return _listing(request, RunKind.RUN)


def gates(request: Request) -> Page:
    return _listing(request, RunKind.GATE)


def _listing(request: Request, kind: RunKind) -> Page:
    store = request.store
    found = store.runs(kind=kind, before=request.number("before") or None, limit=PAGE_SIZE // 2 + 1)
    shown = found[: PAGE_SIZE // 2]
    told: Mapping[int, object]
    if kind is RunKind.GATE:
        told = overview_queries.findings_by_run(store, [run.id for run in shown])
    else:
        told = cells.totals(store, shown)
    values = {
        "gates": kind is RunKind.GATE,
        "entries": [(run, told[run.id]) for run in shown],
        "before": shown[-1].id if len(found) > len(shown) else None,
        "refresh": any(map(is_running, shown)),
    }
    return Page("runs.html", values)


def gate(request: Request) -> Page:
    """The gate that is named, or else the latest."""
    store = request.store
    if request.text("run"):
        run = request.run
    elif latest := store.runs(kind=RunKind.GATE, profile=request.text("profile") or None, limit=1):
        run = latest[0]
    else:
        return gates(request)
    if run.kind is not RunKind.GATE:
        raise UsageError(f"run {run.id} is not a gate")
    summary = compose.summary_of(store, run, limit=40)
    values = {"run": run, "summary": summary, **News(store, run).values(summary, [])}
    return Page("gate.html", values | gate_values(store, run))


def gate_values(store: Store, run: Run) -> dict[str, Any]:
    speeds = list(Speed)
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
