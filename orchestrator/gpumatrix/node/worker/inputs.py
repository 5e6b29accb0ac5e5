"""Starts the observation of inputs in a worker that is told to record them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from gpumatrix.model.inputs import RecordInputs
from gpumatrix.node.process.wire import Spawn
from gpumatrix.plugin.inputs.observer import Observer
from gpumatrix.plugin.inputs.plugin import InputsPlugin
from gpumatrix.plugin.records import Records

_inherited: Observer | None = None


@contextlib.contextmanager
def observing_ahead() -> Iterator[None]:
    """In a fork server, around its imports of libraries, which may read the project's files."""
    global _inherited
    _inherited = Observer(os.environ["PWD"])
    yield
    _inherited.follow_calls()


def stop_unless_recording(spawn: Spawn) -> None:
    """In each fork, before anything else."""
    if _inherited and not any(isinstance(one, RecordInputs) for one in spawn.start.instructions):
        _inherited.stop()


def input_plugins(spawn: Spawn, records: Records) -> list[InputsPlugin]:
    """To be called just before pytest starts, and passed to it."""
    if records.instruction(RecordInputs) is None:
        return []
    root, post, worker = spawn.source.root, records.post, spawn.start.worker
    temporary, cache = spawn.basetemp, spawn.cache
    return [InputsPlugin(root, post, temporary, cache=cache, worker=worker, observer=_inherited)]
