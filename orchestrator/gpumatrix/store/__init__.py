"""History: every run, result, attempt and measurement, in SQLite or PostgreSQL."""

from gpumatrix.store.store import Store

__all__ = ["Store"]
