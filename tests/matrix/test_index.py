"""Looking patterns and rules up gives what trying each of them gives."""

import itertools
import random
from dataclasses import replace
from datetime import date
from pathlib import Path

from gpumatrix.analysis.rules import Judge
from gpumatrix.matrix import lint, patterns
from gpumatrix.matrix.load import parse_matrix
from gpumatrix.matrix.patterns import PatternIndex, Patterns, matches
from gpumatrix.matrix.rule import Expect, Rule
from gpumatrix.model import Facts

TODAY, FACTS = date(2026, 1, 1), Facts("H100")


def word(randomness, letters, longest):
    return "".join(randomness.choices(letters, k=randomness.randint(0, longest)))


def test_the_index_finds_what_the_plain_matcher_does():
    randomness = random.Random(1)
    for _ in range(150):
        many = [word(randomness, "ab:[*", 7) for _ in range(randomness.randint(0, 40))]
        index, together = PatternIndex(many), Patterns(many)
        for text in (word(randomness, "aabb:[*", 9) for _ in range(30)):
            expected = sorted({pattern for pattern in many if matches(pattern, text)})
            assert sorted(index.matching(text)) == expected, (many, text)
            assert (text in together) == bool(expected)


def test_rules_and_lint_find_what_trying_every_rule_does(monkeypatch):
    randomness = random.Random(2)
    empty = parse_matrix("version: 1")

    def name(star):
        file, function, value = (randomness.choice(["a", "b", "ab", *star]) for _ in range(3))
        return f"{file}.py::{function}[{value}]"

    def every_pair(rules, _):
        return itertools.combinations(rules, 2)

    contradictions = 0
    for _ in range(40):
        tests = sorted({name([]) for _ in range(12)})
        rules = [
            Rule(str(n), (name(["*", "a*"]), name(["*"])), expect, "", (name(["*"]),), line=n)
            for n, expect in enumerate(randomness.choices(list(Expect), k=8))
        ]
        judge = Judge(rules, TODAY)
        for test in tests:
            assert judge.rules_for(test, {}, FACTS) == [r for r in rules if r.selects(test, {})]
        collected = randomness.choice([None, lint.Collected([FACTS], [(t, {}) for t in tests])])
        arguments = (replace(empty, rules=tuple(rules)), Path(), TODAY, collected)
        found = lint.lint(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(lint, "_neighbours", every_pair)
            assert found == lint.lint(*arguments)
        contradictions += sum("but rule" in one.message for one in found)
    assert contradictions > 40


def test_a_test_is_tried_against_few_of_many_patterns(monkeypatch):
    tried, fits = [], patterns._fits
    monkeypatch.setattr(patterns, "_fits", lambda *both: tried.append(both) or fits(*both))
    rules = [Rule(str(n), (f"tests/*::test_{n}[*]",), Expect.FAIL, "") for n in range(500)]
    assert Judge(rules, TODAY).rules_for("tests/a.py::test_7[1]", {}, FACTS) == [rules[7]]
    assert len(tried) <= 2
