"""Starts the observation of inputs in a worker that is told to record them."""

from __future__ import annotations

from gpumatrix.model.inputs import RecordInputs
from gpumatrix.node.process.wire import Spawn
from gpumatrix.plugin.inputs.plugin import InputsPlugin
from gpumatrix.plugin.records import Records


def input_plugins(spawn: Spawn, records: Records) -> list[InputsPlugin]:
    """To be called just before pytest starts, and passed to it."""
    if records.instruction(RecordInputs) is None:
        return []
    root, worker = spawn.source.root, spawn.start.worker
    return [InputsPlugin(root, records.post, spawn.basetemp, cache=spawn.cache, worker=worker)]
