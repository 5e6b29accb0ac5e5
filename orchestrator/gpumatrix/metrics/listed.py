"""The metrics that name single tests and benchmarks, so that an alert can name them too."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

from gpumatrix.metrics import catalogue
from gpumatrix.metrics.catalogue import Sample, sample, target_labels
from gpumatrix.model import Outcome, Result, ResultKey
from gpumatrix.model.owners import Owners
from gpumatrix.text import by_number
from gpumatrix.workflows import history

T = TypeVar("T")


def failing(
    profile: str, results: Iterable[Result], new: Collection[ResultKey], owners: Owners
) -> Iterator[Sample]:
    """New failures come first. No target and no cause can crowd out another."""
    ordered = _by_name(one for one in results if one.fails_run)
    news = [one for one in ordered if one.key in new]
    ranked = [*_varied(news), *_varied([one for one in ordered if one.key not in new])]

    def labels(result: Result) -> tuple[str, ...]:
        return *_named(result.key, owners), result.outcome, str(result.key in new).lower()

    for rank, one in enumerate(ranked[: catalogue.MOST_LISTED], 1):
        yield sample("failing_test_rank", rank, profile, *labels(one))
    left_out = len(ranked[catalogue.MOST_LISTED :])
    yield sample("unlisted_failing_tests", left_out, profile)
    yield sample("dropped_series", left_out)

    owned: dict[str, list[Result]] = defaultdict(list)
    for one in news:
        for owner in owners.of(one.suite, one.test):
            owned[owner].append(one)
    for owner in catalogue.top_owners({owner: len(each) for owner, each in owned.items()}):
        for rank, one in enumerate(_varied(owned[owner])[: catalogue.MOST_FOR_AN_OWNER], 1):
            yield sample("owner_new_failure_rank", rank, profile, owner, *labels(one))


def stale(profile: str, results: Iterable[Result], owners: Owners) -> Iterator[Sample]:
    """The tests that passed against a rule."""
    passed = _by_name(one for one in results if one.rule and one.outcome is Outcome.XPASSED)
    ranked = _in_turns(passed, lambda one: (one.rule, one.variant, one.hardware))
    for rank, one in enumerate(ranked[: catalogue.MOST_LISTED], 1):
        yield sample(
            "stale_rule_test_rank", rank, profile, one.rule or "", *_named(one.key, owners)
        )
    yield sample("dropped_series", len(ranked[catalogue.MOST_LISTED :]))


def regressed(profile: str, opened: Iterable[history.Series], owners: Owners) -> Iterator[Sample]:
    """The worst of each hardware and variant come first."""
    worst = sorted(opened, key=lambda one: -one.ratio)
    ranked = _in_turns(worst, lambda one: (one.variant, one.hardware))
    for one in ranked[: catalogue.MOST_LISTED]:
        labels = *_named(one.key.result, owners), one.name
        yield sample("regression_ratio", one.ratio, profile, *labels)
    yield sample("dropped_series", len(ranked[catalogue.MOST_LISTED :]))


def _named(key: ResultKey, owners: Owners) -> tuple[str, ...]:
    return *target_labels(key.target), key.test, " ".join(owners.of(key.target.suite, key.test))


def _by_name(results: Iterable[Result]) -> list[Result]:
    return sorted(results, key=lambda one: (one.suite, by_number(one.test), one.target))


def _varied(results: Sequence[Result]) -> list[Result]:
    by_cause = _in_turns(results, lambda one: (one.target, one.cause or one.message))
    return _in_turns(by_cause, lambda one: one.target)


def _in_turns(items: Sequence[T], group: Callable[[T], Hashable]) -> list[T]:
    """The first of each group, then the second of each, and so on."""
    seen: Counter[Hashable] = Counter()

    def turn(item: T) -> int:
        key = group(item)
        seen[key] += 1
        return seen[key]

    return sorted(items, key=turn)
