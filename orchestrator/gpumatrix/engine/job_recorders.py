"""Which recorders a job has."""

from __future__ import annotations

from gpumatrix.engine.recorders import JobContext, Recorder, UnsupportedNotes


def recorders_for(context: JobContext) -> list[Recorder]:
    return [
        UnsupportedNotes(context),
    ]
