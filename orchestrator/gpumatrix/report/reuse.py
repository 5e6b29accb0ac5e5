"""Tells why a gate ran each test, or reused its result."""

from __future__ import annotations

import functools
from collections.abc import Iterator

from gpumatrix.errors import UsageError
from gpumatrix.matrix.patterns import matches
from gpumatrix.model import Result, Run, RunKind, Target
from gpumatrix.model.inputs import MODULE_CODE, Input, InputKind, Recording
from gpumatrix.store import Store, inputs
from gpumatrix.text import count

_NOT_ASKED = "the gate was not told to reuse results (--reuse)"


def explain(store: Store, run_id: int | None, pattern: str, *, with_inputs: bool) -> Iterator[str]:
    """Lines of text. Raises ``UsageError`` if there is no such gate, or no such test in it."""
    run = _gate(store, run_id)
    reasons = inputs.reasons(store, run.id)
    results = [r for r in store.results(run.id, with_attempts=False) if _is_meant(pattern, r.test)]
    if not results:
        hint = "it was pruned" if store.is_pruned(run.id) else "a * stands for any part of an id"
        raise UsageError(f"gate {run.id} has no test {pattern[:200]!r}", hint)

    @functools.cache
    def recordings(source: int) -> dict[Target, Recording]:
        try:
            return inputs.recordings(store, source)
        except ValueError:
            return {}

    yield f"gate {run.id}"
    for result in results:
        yield f"{result.test} on {result.target.place}: {result.outcome}"
        yield f"  {_why(result, reasons.get(result.target))}"
        if with_inputs:
            before = inputs.recorded_runs(store, result.target, 1, run.id)
            source = result.reused or next(iter(before), 0)
            yield from _inputs_of(recordings(source).get(result.target), result.test, source)


def _gate(store: Store, run_id: int | None) -> Run:
    if run_id is None:
        for run in store.runs(kind=RunKind.GATE, limit=1):
            return run
        raise UsageError(f"{store.location} holds no gate", "`gpumatrix gate --reuse` makes one")
    run = store.run(run_id)
    if run.kind is not RunKind.GATE:
        raise UsageError(f"--run: run {run_id} is no gate, and only a gate reuses results")
    return run


def _is_meant(pattern: str, test: str) -> bool:
    starts = (f"{pattern}::", f"{pattern}[", f"{pattern.rstrip('/')}/")
    return test == pattern or test.startswith(starts) or matches(pattern, test)


def _why(result: Result, reasons: dict[str, str] | None) -> str:
    if result.reused is not None:
        return f"reused from run {result.reused}: none of its inputs has changed"
    if reasons is None:
        return f"not reused: {_NOT_ASKED}"
    return f"not reused: {reasons.get(result.test) or reasons[inputs.OTHER_TESTS]}"


def _inputs_of(recording: Recording | None, test: str, run_id: int) -> Iterator[str]:
    if recording is None or test not in recording.tests:
        yield "  its inputs are not on record"
        return
    shared = {number for number, above in enumerate(recording.above) if 0 in above}
    own = {_named(recording.inputs[number]) for number in recording.tests[test] - shared}
    yield f"  in run {run_id} it shared {count(len(shared), 'input')} with all tests, and used"
    yield from (f"    {line}" for line in sorted(own))


def _named(one: Input) -> str:
    if one.kind in (InputKind.CODE, InputKind.KERNEL, InputKind.SOURCE):
        place = one.path if one.name == MODULE_CODE else f"{one.path}:{one.line} {one.name}"
        return f"{one.kind:<8} {place}"
    return f"{one.kind:<8} {one.path or one.name}"
