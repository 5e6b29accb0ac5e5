"""A run as one page that needs no server and no network."""

from __future__ import annotations

import base64
import hashlib

from markupsafe import Markup

from gpumatrix.model import Run, RunKind
from gpumatrix.store import Store, page_queries, run_queries
from gpumatrix.summary import compose
from gpumatrix.web import pool_page, rendering, run_pages, speed_pages
from gpumatrix.workflows import history

_MOST_TESTS = 3000
_MOST_ENTRIES = 40
_MOST_BENCHMARKS = 1000


def render(store: Store, run: Run, past: history.Summary | None) -> str:
    """The whole HTML, with its styles and scripts inside. ``past`` is the run's history."""
    rows, total = page_queries.tests_of(store, run.id, page_queries.Filter(), 0, _MOST_TESTS)
    measured = run_queries.measured(store, run.id, _MOST_BENCHMARKS)
    style, script = _joined(rendering.STYLES), _joined(rendering.SCRIPTS)
    values = {
        "run": run,
        "summary": compose.summary_of(store, run, past, _MOST_ENTRIES),
        "history": past,
        "rows": rows,
        "total": total,
        "benchmarks": [(one, None) for one in measured],
        "rooflines": speed_pages.rooflines(measured),
        "policy": f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}",
        "style": style,
        "script": script,
        **pool_page.timeline(store, run),
        **(run_pages.gate_values(store, run) if run.kind is RunKind.GATE else {}),
    }
    return rendering.render(rendering.Page("standalone.html", values), standalone=True)


def _joined(names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((rendering.STATIC / name).read_text("utf-8") for name in names))


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
