"""What a run says about the matrix: which rules are stale, and which are missing."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection

from gpumatrix.analysis.suggest import (
    EXPECTATION,
    Place,
    Selection,
    covering_rules,
    describe_by_place,
)
from gpumatrix.matrix.writing import rules_as_yaml
from gpumatrix.model import BAD_OUTCOMES, Outcome, Result, Run
from gpumatrix.store import history_queries as queries
from gpumatrix.text import file_of, first_line


@dataclass(frozen=True, slots=True)
class NowPassing:
    hardware: tuple[str, ...]
    selection: Selection
    variants: tuple[str, ...] = ()  # none: the run has no named variant
    suites: tuple[str, ...] = ()  # none: it makes no difference

    @property
    def place(self) -> Place:
        return Place(self.hardware, self.variants, self.suites)


@dataclass(frozen=True, slots=True)
class StaleRule:
    rule: str
    passing: int
    still_failing: int  # 0: as far as this run's hardware goes, the rule can be removed
    where: tuple[NowPassing, ...]


@dataclass(frozen=True, slots=True)
class Suggestion:
    cause: str
    message: str
    failures: int
    yaml: str  # to paste under ``rules:``


def stale_rules(connection: Connection, run_id: int) -> list[StaleRule]:
    passing = _by_rule(queries.with_outcome(connection, run_id, [Outcome.XPASSED]).values())
    if not passing:
        return []
    failing = _by_rule(queries.with_outcome(connection, run_id, [Outcome.XFAILED]).values())
    return [
        StaleRule(
            rule,
            len(results),
            len(failing[rule]),
            tuple(
                NowPassing(place.hardware, selection, place.variants, place.suites)
                for place, selection in describe_by_place(results, failing[rule])
            ),
        )
        for rule, results in sorted(passing.items())
    ]


def _by_rule(results: Iterable[Result]) -> defaultdict[str, list[Result]]:
    grouped: defaultdict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.rule:
            grouped[result.rule].append(result)
    return grouped


def suggestions(connection: Connection, run: Run, limit: int | None) -> list[Suggestion]:
    """Rules for the groups of failures, the largest first."""
    if limit == 0:
        return []
    grouped: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in queries.with_outcome(connection, run.id, BAD_OUTCOMES).values():
        cause = result.cause or first_line(result.message)
        grouped[cause, EXPECTATION[result.outcome]].append(result)
    groups = sorted(grouped.items(), key=lambda entry: (-len(entry[1]), entry[0]))[:limit]
    near: dict[str, list[Result]] = {file: [] for _, group in groups for file in _files(group)}
    for result in queries.in_files(connection, run.id, near):
        near.setdefault(file_of(result.test), []).append(result)
    taken = {str(rule.get("id")) for rule in run.rules}
    found = []
    for (cause, _), group in groups:
        members = {one.key for one in group}
        around = (one for file in _files(group) for one in near[file])
        others = (
            one for one in around if one.outcome not in BAD_OUTCOMES or one.key not in members
        )
        if rules := covering_rules(group, others, taken):
            taken.update(rule.id for rule in rules)
            text = rules_as_yaml(rules)
            found.append(Suggestion(cause, first_line(group[0].message), len(group), text))
    return found


def _files(results: Iterable[Result]) -> set[str]:
    return {file_of(result.test) for result in results}
