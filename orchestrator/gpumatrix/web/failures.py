"""What the pages say beside a failure: whether it is new, since when it fails, whose it is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpumatrix.model import Finding, FindingKind, Result, ResultKey, Run, RunKind, Track
from gpumatrix.model.bisections import CommitSearch
from gpumatrix.model.masking import mask
from gpumatrix.model.owners import Owners
from gpumatrix.store import Store, gate_queries, owner_queries
from gpumatrix.store.page_queries import Row
from gpumatrix.summary.run import SectionKind, Summary
from gpumatrix.text import by_number
from gpumatrix.web import cells
from gpumatrix.workflows import history
from gpumatrix.workflows.history import searches
from gpumatrix.workflows.history.outcomes import Turn
from gpumatrix.workflows.history.streaks import Streak, streaks
from gpumatrix.workflows.history.summary import WINDOW, runs_before

_MOST_GROUPS = 20
_NAMED = 3
_MOST_STREAKS = 400


class News:
    """Which of a run's failures are new: to its track, or in a gate, to the base."""

    def __init__(self, store: Store, run: Run, past: history.Summary | None = None) -> None:
        self._store, self._run = store, run
        self._turns = past.newly_failing if past else history.newly_failing(store, run)
        self._regressions = past.regressions if past else ()
        self._findings = store.findings(run.id) if run.kind is RunKind.GATE else []
        blamed = (one.key for one in self._findings if one.kind is FindingKind.NEW_FAILURE)
        self.keys = {*(turn.key for turn in self._turns), *blamed}
        #: The results that a gate has something to say about.
        self.noted = [one.key for one in self._findings]

    def beside(self, results: Iterable[Result], reach: int = WINDOW) -> Remarks:
        """For these results. ``reach`` is how many runs back their past is followed."""
        store, run = self._store, self._run
        findings = defaultdict(list)
        for finding in self._findings:
            findings[finding.key].append(finding)
        failing = [result for result in results if result.fails_run][:_MOST_STREAKS]
        owners = owner_queries.owners(store, run.id) if failing else Owners()
        past, found = streaks(store, run, failing, reach), searches.of_failures(store, run, failing)
        return Remarks(self.keys, past, owners, dict(findings), found)

    def values(self, summary: Summary, rows: Sequence[Row]) -> dict[str, Any]:
        """For a page that shows a run's summary and some of its tests."""
        store, run = self._store, self._run
        groups = _alike(self._turns)
        examples = [group[0].key for group in groups[:_MOST_GROUPS]]
        shown = [one for one in summary.sections if one.kind is SectionKind.FAILURES]
        results = gate_queries.results_for(store, run.id, examples) if examples else []
        results += [e.example for one in shown for e in one.entries if e.example]
        results += results_in(rows)
        return {
            "new_groups": [NewGroup.of(group) for group in groups[:_MOST_GROUPS]],
            "new_groups_left_out": len(groups[_MOST_GROUPS:]),
            "past_is_pruned": not groups and _past_is_pruned(store, run),
            "remarks": self.beside(results),
            "slowdowns": searches.of_changes(store, Track.of(run), self._regressions),
            "cells": cells.cells_of(store, run, self._findings),
        }


@dataclass(frozen=True)
class Remarks:
    new: set[ResultKey]
    streaks: Mapping[ResultKey, Streak]
    owners: Owners
    findings: Mapping[ResultKey, Sequence[Finding]]
    bisections: Mapping[ResultKey, CommitSearch]

    def told_of(self, row: Row, hardware: str) -> Result | None:
        """The result whose message stands under a test: that on ``hardware``, or else the worst."""
        among = [row.results[hardware]] if hardware in row.results else row.results.values()
        telling = (one for one in among if one.fails_run or one.message)
        return max(telling, key=lambda one: (one.fails_run, one.key in self.new), default=None)


@dataclass(frozen=True)
class NewGroup:
    """New failures with one message."""

    named: Sequence[Turn]  # the first is the example
    more: int

    @classmethod
    def of(cls, turns: Sequence[Turn]) -> NewGroup:
        return cls(turns[:_NAMED], len(turns[_NAMED:]))


def results_in(rows: Iterable[Row]) -> list[Result]:
    return [result for row in rows for result in row.results.values()]


def _past_is_pruned(store: Store, run: Run) -> bool:
    """Whether no failure can be called new, since all that it might be compared with is gone."""
    if not run.counts_as_history:
        return False
    with store.reading() as connection:
        earlier = runs_before(connection, run, WINDOW)
    return bool(earlier) and all(one.pruned for one in earlier)


def _alike(turns: Iterable[Turn]) -> list[list[Turn]]:
    """The largest group first. So a flood with one cause cannot hide a failure with another."""
    groups: dict[object, list[Turn]] = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: (turn.suite, by_number(turn.test))):
        groups[turn.outcome, mask(turn.message).text].append(turn)
    return sorted(groups.values(), key=len, reverse=True)
