"""Finds rules that load, but cannot mean what their author meant."""

from __future__ import annotations

import dataclasses
import difflib
import itertools
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from gpumatrix.defaults import ADOPTED_REASON
from gpumatrix.matrix import overlap
from gpumatrix.matrix.model import Matrix
from gpumatrix.matrix.patterns import PatternIndex
from gpumatrix.matrix.rule import Expect, Rule, When
from gpumatrix.matrix.rule_index import RuleIndex
from gpumatrix.matrix.slowdowns import KEY
from gpumatrix.model import Facts
from gpumatrix.text import count, file_of

Params = Mapping[str, str]

_ENDINGS = ("[*]", "::*", "/*")  # what people leave off a pattern


@dataclass(frozen=True, slots=True)
class Lint:
    line: int
    message: str
    hint: str
    certain: bool = True  # otherwise a note, which does not fail the check


@dataclass(frozen=True, slots=True)
class Collected:
    """What pytest found on the pool's hardware."""

    devices: Sequence[Facts]
    tests: Sequence[tuple[str, Params]]
    #: Files that failed to import or skipped themselves, so that their tests are unknown.
    unopened: Collection[str] = ()
    #: The paths of suites that were collected nowhere, such as those for absent hardware.
    unvisited: Collection[str] = ()
    simulated: Collection[str] = ()  # names of hardware
    #: By test, the suites that collect it, and its markers.
    suites: Mapping[str, Collection[str]] = dataclasses.field(default_factory=dict)
    markers: Mapping[str, frozenset[str]] = dataclasses.field(default_factory=dict)


def lint(matrix: Matrix, root: Path, today: date, collected: Collected | None = None) -> list[Lint]:
    """``root`` is the folder to which paths and node ids are relative."""
    devices = overlap.conceivable_devices(matrix)
    index = _Index(matrix, root, collected)
    found = list(missing_paths(matrix, root))
    live = []
    for rule in matrix.rules:
        if rule.expired(today):
            found.append(
                _about(rule, f"expired on {rule.expires}", "remove it, or set a later date")
            )
        elif overlap.witness([rule.when], devices) is None:
            found.append(_impossible(rule, devices))
        elif overlap.witness([rule.when], devices, [rule.unless]) is None:
            message = f"'unless' holds wherever 'when' does: {rule.unless}"
            found.append(_about(rule, message, "narrow 'unless', or remove the rule"))
        else:
            live.append(rule)
            found += index.unmatched(rule)
    found += index.unchecked()
    found += _contradictions(live, devices, index)
    found += _slowdowns(matrix, root, devices, collected)
    return sorted(found, key=lambda one: one.line)


class _SlowdownScope(Rule):
    """The tests and devices of an accepted slowdown, to be checked as a rule's are."""


def _slowdowns(
    matrix: Matrix, root: Path, devices: Sequence[Facts], collected: Collected | None
) -> Iterator[Lint]:
    scopes = tuple(
        _SlowdownScope(
            str(n), one.plain_patterns, Expect.SKIP, one.bound.reason, when=one.when, line=one.line
        )
        for n, one in enumerate(matrix.accepted_slowdowns)
    )
    index = _Index(dataclasses.replace(matrix, rules=scopes), root, collected)
    for scope in scopes:
        if scope.reason == ADOPTED_REASON:
            yield _about(scope, "it has no reason yet", "say why the slowdown is worth it")
        if overlap.witness([scope.when], devices) is None:
            yield _impossible(scope, devices)
        else:
            yield from index.unmatched(scope)


def _about(rule: Rule, message: str, hint: str, *, certain: bool = True) -> Lint:
    subject = KEY if isinstance(rule, _SlowdownScope) else f"rule {rule.id!r}"
    return Lint(rule.line, f"{subject}: {message}", hint, certain)


def _exists(matrix: Matrix, root: Path, path: str) -> bool:
    """A run looks beside the matrix too."""
    folders = (root, (root / matrix.path).parent) if matrix.path else (root,)
    return any(os.path.exists(folder / path) for folder in folders)


def missing_paths(matrix: Matrix, root: Path) -> Iterator[Lint]:
    for suite in matrix.suites.values():
        if suite.setup or "--pyargs" in suite.args:  # made later, or not a path at all
            continue
        for path in suite.paths:
            if not _exists(matrix, root, file_of(path)):
                hint = "paths are relative to the matrix's folder, or to the current one"
                yield Lint(suite.line, f"suite {suite.name!r}: no such path {path!r}", hint)


def _impossible(rule: Rule, devices: Sequence[Facts]) -> Lint:
    """Names the fewest conditions that are at odds."""
    odd = dict(rule.when.conditions)
    for key in list(odd):
        rest = {other: values for other, values in odd.items() if other != key}
        if overlap.witness([When(rest)], devices) is None:
            odd = rest
    text = " together with ".join(f"{key} {' or '.join(values)}" for key, values in odd.items())
    hint = "all keys of 'when' must hold at once; write two rules to say 'or'"
    if len(odd) == 1:
        hint = "a comma joins bounds that must all hold; a list of ranges says 'or'"
    return _about(rule, f"no device can have {text}", hint)


def _contradictions(
    rules: Sequence[Rule], devices: Sequence[Facts], index: _Index
) -> Iterator[Lint]:
    for first, second in _neighbours(rules, index):
        if not _at_odds(first, second) or not (test := index.shared(first, second)):
            continue
        unlesses = [first.unless, second.unless]
        if device := overlap.witness([first.when, second.when], devices, unlesses):
            yield _about(
                second,
                f"expects '{second.expect}', but rule {first.id!r} (line {first.line}) expects "
                f"'{first.expect}', for {test} on {_describe(device, (first, second))}",
                "narrow one of them with 'except', 'params', 'when' or 'unless'",
            )


def _neighbours(rules: Sequence[Rule], index: _Index) -> Iterator[tuple[Rule, Rule]]:
    """The pairs that share a collected test, or where one rule names a pattern of the other."""
    by_test: dict[str, list[int]] = defaultdict(list)
    by_pattern = RuleIndex(rules)
    pairs: set[tuple[int, int]] = set()
    for number, rule in enumerate(rules):
        for test in index.selection(rule):
            by_test[test].append(number)
        wider = {other for pattern in rule.tests for other in by_pattern.naming(pattern)}
        pairs.update((min(number, other), max(number, other)) for other in wider - {number})
    for sharing in set(map(tuple, by_test.values())):
        pairs.update(itertools.combinations(sharing, 2))
    return ((rules[first], rules[second]) for first, second in sorted(pairs))


def _at_odds(first: Rule, second: Rule) -> bool:
    """Two rules that insist on nothing can say together that a test fails or crashes."""
    both = (first, second)
    lenient = all(
        r.expect is Expect.FLAKY or not (r.strict or r.expect is Expect.SKIP) for r in both
    )
    return first.expect is not second.expect and not lenient


def _describe(device: Facts, rules: Sequence[Rule]) -> str:
    name = f"any {device.arch} card" if device.hardware == overlap.OTHER else device.hardware
    versions = dict.fromkeys(
        f"{key} {' or '.join(ranges)}"
        for rule in rules
        for key, ranges in rule.when.conditions.items()
        if key not in overlap.DEVICE_KEYS
    )
    return f"{name} with {' and '.join(versions)}" if versions else name


def _unseen(rule: Rule, collected: Collected) -> str | None:
    """A place that was not looked into, and that may hold tests of the rule."""
    places = (*collected.unopened, *collected.unvisited)
    return next((path for path in places if path == "." or rule.may_select_under(path)), None)


def _wider(pattern: str) -> list[str]:
    return [pattern.rstrip("/") + ending for ending in _ENDINGS]


def _any_parameters(pattern: str) -> str:
    return pattern.partition("[")[0] + "[*"


class _Index:
    """The collected tests, as rules see them."""

    def __init__(self, matrix: Matrix, root: Path, collected: Collected | None) -> None:
        self._matrix, self._root, self._collected = matrix, root, collected
        self._by_file: dict[str, list[tuple[str, Params]]] = defaultdict(list)
        for test in collected.tests if collected else ():
            self._by_file[file_of(test[0])].append(test)
        self._suites = set[str]().union(*collected.suites.values()) if collected else set()
        self._selected: dict[str, set[str]] = {}
        self._unchecked: dict[str, dict[str, Rule]] = defaultdict(dict)
        self._close_files: dict[str, list[str]] = {}
        self._by_pattern: dict[str, list[tuple[str, Params]]] = {}
        self._look_up(one for rule in matrix.rules for one in (*rule.tests, *rule.excepted))
        empty = [pattern for pattern, tests in self._by_pattern.items() if not tests]
        self._look_up(hint for one in empty for hint in (*_wider(one), _any_parameters(one)))

    def _look_up(self, patterns: Iterable[str]) -> None:
        """Find the tests of all these patterns in one pass over the tests."""
        found: dict[str, list[tuple[str, Params]]] = {pattern: [] for pattern in patterns}
        index = PatternIndex(found)
        for test in itertools.chain(*self._by_file.values()) if found else ():
            for pattern in index.matching(test[0]):
                found[pattern].append(test)
        self._by_pattern |= found

    def unchecked(self) -> Iterator[Lint]:
        """One note for each place whose tests ``unmatched`` could not see."""
        for place, rules in self._unchecked.items():
            message = f"{place} could not be collected here: {count(len(rules), 'rule')} unchecked"
            hint = "--simulate or --address collects on other hardware"
            yield Lint(min(rule.line for rule in rules.values()), message, hint, certain=False)

    def shared(self, first: Rule, second: Rule) -> str | None:
        ones, twos = self.selection(first), self.selection(second)
        if ones and twos:
            return min(ones & twos, default=None)
        return overlap.shared_pattern(first, second)

    def selection(self, rule: Rule) -> set[str]:
        if rule.id not in self._selected:
            self._selected[rule.id] = {
                test
                for pattern in rule.tests
                for test, params in self._named(pattern)
                if rule.selects(test, params) and self._fits(rule, test)
            }
        return self._selected[rule.id]

    def _fits(self, rule: Rule, test: str) -> bool:
        """By its suites and markers, where those are known."""
        found = self._collected
        if found is None or test not in found.suites:
            return True
        return overlap.fits_test(rule, found.suites[test], found.markers.get(test, frozenset()))

    def _named(self, pattern: str) -> list[tuple[str, Params]]:
        return self._by_pattern[pattern]

    def unmatched(self, rule: Rule) -> Iterator[Lint]:
        if self._collected is None:
            return
        empty = [pattern for pattern in rule.tests if not self._named(pattern)]
        for pattern in empty:
            yield from self._empty_pattern(rule, pattern, self._collected)
        if not empty and not self.selection(rule) and self._saw_its_suite(rule):
            yield self._narrowed_to_nothing(rule, self._collected)
        for pattern in rule.excepted:
            if not empty and not self._named(pattern):
                message = f"the exception {pattern!r} matches no collected test"
                yield _about(rule, message, self._closest(pattern), certain=False)

    def _saw_its_suite(self, rule: Rule) -> bool:
        return self._suites.issuperset(rule.when.conditions.get("suite", ()))

    def _empty_pattern(self, rule: Rule, pattern: str, collected: Collected) -> Iterator[Lint]:
        message = f"{pattern!r} matches no collected test"
        alone = dataclasses.replace(rule, tests=(pattern,), params={}, excepted=())
        if any(alone.selects_whole(file) for file in collected.unopened):
            return  # it covers the file's error
        for wider in _wider(pattern):
            if self._named(wider):
                yield _about(rule, message, f"a pattern must match the whole id: write {wider!r}")
                return
        folder = file_of(pattern).partition("*")[0].rpartition("/")[0]
        path = folder if "*" in file_of(pattern) else file_of(pattern)
        if path not in self._by_file and not _exists(self._matrix, self._root, path):
            yield _about(rule, f"{message}: there is no {path}", self._closest(pattern))
        elif file := _unseen(alone, collected):
            self._unchecked[file][rule.id] = rule
        else:
            exists = "[" in pattern and bool(self._named(_any_parameters(pattern)))
            yield self._doubted(rule, message, self._closest(pattern), collected, exists)

    def _narrowed_to_nothing(self, rule: Rule, collected: Collected) -> Lint:
        named = [test for pattern in rule.tests for test in self._named(pattern)]
        left = [params for test, params in named if not rule.excepts(test)]
        if not left:
            return _about(rule, "'except' leaves no collected test", "remove the rule")
        if chosen := [test for test, params in named if rule.selects(test, params)]:
            markers = {name for test in chosen for name in collected.markers.get(test, ())}
            suites = {name for test in chosen for name in collected.suites[test]}
            hint = f"its tests are in {', '.join(sorted(suites))}, and are marked "
            hint += ", ".join(sorted(markers)) or "with nothing"
            message = "'marker' or 'suite' leaves no collected test"
            return self._doubted(rule, message, hint, collected, True)
        known = sorted({name for params in left for name in params})
        if unknown := next((name for name in rule.params if name not in known), None):
            hint = f"use one of {', '.join(known)}" if known else "they have no parameters"
            return _about(rule, f"none of its tests has the parameter {unknown!r}", hint)
        values = {name: dict.fromkeys(p[name] for p in left if name in p) for name in rule.params}
        hint = "; ".join(f"{name} is {', '.join(list(seen)[:12])}" for name, seen in values.items())
        return self._doubted(rule, "'params' matches no collected test", hint, collected, True)

    def _doubted(
        self, rule: Rule, message: str, hint: str, collected: Collected, function_exists: bool
    ) -> Lint:
        """Other hardware may collect other tests, and above all other parameters."""
        present = {device.hardware for device in collected.devices}
        planned = {name for one in self._matrix.profiles.values() for name in one.hardware}
        planned |= {name for one in self._matrix.suites.values() for name in one.hardware}
        absent = any(
            overlap.fits_device(rule.when, self._matrix.hardware[name].facts())
            for name in planned - present
        )
        here = any(overlap.fits_device(rule.when, device) for device in collected.devices)
        if here and not (absent and function_exists):
            return _about(rule, message, hint)
        message += f" on {', '.join(sorted(present))}; the pool lacks hardware that it is for"
        return _about(rule, message, hint, certain=False)

    def _closest(self, pattern: str) -> str:
        file, separator, rest = pattern.partition("::")
        if file in self._by_file:
            ids = [test for test, _ in self._by_file[file]]
            choices = {*ids[:500], *(t.partition("[")[0] + "[*]" for t in ids if t.endswith("]"))}
            close = difflib.get_close_matches(pattern, choices, n=1)
        else:
            if file not in self._close_files:
                self._close_files[file] = difflib.get_close_matches(file, self._by_file, n=1)
            close = [one + separator + rest for one in self._close_files[file]]
        return (
            f"did you mean {close[0]!r}?" if close else "`pytest --collect-only -q` lists the ids"
        )
