"""A whole run as JSON, written one result at a time."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from gpumatrix.model import Attempt, Measurement, Result
from gpumatrix.model.files import Artifact
from gpumatrix.store import Store, artifacts, owner_queries
from gpumatrix.store.rows import safe
from gpumatrix.summary.status import Grid, verdict_of

FORMAT = 1
_encode = json.JSONEncoder(allow_nan=False).encode


def render(store: Store, run_id: int, history: Mapping[str, Any] | None = None) -> Iterator[str]:
    """The pieces of one JSON object. Within a ``FORMAT``, keys are only ever added."""
    run = store.run(run_id)
    grid = Grid.load(store, run)
    about = _plain(run)
    for key in ("verdict", "simulated", "heartbeat", "request", "rules"):
        del about[key]
    head = {
        "format": FORMAT,
        "verdict": verdict_of(run),
        "simulated": run.simulated,
        "run": about | {"pruned": store.is_pruned(run_id)},
        "counts": [
            {**target._asdict(), "outcomes": cell.counts, "unfinished": cell.unfinished}
            for target, cell in grid.cells.items()
        ],
        "devices": store.devices(run_id),
        "incidents": store.incidents(run_id),
        "findings": store.findings(run_id),
        "comparisons": store.comparisons(run_id),
        "artifacts": [
            {**target._asdict(), "node": node, **_artifact(one)}
            for target, node, one in artifacts.of_suites(store, run_id)
        ],
        "history": history,
    }
    yield "{\n" + "".join(f'"{key}": {_encode(_plain(value))},\n' for key, value in head.items())
    yield '"results": ['
    owners = owner_queries.owners(store, run_id)
    for number, result in enumerate(store.results(run_id)):
        plain = _result(result) | {"owners": owners.of(result.suite, result.test)}
        yield f"{',' if number else ''}\n{_encode(plain)}"
    yield "\n]}\n"


def _plain(value: Any) -> Any:
    """JSON values that any parser takes: no lone surrogate, no NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {safe(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    return safe(value)


def _result(result: Result) -> dict[str, Any]:
    deciding = result.deciding
    return {
        "test": safe(result.test),
        "suite": result.suite,
        "variant": result.variant,
        "autotune": result.autotune,
        "hardware": result.hardware,
        "outcome": result.outcome,
        "rule": result.rule,
        "message": result.message,
        "duration": result.duration,
        "fails_run": result.fails_run,
        "cause": result.cause,
        "polluter": result.polluter,
        "reused": result.reused,
        "params": _plain(result.params) if result.params else {},
        "device": deciding and deciding.device,
        "versions": result.facts.versions,
        "properties": _plain(deciding.properties) if deciding and deciding.properties else {},
        "measurements": [_measurement(m) for m in deciding.measurements] if deciding else [],
        "artifacts": [*map(_artifact, deciding.artifacts)] if deciding else [],
        "attempts": [_attempt(attempt) for attempt in result.attempts],
    }


def _attempt(attempt: Attempt) -> dict[str, Any]:
    return {
        "outcome": attempt.outcome,
        "phase": attempt.phase,
        "device": attempt.device,
        "started": attempt.started,
        "duration": attempt.duration,
        "discounted": attempt.discounted,
        "message": attempt.message,
        "log": attempt.log,
        "artifacts": [*map(_artifact, attempt.artifacts)],
    }


def _artifact(artifact: Artifact) -> dict[str, Any]:
    name, size, digest, left_out = map(safe, artifact)
    return {"name": name, "size": size, "sha256": digest, "left_out": left_out or None}


def _measurement(measurement: Measurement) -> Any:
    return _plain(_plain(measurement) | {"tflops": measurement.tflops, "gbps": measurement.gbps})
