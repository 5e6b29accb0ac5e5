"""Records to rows and back. Text is made printable on the way in: PostgreSQL takes no NUL."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, fields
from functools import cache, lru_cache
from itertools import islice
from typing import Any, TypeVar

from sqlalchemy import Select, Table, bindparam, select

from gpumatrix.model import (
    DEFAULT_VARIANT,
    Attempt,
    Facts,
    Measurement,
    Outcome,
    Result,
    Run,
    RunKind,
    Verdict,
)
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.files import Artifact
from gpumatrix.model.gpu_seconds import GpuSeconds
from gpumatrix.model.results import Discount, Phase
from gpumatrix.store import tables
from gpumatrix.text import printable

T = TypeVar("T")
Values = tuple[Any, ...]

_RUN_JSON = ("hardware", "suites", "time_spent", "request", "rules", "variants")
#: By their stored text. This is several times as fast as ``Outcome(text)``.
OUTCOMES = {str(outcome): outcome for outcome in Outcome}
# A row is read by position, which is many times as fast as by name.
_RUN_PLACES = {field.name: tables.runs.c.keys().index(field.name) for field in fields(Run)}
_encode = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False).encode


def digest(*parts: str) -> int:
    """A 64-bit key."""
    data = "\0".join(parts).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), signed=True)


def test_digest(suite: str, test: str, variant: str = DEFAULT_VARIANT) -> int:
    """Finds a row of ``tests``. Rows from before there were variants keep theirs."""
    return digest(suite, test) if variant == DEFAULT_VARIANT else digest(variant, "", suite, test)


def chunks(items: Iterable[T], size: int = 500) -> Iterator[list[T]]:
    """Pieces small enough for an IN clause."""
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def own_columns(table: Table) -> list[Any]:
    """The columns that mirror a record's fields."""
    return [c for c in table.columns if c is not table.autoincrement_column and c.name != "run_id"]


@cache  # to build a query takes longer than to run it
def of_run(table: Table) -> Select[Any]:
    """A query for the ``own_columns`` of the rows of the run that its parameter ``run`` names."""
    query = select(*own_columns(table)).where(table.c.run_id == bindparam("run"))
    return query.order_by(*table.primary_key)


def safe(value: Any) -> Any:
    if value is None or (type(value) is str and value.isprintable()):
        return value
    if isinstance(value, str):
        return str(value) if value.isprintable() else printable(value)
    return value


def to_json(value: Any) -> str:
    if type(value) is dict:  # asking for a Mapping takes longer than all the rest
        return _encode(value) if value else "{}"
    if isinstance(value, Mapping):
        return _encode(dict(value)) if value else "{}"
    return _encode(value)


def _mapping(text: str) -> dict[str, Any]:
    return {} if text == "{}" else json.loads(text)


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def seconds(value: float) -> float:
    return float(value) if math.isfinite(value) else 0.0


def test_values(suite: str, test: str, variant: str) -> Values:
    name = safe(test)
    exact = None if name == test else _encode(test)
    return test_digest(suite, test, variant), safe(suite), name, exact, safe(variant)


def test_name(name: str, exact: str | None) -> str:
    """A test's node id from the columns of these names."""
    return name if exact is None else str(json.loads(exact))


def run_values(run: Run) -> dict[str, Any]:
    values = {f.name: safe(getattr(run, f.name)) for f in fields(run) if f.name != "id"}
    values["rules"] = [dict(rule) for rule in run.rules]
    values["gpu_seconds"] = to_json(asdict(run.gpu_seconds)) if run.gpu_seconds else None
    return values | {name: to_json(values[name]) for name in _RUN_JSON}


def to_run(row: Any) -> Run:
    """A ``Run`` from a whole row of ``runs``."""
    values = {name: row[place] for name, place in _RUN_PLACES.items()}
    for name in _RUN_JSON:
        value = json.loads(values[name])
        values[name] = tuple(value) if isinstance(value, list) else value
    verdict, spent = values["verdict"], values["gpu_seconds"]
    values["kind"] = RunKind(values["kind"])
    values["verdict"] = Verdict(verdict) if verdict else None
    values["autotune"] = Autotune(values["autotune"])
    values["gpu_seconds"] = spent and GpuSeconds.from_json(json.loads(spent))
    return Run(**values)


_STORED_FACTS = [field.name for field in fields(Facts) if field.name in tables.facts.columns]


@lru_cache(maxsize=1024)
def facts_values(facts: Facts) -> Values:
    values = tuple(safe(getattr(facts, name)) for name in _STORED_FACTS)
    return digest(_encode(values)), *values


def to_facts(row: Any) -> Facts:
    return Facts(**{name: getattr(row, name) for name in _STORED_FACTS})


def result_values(result: Result) -> Values:
    return (
        str(result.outcome),
        bool(result.fails_run),
        seconds(result.duration),
        safe(result.rule),
        safe(result.cause),
        safe(result.polluter),
        to_json(result.params),
        safe(result.message),
        bool(result.confirmed),
        str(result.autotune),
        result.reused,
    )


def to_result(row: Any, attempts: tuple[Attempt, ...] = ()) -> Result:
    """A ``Result`` from the columns of ``results`` followed by ``TEST_COLUMNS``."""
    _, _, hardware, outcome, fails, duration, rule, cause, polluter, params, message = row[:11]
    confirmed, autotune, reused, suite, variant, name, exact = row[11:]
    return Result(
        test=test_name(name, exact),
        suite=suite,
        hardware=hardware,
        outcome=OUTCOMES[outcome],
        fails_run=fails,
        rule=rule,
        message=message,
        duration=duration,
        cause=cause,
        params=_mapping(params),
        polluter=polluter,
        attempts=attempts,
        variant=variant,
        confirmed=confirmed,
        autotune=Autotune(autotune),
        reused=reused,
    )


def attempt_values(attempt: Attempt, facts_id: int | None) -> Values:
    return (
        str(attempt.outcome),
        seconds(attempt.started),
        seconds(attempt.duration),
        safe(attempt.device),
        facts_id,
        str(attempt.phase),
        safe(attempt.discounted),
        to_json(attempt.properties),
        safe(attempt.message),
        safe(attempt.log),
        attempt.signature and attempt.signature.to_json(),
        to_json(attempt.artifacts) if attempt.artifacts else None,
    )


def to_attempt(row: Any, facts: Mapping[int, Facts], measured: Iterable[Measurement]) -> Attempt:
    outcome, started, duration, device, facts_id, phase, discounted, properties = row[4:12]
    return Attempt(
        outcome=Outcome(outcome),
        duration=duration,
        started=started,
        device=device,
        facts=facts.get(facts_id),
        message=row[12],
        log=row[13],
        phase=Phase(phase),
        discounted=Discount(discounted) if discounted else None,
        measurements=tuple(measured),
        properties=_mapping(properties),
        signature=FailureSignature.from_json(row[14]) if row[14] else None,
        artifacts=tuple(Artifact(*one) for one in json.loads(row[15])) if row[15] else (),
    )


def measurement_values(
    measurement: Measurement, deciding: bool, device: str | None, facts_id: int | None
) -> Values:
    return (
        safe(measurement.name),
        deciding and seconds(measurement.seconds) > 0,
        seconds(measurement.seconds),
        _finite(measurement.flops),
        _finite(measurement.bytes),
        _finite(measurement.roofline),
        safe(measurement.dtype),
        safe(measurement.timer),
        safe(device),
        facts_id,
        to_json(measurement.flags),
        to_json(measurement.extra),
        to_json(measurement.samples),
    )


def to_measurement(row: Any, with_samples: bool = True) -> Measurement:
    """A ``Measurement`` from a row that begins with the columns of ``measurements``."""
    name, _, time, flops, moved, roofline, dtype, timer, _, _, flags, extra, samples = row[5:18]
    return Measurement(
        seconds=time,
        name=name,
        samples=tuple(json.loads(samples)) if with_samples else (),
        flops=flops,
        bytes=moved,
        dtype=dtype,
        timer=timer,
        flags=() if flags == "[]" else tuple(json.loads(flags)),
        extra=_mapping(extra),
        roofline=roofline,
    )
