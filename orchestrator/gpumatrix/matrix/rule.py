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
TARGET_KEYS = ("variant", "suite")
MARKER = "marker"
#: The key of a package's version is this and its name.
PACKAGE = "packages."
#: Only the test's own process can tell these versions, and those of packages.
_PROCESS_KEYS = ("torch", "triton", "cuda", "rocm", "python")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


class Expect(StrEnum):
    FAIL = "fail"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FAULT = "fault"
    FLAKY = "flaky"
    SKIP = "skip"


Fact = str | frozenset[str] | None


def fact_of(facts: Facts, key: str) -> Fact:
    """What the condition with this key is compared with."""
    if key.startswith(PACKAGE):
        return dict(facts.packages).get(key.removeprefix(PACKAGE))
    fact: Fact = getattr(facts, "markers" if key == MARKER else key)
    return fact


def is_untold(facts: Facts, key: str) -> bool:
    """Whether a fact is missing because nobody has looked, and not because there is none."""
    if key in _PROCESS_KEYS or key.startswith(PACKAGE):
        return facts.python is None and fact_of(facts, key) is None
    return key in (MARKER, *TARGET_KEYS) and fact_of(facts, key) is None


@dataclass(frozen=True, slots=True)
class When:
    """Conditions on facts: every key must hold, by any of its values."""

    conditions: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def holds(self, facts: Facts) -> bool:
        return next(self.unmet(facts), None) is None

    def unmet(self, facts: Facts) -> Iterator[str]:
        """The keys that do not hold. No condition holds on a fact that is unknown."""
        return (key for key in self.conditions if not self.admits(key, fact_of(facts, key)))

    def admits(self, key: str, fact: Fact) -> bool:
        wanted = self.conditions.get(key)
        if wanted is None:
            return True
        if isinstance(fact, frozenset):
            return not fact.isdisjoint(wanted)
        if fact is None or key in NAME_KEYS or key in TARGET_KEYS:
            return fact in wanted
        from gpumatrix.matrix.versions import in_range

        return any(in_range(fact, text) for text in wanted)

    @property
    def markers(self) -> tuple[str, ...]:
        return self.conditions.get(MARKER, ())

    @property
    def packages(self) -> dict[str, tuple[str, ...]]:
        pairs = self.conditions.items()
        return {
            key.removeprefix(PACKAGE): ranges for key, ranges in pairs if key.startswith(PACKAGE)
        }

    def as_json(self) -> dict[str, Any]:
        """With the file's keys."""
        own = {
            k: list(values) for k, values in self.conditions.items() if not k.startswith(PACKAGE)
        }
        packages = {name: list(ranges) for name, ranges in self.packages.items()}
        return {**own, "packages": packages} if packages else own

    def __str__(self) -> str:
        return " and ".join(f"{k} {' or '.join(values)}" for k, values in self.conditions.items())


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
    unless: When = field(default_factory=When)
    _tests: Patterns = field(init=False, repr=False, compare=False)
    _excepted: Patterns = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_tests", Patterns(self.tests))
        object.__setattr__(self, "_excepted", Patterns(self.excepted))

    def expired(self, today: date) -> bool:
        return self.expires is not None and today > self.expires

    def holds(self, facts: Facts) -> bool:
        """Whether the rule is in force under these facts, for the tests that it ``selects``."""
        return self.when.holds(facts) and not self.is_lifted(facts)

    def is_lifted(self, facts: Facts) -> bool:
        """Whether ``unless`` holds, or may hold: a rule excuses nothing on a guess."""
        unless = self.unless
        return bool(unless.conditions) and all(is_untold(facts, k) for k in unless.unmet(facts))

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
        if self.params or self.when.markers or self.unless.markers or self.excepts(path):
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
            "when": self.when.as_json(),
            **({"unless": self.unless.as_json()} if self.unless.conditions else {}),
            "expect": self.expect.value,
            "error": self.error,
            "strict": self.strict,
            "expires": self.expires.isoformat() if self.expires else None,
            "reason": self.reason,
            "link": self.link,
        }
