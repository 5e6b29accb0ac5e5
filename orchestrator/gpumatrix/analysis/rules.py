"""Applies the matrix's rules to what happened. A run and the plain pytest plugin share it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import date
from typing import NamedTuple

from gpumatrix.matrix.rule import Expect, Rule
from gpumatrix.matrix.rule_index import RuleIndex
from gpumatrix.model import BAD_OUTCOMES, Facts, Outcome
from gpumatrix.model.failure import FailureKind, FailureSignature

_COVERS = {
    Expect.FAIL: {Outcome.FAILED, Outcome.ERROR},
    Expect.CRASH: {Outcome.CRASHED},
    Expect.TIMEOUT: {Outcome.TIMEOUT},
    Expect.FAULT: {Outcome.FAULTED},
    # A crash or a hang is another way of going wrong, and needs a rule of its own.
    Expect.FLAKY: {Outcome.FAILED, Outcome.ERROR},
    Expect.SKIP: set(),
}


class Judgement(NamedTuple):
    outcome: Outcome
    rule: str | None  # the id of the rule that decided the outcome
    fails_run: bool
    message: str


class Judge:
    """The order of rules never changes an outcome, only which of two equal rules is named."""

    def __init__(self, rules: Iterable[Rule], today: date) -> None:
        self._rules = {rule.id: rule for rule in rules}
        self._today = today
        self._skips = any(rule.expect is Expect.SKIP for rule in self._rules.values())
        self._index = RuleIndex(self._rules.values())
        self._holding: dict[tuple[str, Facts], bool] = {}
        whens = (when for rule in self._rules.values() for when in (rule.when, rule.unless))
        self._markers = frozenset(name for when in whens for name in when.markers)

    def marked(self, facts: Facts, markers: Iterable[str]) -> Facts:
        """The facts of a test that has these markers, as far as any rule cares."""
        if not self._markers:
            return facts
        return replace(facts, markers=self._markers.intersection(markers))

    def rules_for(self, test: str, params: Mapping[str, str], facts: Facts) -> list[Rule]:
        """The rules that are in force for a test."""
        candidates = self._candidates(test, facts)
        return [r for r in candidates if r.selects(test, params) and not r.expired(self._today)]

    def skip_rule(self, test: str, params: Mapping[str, str], facts: Facts) -> Rule | None:
        """The rule that keeps a test from running."""
        if not self._skips:
            return None
        rules = self.rules_for(test, params, facts)
        return next((rule for rule in rules if rule.expect is Expect.SKIP), None)

    def judge(
        self,
        test: str,
        params: Mapping[str, str],
        facts: Facts,
        outcome: Outcome,
        message: str,
        failure: FailureSignature | None = None,
    ) -> Judgement:
        """A rule's ``error`` is looked for in ``message``, which also stands in for ``failure``."""
        fitting = self._rules and self._fitting(test, params, facts, outcome)
        if not fitting:
            return Judgement(outcome, None, outcome in BAD_OUTCOMES, message)
        live = [rule for rule in fitting if not rule.expired(self._today)]
        skip = next((rule for rule in live if rule.expect is Expect.SKIP), None)
        if skip and (outcome in (Outcome.SKIPPED, Outcome.NOT_RUN) or _uncollected(test, outcome)):
            return Judgement(Outcome.SKIPPED, skip.id, False, skip.reason)
        if outcome in (Outcome.PASSED, Outcome.FLAKY):
            return _judge_pass(live, outcome, message)
        if outcome not in BAD_OUTCOMES:
            return Judgement(outcome, None, False, message)
        kind = (failure or FailureSignature.from_message(outcome, message)).kind
        expecting = [rule for rule in live if _expects(rule, test, outcome, message, kind)]
        if expecting:
            rule = min(expecting, key=lambda rule: rule.expect is Expect.FLAKY)
            return Judgement(Outcome.XFAILED, rule.id, False, message)
        notes = [self._why_not(rule, test, outcome) for rule in fitting]
        return Judgement(outcome, None, True, "\n".join([message, *notes]).lstrip("\n"))

    def wants_retry(
        self,
        test: str,
        params: Mapping[str, str],
        facts: Facts,
        outcome: Outcome,
        message: str,
        failure: FailureSignature | None = None,
    ) -> bool:
        """Whether another attempt could tell anything: not after a failure that is expected."""
        if outcome not in BAD_OUTCOMES:
            return False
        judged = self.judge(test, params, facts, outcome, message, failure)
        return judged.rule is None or self._rules[judged.rule].expect is Expect.FLAKY

    def _fitting(
        self, test: str, params: Mapping[str, str], facts: Facts, outcome: Outcome
    ) -> list[Rule]:
        if _uncollected(test, outcome):
            about = (r for r in self._rules.values() if r.may_select_under(test))
            return [r for r in about if r.selects_whole(test) and self._holds(r, facts)]
        return [rule for rule in self._candidates(test, facts) if rule.selects(test, params)]

    def _candidates(self, test: str, facts: Facts) -> list[Rule]:
        """The few rules that name this test and hold on this device."""
        if not self._rules:
            return []
        named = (self._index.rules[position] for position in self._index.naming(test))
        return [rule for rule in named if self._holds(rule, facts)]

    def _holds(self, rule: Rule, facts: Facts) -> bool:
        holds = self._holding.get((rule.id, facts))
        if holds is None:
            holds = self._holding[rule.id, facts] = rule.holds(facts)
        return holds

    def _why_not(self, rule: Rule, test: str, outcome: Outcome) -> str:
        if rule.expired(self._today):
            return f"rule '{rule.id}' expired on {rule.expires}"
        if rule.error and (outcome in _COVERS[rule.expect] or _uncollected(test, outcome)):
            return f"rule '{rule.id}' expects another error: {rule.error}"
        return f"rule '{rule.id}' expects '{rule.expect}'"


def _uncollected(test: str, outcome: Outcome) -> bool:
    return "::" not in test and outcome in BAD_OUTCOMES


def _expects(rule: Rule, test: str, outcome: Outcome, message: str, kind: FailureKind) -> bool:
    crashed_on_import = _uncollected(test, outcome) and kind is FailureKind.CRASH
    if outcome not in _COVERS[rule.expect] and not (
        crashed_on_import and rule.expect is Expect.CRASH
    ):
        return False
    if rule.error is None:
        # Such a test passed, against its own mark: only a rule that says so may excuse that.
        return kind is not FailureKind.STRICT_XPASS
    return re.search(rule.error, message) is not None


def _judge_pass(rules: list[Rule], outcome: Outcome, message: str) -> Judgement:
    unmet = [rule for rule in rules if rule.expect not in (Expect.FLAKY, Expect.SKIP)]
    if unmet:
        rule = max(unmet, key=lambda rule: rule.strict)
        note = f"passed, but rule '{rule.id}' expects '{rule.expect}': remove or narrow the rule"
        return Judgement(Outcome.XPASSED, rule.id, rule.strict, note)
    flaky = next((rule for rule in rules if rule.expect is Expect.FLAKY), None)
    named = flaky.id if flaky and outcome is Outcome.FLAKY else None
    return Judgement(outcome, named, False, message)
