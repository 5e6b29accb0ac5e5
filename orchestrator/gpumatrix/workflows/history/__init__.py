"""What the nightlies say together: changes of speed, new failures, flakes and stale rules."""

from gpumatrix.analysis.history import Change, Series
from gpumatrix.engine.series import accept, benchmark_states, series, update
from gpumatrix.workflows.history.regressions import still_open
from gpumatrix.workflows.history.searches import with_searches
from gpumatrix.workflows.history.summary import (
    Summary,
    latest_run,
    newly_failing,
    skipped_everywhere,
    summarize,
)

__all__ = [
    "Change",
    "Series",
    "Summary",
    "accept",
    "benchmark_states",
    "latest_run",
    "newly_failing",
    "series",
    "skipped_everywhere",
    "still_open",
    "summarize",
    "update",
    "with_searches",
]
