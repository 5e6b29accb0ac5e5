"""The rules that make a run's matrix say exactly what the run has found."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gpumatrix.analysis.suggest import (
    EXPECTATION,
    Selection,
    describe_by_place,
    error_pattern,
    fresh_id,
)
from gpumatrix.matrix import Matrix
from gpumatrix.matrix.rule import NAME_KEYS, Expect, Rule, When, fact_of
from gpumatrix.model import Outcome, Result, Target
from gpumatrix.model.keys import COMMAND
from gpumatrix.text import file_of

# For one type of exception, so many messages get rules of their own. The others share one.
_MOST_ERRORS = 5
Axes = Mapping[str, Collection[str]]  # by a field of Target: the names along that axis


class Observed(NamedTuple):
    """What rules are made from."""

    results: Sequence[Result]  # of one run
    has_whole_files: bool  # else a wildcard might cover tests that the run has not seen


def new_rules(observed: Observed, template: Rule, taken: Collection[str]) -> list[Rule]:
    """Strict rules for the failures that no rule expects, each with the error that it has seen.

    None covers a test that did not fail in that way. ``taken`` are the ids in use.
    """
    failures = [r for r in observed.results if r.fails_run and r.outcome in EXPECTATION]
    rules, ids, by_file = [], set(taken), _by(observed.results, lambda r: file_of(r.test))
    for expect, error, group in _by_error(failures):
        kind = replace(template, expect=expect, error=error)
        for rule in _covering(kind, group, by_file, observed.has_whole_files, {}):
            place = [name for names in rule.when.conditions.values() for name in names]
            ids.add(name := fresh_id(place, Selection(rule.tests), expect, ids))
            rules.append(replace(rule, id=name))
    return rules


def narrowed_rules(
    observed: Observed, matrix: Matrix, stale: Iterable[Rule], hardware: Collection[str]
) -> dict[str, list[Rule]]:
    """For each stale rule, those that take its place: none if it is no longer needed.

    They cover what still fails, and all that the rule covered where this run has not been.
    ``hardware`` is what the project is known to run on.
    """
    by_file = _by(observed.results, lambda result: file_of(result.test))
    expected = _by((r for r in observed.results if r.outcome is Outcome.XFAILED), lambda r: r.rule)
    targets = {result.target for result in observed.results}
    seen = {axis: {getattr(target, axis) for target in targets} for axis in Target._fields}
    ids, replacements = {rule.id for rule in matrix.rules}, {}
    for rule in stale:
        reach = _reach(rule, matrix, hardware, seen)
        unseen = {axis: [n for n in names if n not in seen[axis]] for axis, names in reach.items()}
        whole = {axis: names for axis, names in reach.items() if not unseen[axis]}
        rules = _covering(rule, expected.get(rule.id, []), by_file, True, whole)
        rules += [_where(rule, {axis: names}) for axis, names in unseen.items() if names]
        numbered = (f"{rule.id}-{number}" for number in itertools.count(2))
        names = itertools.chain([rule.id], (name for name in numbered if name not in ids))
        replacements[rule.id] = [replace(one, id=next(names)) for one in rules]
        ids.update(one.id for one in replacements[rule.id])
    return replacements


def is_stale_by(rule: Rule, result: Result) -> bool:
    """Whether the result is a pass where the rule expects none. A result names only one rule."""
    if result.outcome is not Outcome.XPASSED or rule.expect in (Expect.FLAKY, Expect.SKIP):
        return False
    return result.rule == rule.id or bool(
        result.rule
        and rule.selects(result.test, result.params)
        and rule.holds(result.facts.on(result.target))
    )


def covers(rule: Rule, result: Result) -> bool:
    """Whether the rule is about this test on this target, whatever the versions."""
    if "::" not in result.test:
        return reaches(rule, result.target) and rule.selects_whole(result.test)
    return reaches(rule, result.target) and rule.selects(result.test, result.params)


def reaches(rule: Rule, target: Target) -> bool:
    """Whether the rule's ``when`` admits the target's suite, variant and hardware."""
    return all(rule.when.admits(axis, name) for axis, name in target._asdict().items())


def _by(results: Iterable[Result], key: Callable[[Result], object]) -> dict[object, list[Result]]:
    grouped: dict[object, list[Result]] = defaultdict(list)
    for result in results:
        grouped[key(result)].append(result)
    return grouped


def _by_error(failures: Iterable[Result]) -> Iterator[tuple[Expect, str | None, list[Result]]]:
    def kind(result: Result) -> object:
        return EXPECTATION[result.outcome], re.split(r"\s", result.message, maxsplit=1)[0]

    for alike in _by(failures, kind).values():
        expect = EXPECTATION[alike[0].outcome]
        if expect is Expect.TIMEOUT:
            yield expect, None, alike
            continue
        groups = _by(alike, lambda result: error_pattern([result.message])).values()
        largest = sorted(groups, key=len, reverse=True)
        if len(largest) > _MOST_ERRORS:
            own = [group for group in largest[:_MOST_ERRORS] if len(group) > 2]
            largest = [*own, [result for group in largest[len(own) :] for result in group]]
        yield from ((expect, error_pattern([r.message for r in g]), g) for g in largest)


def _reach(rule: Rule, matrix: Matrix, hardware: Collection[str], seen: Axes) -> Axes:
    """The targets on which the rule may be in force."""

    def admits(name: str) -> bool:
        facts = matrix.hardware[name].facts()
        return all(rule.when.admits(key, fact_of(facts, key)) for key in NAME_KEYS)

    def may_hold_its_tests(name: str) -> bool:
        paths = [file_of(path).removeprefix("./") for path in matrix.suites[name].paths]
        return any(rule.may_select_under("" if path == "." else path) for path in paths or [""])

    def may_hold(axis: str, name: str) -> bool:
        is_lifted = rule.unless.conditions.keys() == {axis} and rule.unless.admits(axis, name)
        return rule.when.admits(axis, name) and not is_lifted

    named = [name for profile in matrix.profiles.values() for name in profile.hardware]
    named += [name for suite in matrix.suites.values() for name in suite.hardware]
    cards = {*hardware, *seen["hardware"], *named, *rule.when.conditions.get("hardware", ())}
    names = {
        "hardware": filter(admits, cards & matrix.hardware.keys()),
        "variant": {*matrix.variants, *seen["variant"]},
        "suite": {*filter(may_hold_its_tests, matrix.suites), *seen["suite"]},
    }
    return {axis: sorted(n for n in names[axis] if may_hold(axis, n)) for axis in names}


def _where(rule: Rule, axes: Axes) -> Rule:
    named = {axis: tuple(sorted(names)) for axis, names in axes.items()}
    return replace(rule, when=When({**rule.when.conditions, **named}))


def _covering(
    template: Rule,
    inside: Sequence[Result],
    by_file: Mapping[object, Sequence[Result]],
    wildcards: bool,
    unsaid: Axes,
) -> list[Rule]:
    """A rule names no axis along which it holds for all that is ``unsaid``."""
    keys = {result.key for result in inside}
    near = [r for file in {file_of(result.test) for result in inside} for r in by_file[file]]
    if suites := {result.suite for result in inside if result.test == COMMAND}:
        near += [r for results in by_file.values() for r in results if r.suite in suites]
    # A rule means nothing for a test that skips itself, so sparing it would only add clutter.
    outside = [r for r in near if r.key not in keys and r.outcome is not Outcome.SKIPPED]
    rules = []
    for place, selection in describe_by_place(inside, outside):
        rule = _where(
            replace(
                template,
                tests=selection.tests,
                params=selection.params,
                excepted=selection.excepted,
            ),
            {
                axis: names
                for axis, names in place.when.conditions.items()
                if axis not in unsaid or not set(names).issuperset(unsaid[axis])
            },
        )
        if not wildcards:
            tests = tuple(sorted({result.test for result in inside if covers(rule, result)}))
            rule = replace(rule, tests=tests, params={}, excepted=())
        wider = replace(rule, tests=tuple(map(_with_its_tests, rule.tests))) if wildcards else rule
        # An id may hold a "*" itself.
        rules += [r for r in (wider, rule) if not any(covers(r, other) for other in outside)][:1]
    return rules


def _with_its_tests(pattern: str) -> str:
    """A file or a command that works again has no result. Only its tests can make a rule stale."""
    if pattern == COMMAND:
        return "*"
    is_file = "::" not in pattern and pattern.endswith(".py") and "conftest.py" not in pattern
    return f"{pattern}::*" if is_file else pattern
