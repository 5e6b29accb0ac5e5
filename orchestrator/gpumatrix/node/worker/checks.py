"""Gives a worker the plugin of its built-in variant."""

from __future__ import annotations

from gpumatrix.model.checks import Check
from gpumatrix.node.process.wire import Spawn
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.tuning_state import TuningState


def check_plugins(spawn: Spawn, records: Records, tuning: TuningState) -> list[object]:
    """To be called before Triton's features are installed."""
    check, worker, root = spawn.start.launch.check, spawn.start.worker, spawn.source.root
    if check is None:
        return []
    from gpumatrix.plugin.checks import configs, poison, sanitizer

    if check is Check.POISON:
        return [poison.Poison(worker, records, root)]
    if check is Check.CONFIGS:
        return [configs.Configs(worker, records, tuning)]
    return [sanitizer.Sanitizer(check, worker, records, root)]
