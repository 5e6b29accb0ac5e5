"""The earlier name of ``gpumatrix.workflows.history``, for programs that use it."""

from gpumatrix.report import history as render
from gpumatrix.workflows.history import *  # noqa: F403

__all__ = [  # noqa: F405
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
