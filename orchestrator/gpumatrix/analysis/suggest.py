"""Describes a set of tests in the terms of rules, and writes the rules for a group of failures."""

from __future__ import annotations

import functools
import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from gpumatrix import defaults
from gpumatrix.errors import UsageError
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.matrix.rule import Expect, Rule, When
from gpumatrix.matrix.writing import rules_as_yaml
from gpumatrix.model import DEFAULT_VARIANT, Outcome, Result, Target
from gpumatrix.model.keys import COMMAND
from gpumatrix.text import file_of, first_line

Tests = Mapping[str, Mapping[str, str]]  # each test's parameters, by its id

EXPECTATION = {
    Outcome.FAILED: Expect.FAIL,
    Outcome.ERROR: Expect.FAIL,
    Outcome.CRASHED: Expect.CRASH,
    Outcome.TIMEOUT: Expect.TIMEOUT,
    Outcome.FAULTED: Expect.FAULT,
}
_FEW = 3  # so many ids are clearer, and narrower, than a wildcard
_MOST_SELECTIONS = 6
_ERROR_WORDS = 12


@dataclass(frozen=True, slots=True)
class Selection:
    tests: tuple[str, ...]
    params: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    excepted: tuple[str, ...] = ()

    def as_rule(self) -> Rule:
        return Rule("", self.tests, Expect.FAIL, "", self.excepted, self.params)

    def __str__(self) -> str:
        params = ", ".join(f"{name}={'|'.join(values)}" for name, values in self.params.items())
        words = [", ".join(self.tests), f"with {params}" if params else ""]
        words.append(f"except {', '.join(self.excepted)}" if self.excepted else "")
        return " ".join(filter(None, words))


@dataclass(frozen=True, slots=True)
class Place:
    """Where a selection holds. Without variants or suites, it makes no difference which."""

    hardware: tuple[str, ...]
    variants: tuple[str, ...] = ()
    suites: tuple[str, ...] = ()

    @property
    def when(self) -> When:
        named = {"hardware": self.hardware, "variant": self.variants, "suite": self.suites}
        return When({key: names for key, names in named.items() if names})

    def __str__(self) -> str:
        variants = f" ({', '.join(self.variants)})" if self.variants else ""
        suites = f" in suite {', '.join(self.suites)}" if self.suites else ""
        return ", ".join(self.hardware) + variants + suites


def describe(inside: Tests, outside: Tests) -> list[Selection]:
    """Few selections that together hold the tests ``inside`` and none of those ``outside``."""
    others = _by_function(outside)
    merged: dict[str, list[Selection]] = defaultdict(list)
    for function, members in sorted(_by_function(inside).items()):
        one = _describe_function(function, members, others.get(function, {}))
        merged[json.dumps(one.params)].append(one)
    if len(merged) > _MOST_SELECTIONS:  # no pattern to it: a list is easier to read, and to match
        plain = merged.get("{}", [])
        told = {test.partition("[")[0] for one in plain for test in one.tests}
        rest = (test for test in inside if test.partition("[")[0] not in told)
        merged = {"{}": [*plain, Selection(tuple(sorted(rest)))]}
    open_files = {file_of(test) for test in outside}
    return [
        Selection(
            _whole_files([test for one in alike for test in one.tests], open_files),
            alike[0].params,
            tuple(test for one in alike for test in one.excepted),
        )
        for alike in merged.values()
    ]


def describe_by_hardware(
    inside: Iterable[Result], outside: Iterable[Result]
) -> list[tuple[tuple[str, ...], Selection]]:
    """Selections with the hardware on which each holds. A test on both sides is inside."""
    members, others = _by_hardware(inside), _by_hardware(outside)
    found: dict[str, tuple[tuple[str, ...], Selection]] = {}
    for hardware, tests in sorted(members.items()):
        rest = {test: params for test, params in others[hardware].items() if test not in tests}
        for selection in describe(tests, rest):
            earlier, _ = found.get(repr(selection), ((), selection))
            found[repr(selection)] = ((*earlier, hardware), selection)
    return list(found.values())


def describe_by_place(
    inside: Iterable[Result], outside: Iterable[Result]
) -> list[tuple[Place, Selection]]:
    """Variants are named if there are any, and suites if a test is inside in only some.

    The failure of a whole command has the same name in every suite, so its suite is always named.
    """
    members, others = list(inside), list(outside)
    by_variant = any(result.variant != DEFAULT_VARIANT for result in (*members, *others))
    everywhere = {(r.test, r.variant, r.hardware) for r in members}
    by_suite = any((r.test, r.variant, r.hardware) in everywhere for r in others)
    by_suite |= any(result.test == COMMAND for result in members)
    parts: dict[tuple[str, str], tuple[list[Result], list[Result]]] = defaultdict(lambda: ([], []))
    for side, results in enumerate((members, others)):
        for result in results:
            parts[result.variant, result.suite if by_suite else ""][side].append(result)
    found: dict[str, tuple[Place, Selection]] = {}
    for (variant, suite), sides in sorted(parts.items(), key=lambda part: part[0]):
        for hardware, selection in describe_by_hardware(*sides):
            place = Place(hardware, suites=(suite,) * by_suite)
            earlier, _ = found.get(key := repr((place, selection)), (place, selection))
            variants = (*earlier.variants, variant) * by_variant
            found[key] = (replace(place, variants=variants), selection)
    return list(found.values())


def suggest(failures: Sequence[Result], others: Iterable[Result], taken: Collection[str]) -> str:
    """The ``covering_rules`` as YAML, to paste under ``rules:``."""
    return rules_as_yaml(covering_rules(failures, others, taken))


def covering_rules(
    failures: Sequence[Result], others: Iterable[Result], taken: Collection[str]
) -> list[Rule]:
    """Strict rules that cover failures of one kind and none of ``others``.

    ``taken`` are the ids in use. There are no rules if none can tell the two apart, which takes
    test ids that hold a ``*`` themselves.
    """
    files = {file_of(result.test) for result in failures}
    # A rule means nothing for a test that skips itself, so sparing it would only add clutter.
    near = [r for r in others if file_of(r.test) in files and r.outcome is not Outcome.SKIPPED]
    if not failures:
        return []
    expect = EXPECTATION[failures[0].outcome]
    error = (
        None if expect is Expect.TIMEOUT else error_pattern([result.message for result in failures])
    )
    rules, ids = [], set(taken)
    for place, selection in describe_by_place(failures, near):
        ids.add(rule_id := fresh_id((*place.hardware, *place.variants), selection, expect, ids))
        when = place.when
        rule = replace(selection.as_rule(), id=rule_id, when=when, expect=expect, error=error)
        rules.append(replace(rule, reason=defaults.ADOPTED_REASON))
    failing = {result.key for result in failures}
    rest = [result for result in near if result.key not in failing]
    return rules if _is_exact(rules_as_yaml(rules), failures, rest) else []


def _by_hardware(results: Iterable[Result]) -> defaultdict[str, dict[str, Mapping[str, str]]]:
    grouped: defaultdict[str, dict[str, Mapping[str, str]]] = defaultdict(dict)
    for result in results:
        grouped[result.hardware][result.test] = result.params
    return grouped


def _by_function(tests: Tests) -> dict[str, dict[str, Mapping[str, str]]]:
    """By the id up to and with its opening bracket."""
    grouped: dict[str, dict[str, Mapping[str, str]]] = defaultdict(dict)
    for test, params in tests.items():
        file, separator, rest = test.partition("::")
        grouped[file + separator + "".join(rest.partition("[")[:2])][test] = params
    return grouped


def _describe_function(function: str, inside: Tests, outside: Tests) -> Selection:
    one_by_one, every = Selection(tuple(sorted(inside))), (f"{function}*]",)
    if not function.endswith("["):
        return one_by_one
    choices = [Selection(every, _telling_params(inside, outside))]
    if len(inside) > max(_FEW, 2 * len(outside)):
        choices.append(Selection(every, excepted=tuple(sorted(outside))))
    choices.insert(0 if len(inside) == 1 else len(choices), one_by_one)
    return next((one for one in choices if _separates(one, inside, outside)), one_by_one)


def _telling_params(inside: Tests, outside: Tests) -> dict[str, tuple[str, ...]]:
    """The values found inside, of as few parameters as it takes to leave out the rest."""
    names = set.intersection(*(set(params) for params in inside.values()))
    values = {name: {params[name] for params in inside.values()} for name in sorted(names)}
    chosen: dict[str, tuple[str, ...]] = {}
    left = list(outside.values())
    while left and values:
        kept = {name: [p for p in left if p.get(name) in values[name]] for name in values}
        name = min(kept, key=lambda name: (len(kept[name]), len(values[name])))
        chosen[name] = tuple(sorted(values.pop(name), key=lambda value: (len(value), value)))
        left = kept[name]
    return dict(sorted(chosen.items()))


def _separates(selection: Selection, inside: Tests, outside: Tests) -> bool:
    rule = selection.as_rule()
    return all(rule.selects(*test) for test in inside.items()) and not any(
        rule.selects(*test) for test in outside.items()
    )


def _whole_files(patterns: Sequence[str], open_files: Collection[str]) -> tuple[str, ...]:
    by_file: dict[str, list[str]] = defaultdict(list)
    for pattern in patterns:
        by_file[file_of(pattern)].append(pattern)
    return tuple(
        pattern
        for file, own in by_file.items()
        for pattern in ([f"{file}::*"] if len(own) > _FEW and file not in open_files else own)
    )


def error_pattern(messages: Sequence[str]) -> str | None:
    """The words with which all messages start; numbers and paths change from run to run."""
    templates = [
        [r"\S+" if re.search(r"[\d/]", word) else re.escape(word) for word in line.split()]
        for line in {first_line(message)[:400] for message in messages}
    ]
    columns = zip(*templates, strict=False)
    words = [same[0] for same in takewhile(lambda c: len(set(c)) == 1, columns)][:_ERROR_WORDS]
    while words:
        # NumPy starts its words on the line after the exception's name.
        for pattern in (" ".join(words), " ".join(words).replace(" ", r"\s+", 1)):
            if words[-1] != r"\S+" and all(re.search(pattern, text) for text in messages):
                return pattern
        words.pop()
    return None


def fresh_id(
    hardware: Sequence[str], selection: Selection, expect: Expect, taken: Collection[str]
) -> str:
    """A name for a rule, from where it holds and what it is about, that is not ``taken``."""
    subject = selection.tests[0].partition("[")[0].removesuffix("::*").removesuffix(".py")
    subject = re.split("::|/", subject)[-1].removeprefix("test_")
    stem = "-".join(
        re.findall("[a-z0-9]+", f"{' '.join(hardware)} {subject[:60]} {expect}".lower())
    )
    numbered = (f"{stem}-{number}" for number in range(2, len(taken) + 3))
    return stem if stem not in taken else next(one for one in numbered if one not in taken)


def _is_exact(text: str, failures: Sequence[Result], others: Sequence[Result]) -> bool:
    """Read the text back as a user's file would be read."""
    head = "version: 1\n"
    columns = zip(*{result.target for result in failures}, strict=True)
    for section, names in zip(("suites", "variants", "hardware"), columns, strict=True):
        head += f"{section}: {json.dumps(dict.fromkeys(names))}\n"
    try:
        content = f"{head}rules:\n{text}".encode()
        rules = parse_matrix(content).rules
    except (UsageError, UnicodeError):
        return False

    @functools.cache
    def holding_on(target: Target) -> list[Rule]:
        axes = target._asdict().items()
        return [rule for rule in rules if all(rule.when.admits(key, name) for key, name in axes)]

    def covered(result: Result) -> bool:
        return any(rule.selects(result.test, result.params) for rule in holding_on(result.target))

    return all(map(covered, failures)) and not any(map(covered, others))
