"""The ways in which a change can pass by checking less: wider rules and fewer tests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date

from gpumatrix.matrix import Gate, Rule
from gpumatrix.matrix.patterns import matches
from gpumatrix.text import count, file_of

_LISTED = 10


def rule_changes(base: Iterable[Rule], head: Iterable[Rule]) -> list[str]:
    """A line for each rule that is new or may excuse more than it did."""
    before = {rule.id: rule for rule in base}
    lines = []
    for rule in head:
        if rule.id not in before:
            what = f"expects '{rule.expect}' of {', '.join(rule.tests)}"
            lines.append(f"adds rule '{rule.id}', which {what}: {rule.reason}")
        elif ways := list(_widenings(before[rule.id], rule)):
            lines.append(f"widens rule '{rule.id}': {'; '.join(ways)}")
    return lines


def threshold_changes(base: Gate, head: Gate) -> list[str]:
    """A line for each way in which the gate's settings let more through."""
    lines = []
    if head.threshold > base.threshold:
        lines.append(
            f"raises the speed threshold from {base.threshold:.1%} to {head.threshold:.1%}"
        )
    if head.budget < base.budget:
        lines.append(f"cuts the sampling budget from {base.budget:g} s to {head.budget:g} s")
    if base.block_no_longer_run and not head.block_no_longer_run:
        lines.append("turns `block_no_longer_run` off, which still holds for this gate")
    for entry in head.thresholds:
        if entry not in base.thresholds and entry.threshold > base.threshold:
            tests = ", ".join(entry.tests)
            lines.append(f"sets a speed threshold of {entry.threshold:.1%} for {tests}")
    return lines


def removed_tests(base: Collection[str], head: Collection[str]) -> list[str]:
    """The base's tests that the head lacks. A file that head cannot collect has lost none."""
    uncollected = {test for test in head if "::" not in test}
    prefixes = tuple(f"{path}{separator}" for path in uncollected for separator in ("::", "/"))
    kept = {*head, *(file_of(test) for test in head)}
    return sorted(test for test in base if test not in kept and not test.startswith(prefixes))


def name_tests(tests: Collection[str]) -> list[str]:
    """A short list in which the cases of one function count as one entry."""
    cases = Counter(test.partition("[")[0] for test in tests)
    single = {test.partition("[")[0]: test for test in tests}
    names = [
        single[name] if n == 1 else f"{name} ({count(n, 'case')})" for name, n in cases.items()
    ]
    rest = len(names) - _LISTED
    return names[:_LISTED] + ([f"and {rest:,} more"] if rest > 0 else [])


def _widenings(old: Rule, new: Rule) -> Iterator[str]:
    if added := _uncovered(new.tests, old.tests):
        yield f"now also {', '.join(added)}"
    if freed := _uncovered(old.excepted, new.excepted):
        yield f"no longer excepts {', '.join(freed)}"
    yield from _loosened(old.params, new.params)
    yield from _loosened(old.when.conditions, new.when.conditions)
    if old.unless.conditions and not new.unless.conditions:
        yield f"now also with {old.unless}"
    elif old.unless.conditions and _loosened(new.unless.conditions, old.unless.conditions):
        yield f"unless {new.unless} (was {old.unless})"
    if new.expect is not old.expect:
        yield f"expects '{new.expect}' instead of '{old.expect}'"
    if old.error is not None and new.error != old.error:
        yield "accepts any error" if new.error is None else f"accepts the error {new.error}"
    if old.strict and not new.strict:
        yield "is no longer strict"
    if (new.expires or date.max) > (old.expires or date.max):
        yield f"expires on {new.expires}, not {old.expires}" if new.expires else "never expires"


def _loosened(old: Mapping[str, tuple[str, ...]], new: Mapping[str, tuple[str, ...]]) -> list[str]:
    ways = []
    for key, values in old.items():
        if key not in new:
            ways.append(f"any {key}")
        elif added := _uncovered(new[key], values):
            ways.append(f"{key} {', '.join(added)} (was {', '.join(values)})")
    return ways


def _uncovered(patterns: Iterable[str], by: Collection[str]) -> list[str]:
    # A pattern covers another if it matches its text, for only a star can match a star.
    return [pattern for pattern in patterns if not any(matches(wider, pattern) for wider in by)]
