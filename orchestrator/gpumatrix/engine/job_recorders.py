"""Which recorders a job has."""

from __future__ import annotations

from gpumatrix.engine.artifacts import ArtifactKeeper
from gpumatrix.engine.checks import CheckRecorder
from gpumatrix.engine.live_output import LiveRelay
from gpumatrix.engine.recorders import JobContext, Recorder, UnsupportedNotes


def recorders_for(context: JobContext) -> list[Recorder]:
    return [
        UnsupportedNotes(context),
        ArtifactKeeper(context),
        LiveRelay(context.show),
        CheckRecorder(context),
    ]
