"""What the nightlies say together: changes of speed, new failures, flakes and stale rules."""

from gpumatrix.history import render
from gpumatrix.history.speed import accept, series, update
from gpumatrix.history.summary import Summary, latest_run, skipped_everywhere, summarize
from gpumatrix.verdict.history import Change, Series

__all__ = [
    "Change",
    "Series",
    "Summary",
    "accept",
    "latest_run",
    "render",
    "series",
    "skipped_everywhere",
    "summarize",
    "update",
]
