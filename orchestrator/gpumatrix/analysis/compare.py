"""What a test's results on base and head say about a change."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable

from gpumatrix.model import BAD_OUTCOMES, Attempt, Finding, FindingKind, Outcome, Result
from gpumatrix.text import first_line

# What differs between two processes, or two checkouts, that go wrong in the same way.
_INCIDENTAL = re.compile(
    r"""
      0x[0-9a-fA-F]{6,}                                  # an address
    | \b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}\b # a hash or a UUID
    | (?<![\w)\]])(?:\.\.\.[\w.~+@-]*)?(?:/[\w.~+@-]+)+(?=/)  # the folder of a file
    | (?<=\.py):\d+ | \b(?:line|pid|process|port)[ =]\d+ | \bcuda:\d+ | \bGPU\ \d+ | \bgw\d+
    """,
    re.VERBOSE,
)
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")
_ROUNDING = 0.1


def classify(head: Result, base: Result | None) -> Finding | None:
    """``base`` is judged by the base's own rules; it is None where the base lacks the test."""
    if head.fails_run:
        kind, message = _of_failure(head, base)
    elif head.outcome is Outcome.FLAKY:
        kind, message = FindingKind.FLAKY, f"failed, then passed: {summary(head)}"
    elif base and head.outcome in (Outcome.PASSED, Outcome.XPASSED) and _went_wrong(base):
        kind, message = FindingKind.FIXED, f"on the base: {summary(base)}"
    else:
        return None
    return finding(kind, head, message)


def finding(kind: FindingKind, result: Result, message: str) -> Finding:
    return Finding.about(result.key, kind, message)


def summary(result: Result) -> str:
    """One line on how a test went wrong."""
    failures = _failures(result)
    message = result.message or (failures[-1].message if failures else "")
    return first_line(message) or result.outcome.value


def same_failure(one: Result, other: Result, *, numbers: bool = True) -> bool:
    """Whether two tests went wrong in the same way.

    The numbers in a message count only where each side repeats its own: a wrong value that has
    become another wrong value is news, and a random one is not.
    """
    ones, others = _failures(one), _failures(other)
    if not (ones and others):
        return False
    if ones[-1].outcome is not others[-1].outcome:
        return False
    if _words(ones[-1]) != _words(others[-1]):
        stems = (_steady_start(ones), _steady_start(others))
        both = (_words(ones[-1]), _words(others[-1]))
        return any(stem and all(words.startswith(stem) for words in both) for stem in stems)
    if not numbers or ones[-1].outcome is Outcome.TIMEOUT:
        return True
    repeated = len(ones) > 1 or len(others) > 1
    return not repeated or all(map(_close, _steady(ones), _steady(others)))


def likeness(message: str) -> str:
    """Equal for messages that differ only in numbers, addresses and folders."""
    return _NUMBER.sub("\0", _INCIDENTAL.sub("_", message))


def _of_failure(head: Result, base: Result | None) -> tuple[FindingKind, str]:
    new = FindingKind.NEW_FAILURE
    if base is None:
        return new, summary(head) + ("\nthe base does not have this test" * ("::" in head.test))
    if head.outcome is Outcome.XPASSED:
        return FindingKind.BROKEN_ON_BASE if _is_stale(base) else new, summary(head)
    if not same_failure(head, base):
        return new, "\n".join([summary(head), *_on_the_base(base)])
    if base.outcome is Outcome.FLAKY:
        return FindingKind.FLAKY, f"fails now and then on the base too: {summary(head)}"
    if base.fails_run:
        return FindingKind.BROKEN_ON_BASE, summary(head)
    excuse = f"rule '{base.rule}'" if base.rule else "a mark"
    return new, f"{summary(head)}\non the base, {excuse} expects this failure"


def _on_the_base(base: Result) -> list[str]:
    if base.outcome in BAD_OUTCOMES:
        return [f"the base fails differently: {summary(base)}"]
    if base.outcome in (Outcome.PASSED, Outcome.FLAKY):
        return []
    return [f"on the base: {base.outcome.value.replace('_', ' ')}"]


def _is_stale(result: Result) -> bool:
    return result.outcome is Outcome.XPASSED and result.fails_run


def _went_wrong(result: Result) -> bool:
    return result.outcome in BAD_OUTCOMES or result.outcome is Outcome.XFAILED


def _failures(result: Result) -> list[Attempt]:
    if not result.failures and result.outcome in BAD_OUTCOMES:
        return [Attempt(result.outcome, message=result.message)]
    return result.failures


def _headline(attempt: Attempt) -> str:
    return _INCIDENTAL.sub("_", first_line(attempt.message))


def _words(attempt: Attempt) -> str:
    return likeness(first_line(attempt.message))


def _steady_start(attempts: Iterable[Attempt]) -> str:
    """The words before the first that varies between attempts, such as a temporary name."""
    texts = {_words(attempt) for attempt in attempts}
    columns = zip(*(text.split(" ") for text in texts), strict=False)
    agreed = itertools.takewhile(lambda words: len(set(words)) == 1, columns)
    return " ".join(words[0] for words in agreed) if len(texts) > 1 else ""


def _steady(attempts: Iterable[Attempt]) -> list[str | None]:
    """The numbers of the last message, with None for those that another attempt had otherwise."""
    *earlier, last = attempts
    readings = [_NUMBER.findall(_headline(a)) for a in earlier if _words(a) == _words(last)]
    return [
        number if all(reading[place] == number for reading in readings) else None
        for place, number in enumerate(_NUMBER.findall(_headline(last)))
    ]


def _close(one: str | None, other: str | None) -> bool:
    if one is None or other is None or one == other:
        return True
    whole = one.lstrip("-").isdecimal() and other.lstrip("-").isdecimal()
    return not whole and math.isclose(float(one), float(other), rel_tol=_ROUNDING)
