"""Carries out a run: the pool, the scheduler, the rules and the store together."""

from gpumatrix.engine.request import Job, Request
from gpumatrix.engine.session import Session, run

__all__ = ["Job", "Request", "Session", "run"]
