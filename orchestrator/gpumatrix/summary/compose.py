"""Joins a run's own summary with what a gate, or history, has to add."""

from __future__ import annotations

from dataclasses import replace

from gpumatrix.model import Run, RunKind
from gpumatrix.store import Store
from gpumatrix.summary import gate
from gpumatrix.summary.owners import with_owners
from gpumatrix.summary.run import Entry, SectionKind, Summary
from gpumatrix.text import count
from gpumatrix.workflows import history


def history_of(store: Store, run: Run, suggest_up_to: int = 30_000) -> history.Summary | None:
    """Finding rules for failures reads their files' results; only smaller runs get that unasked."""
    if store.is_pruned(run.id):
        return None  # without its results, every old failure would look fixed
    size = sum(counts.total() for counts in store.counts(run.id).values())
    return history.summarize(store, run.id, most_suggestions=5 if size <= suggest_up_to else 0)


def summary_of(
    store: Store, run: Run, past: history.Summary | None = None, limit: int = 10
) -> Summary:
    """What to tell of a run or a gate. ``past`` is from ``history_of``."""
    summary = Summary.load(store, run.id, limit)
    if run.kind is RunKind.GATE:
        summary = gate.of_gate(summary, store, limit)
    elif past is not None:
        summary = _with_advice(summary, past)
    return with_owners(summary, store, limit)


def _with_advice(summary: Summary, past: history.Summary) -> Summary:
    sections = [
        replace(section, entries=[_narrowed(entry, past) for entry in section.entries])
        if section.kind is SectionKind.STALE_RULES
        else section
        for section in summary.sections
    ]
    return replace(summary, sections=sections)


def news(past: history.Summary | None) -> history.Summary | None:
    """The part of history that ``summary_of`` does not tell already."""
    if past is None or past.runs > 1:
        return past and replace(past, stale_rules=())
    return replace(past, stale_rules=(), flaky_tests=(), flake_rates=())


def _narrowed(entry: Entry, past: history.Summary) -> Entry:
    """Say which parameters pass now, where the rule is still needed for others."""
    stale = next((one for one in past.stale_rules if one.rule == entry.rule), None)
    if stale is None or not stale.still_failing:
        return entry
    advice = f"narrow the rule: it is still needed for {count(stale.still_failing, 'result')}"
    places = (f"passes on {one.place}: {one.selection}" for one in stale.where)
    return replace(entry, message="\n".join([advice, *places]))
