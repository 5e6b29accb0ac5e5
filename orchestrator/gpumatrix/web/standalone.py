"""A run as one page that needs no server and no network."""

from __future__ import annotations

import base64
import hashlib

from markupsafe import Markup

from gpumatrix.model import Outcome, ResultKey, Run, RunKind
from gpumatrix.store import Store, overview_queries, page_queries, run_queries
from gpumatrix.summary import compose
from gpumatrix.summary.run import log_of
from gpumatrix.web import pool_page, rendering, run_pages, speed_pages
from gpumatrix.web.failures import News
from gpumatrix.workflows import history

_MOST_TESTS = 3000
_MOST_ENTRIES = 40
_MOST_BENCHMARKS = 1000
_LOG_CHARACTERS = 2_000_000


def render(store: Store, run: Run, past: history.Summary | None) -> str:
    """The whole HTML, with its styles and scripts inside. ``past`` is the run's history."""
    news, everything = News(store, run, past), page_queries.Filter()
    rows, total = page_queries.tests_of(
        store, run.id, everything, 0, _MOST_TESTS, news.keys, news.noted
    )
    summary = compose.summary_of(store, run, past, _MOST_ENTRIES)
    track = overview_queries.tracks(store).reference_for(run)
    measured = run_queries.measured(store, run.id, _MOST_BENCHMARKS)
    style, script = _joined(rendering.STYLES), _joined(rendering.SCRIPTS)
    values = {
        "run": run,
        **news.values(summary, rows),
        "summary": summary,
        "logs": _logs(store, run),
        "history": past,
        "rows": rows,
        "total": total,
        "benchmarks": speed_pages.standings(store, run, track, measured),
        "rooflines": speed_pages.rooflines(measured),
        "policy": f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
        "style": style,
        "script": script,
        **pool_page.timeline(store, run),
        **(run_pages.gate_values(store, run) if run.kind is RunKind.GATE else {}),
    }
    return rendering.render(rendering.Page("standalone.html", values), standalone=True)


def _logs(store: Store, run: Run) -> dict[ResultKey, str]:
    """As many as fit. Crashes and timeouts come first, since their messages tell the least."""
    logs, room = {}, _LOG_CHARACTERS
    deaths = [Outcome.CRASHED, Outcome.TIMEOUT, Outcome.FAULTED]
    for outcomes in (deaths, [Outcome.FAILED, Outcome.ERROR]):
        for result in store.results(run.id, outcomes=outcomes, limit=_MOST_TESTS):
            if 0 < len(log := log_of(result)) <= room:
                logs[result.key] = log
                room -= len(log)
    return logs


def _joined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((rendering.STATIC / name).read_text("utf-8") for name in names))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
