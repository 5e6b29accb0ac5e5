"""A rule, and whether it fits a test on a device."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from typing import Any

from gpumatrix.compat import StrEnum
from gpumatrix.matrix.patterns import Patterns, matches
from gpumatrix.model import Facts

NAME_KEYS = ("hardware", "vendor", "family", "arch")
VERSION_KEYS = ("capability", "torch", "triton", "cuda", "rocm", "driver")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Expect(StrEnum):
    FAIL = "fail"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FAULT = "fault"
    FLAKY = "flaky"
    SKIP = "skip"


@dataclass(frozen=True, slots=True)
class When:
    """Conditions on facts: every key must hold, by any of its values."""

    conditions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def holds(self, facts: Facts) -> bool:
        return next(self.unmet(facts), None) is None

    def unmet(self, facts: Facts) -> Iterator[str]:
        """The keys that do not hold. No condition holds on a fact that is unknown."""
        return (key for key in self.conditions if not self.admits(key, getattr(facts, key)))

    def admits(self, key: str, fact: str | None) -> bool:
        wanted = self.conditions.get(key)
        if wanted is None:
            return True
        if fact is None or key in NAME_KEYS:
            return fact in wanted
        from gpumatrix.matrix.versions import in_range

        return any(in_range(fact, text) for text in wanted)


def value_fits(wanted: str, value: str) -> bool:
    """Compare a parameter as text, or as a number: 1e-3 is 0.001."""
    if matches(wanted, value):
        return True
    if wanted.isdecimal() and value.isdecimal():  # seeds can be too long for a float
        return False
    numbers = _NUMBER.fullmatch(wanted) and _NUMBER.fullmatch(value)
    return bool(numbers) and float(wanted) == float(value)


@dataclass(frozen=True, slots=True)
class Rule:
    id: str
    tests: tuple[str, ...]
    expect: Expect
    reason: str
    excepted: tuple[str, ...] = ()  # the file's ``except``
    params: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    when: When = field(default_factory=When)
    error: str | None = None
    strict: bool = True
    expires: date | None = None  # the last day on which it applies
    link: str | None = None
    line: int = field(default=0, compare=False)
    _tests: Patterns = field(init=False, repr=False, compare=False)
    _excepted: Patterns = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_tests", Patterns(self.tests))
        object.__setattr__(self, "_excepted", Patterns(self.excepted))

    def expired(self, today: date) -> bool:
        return self.expires is not None and today > self.expires

    def selects(self, test: str, params: Mapping[str, str]) -> bool:
        """Whether the rule is about this test, on whatever device."""
        return self.names(test) and not self.excepts(test) and not self.unmet_params(params)

    def names(self, test: str) -> bool:
        return test in self._tests

    def excepts(self, test: str) -> bool:
        return test in self._excepted

    def unmet_params(self, params: Mapping[str, str]) -> list[str]:
        return [
            name
            for name, wanted in self.params.items()
            if name not in params or not any(value_fits(one, params[name]) for one in wanted)
        ]

    def selects_whole(self, path: str) -> bool:
        """Whether the rule is about a file or folder that could not be collected.

        It must be about all that is in there, or a broken import would hide tests that
        the rule expects to pass.
        """
        if self.params or self.excepts(path):
            return False
        prefixes = (f"{path}::",) if path.endswith(".py") else (f"{path}::", f"{path}/")
        if any(map(self._excepted.match_some_under, prefixes)):
            return path in self.tests
        return self.names(path) or any(map(self._tests.match_all_under, prefixes))

    def may_select_under(self, prefix: str) -> bool:
        return self._tests.match_some_under(prefix)

    def as_json(self) -> dict[str, Any]:
        """The rule with the file's keys. Whatever may be a list there is one here."""
        return {
            "id": self.id,
            "tests": list(self.tests),
            "except": list(self.excepted),
            "params": {name: list(values) for name, values in self.params.items()},
            "when": {key: list(values) for key, values in self.when.conditions.items()},
            "expect": self.expect.value,
            "error": self.error,
            "strict": self.strict,
            "expires": self.expires.isoformat() if self.expires else None,
            "reason": self.reason,
            "link": self.link,
        }
