"""Whether attempts of one test went wrong in the same way. When in doubt, they did not.

Kind, type, statements and words must agree. Several attempts on a side show which words and
numbers are a matter of chance, and so get room, and which are steady, and so get little.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence

from gpumatrix.model import Attempt
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.masking import ErrorSize

_ROUNDING = 0.1  # by which a steady decimal number may move
_NEAR = 2.0  # the factor by which a steady error may grow
_FAR = 10.0  # the factor that chance is not taken to explain
_MOST_SPREAD = 10.0
_COMPUTED_DIGITS = 4  # a number with so many may well come from a random input

_Side = Sequence[FailureSignature]


def fails_like(attempt: Attempt, known: Iterable[Attempt]) -> bool:
    """Whether ``attempt`` went wrong as some of ``known`` did, and not far worse.

    Attempts among ``known`` that passed or do not count are ignored.
    """
    return all_fail_like([attempt], known)


def all_fail_like(
    attempts: Iterable[Attempt], known: Iterable[Attempt], *, numbers: bool = True
) -> bool:
    """Whether some of ``attempts`` went wrong, and none of them in a way that ``known`` lacks.

    Without ``numbers``, neither the message's numbers nor the size of the error count.
    """
    ours, theirs = _by_place(attempts), _by_place(known)
    return bool(ours) and all(
        place in theirs and _alike(side, theirs[place], numbers) for place, side in ours.items()
    )


def _by_place(attempts: Iterable[Attempt]) -> dict[Hashable, list[FailureSignature]]:
    found: dict[Hashable, list[FailureSignature]] = defaultdict(list)
    for attempt in attempts:
        if attempt.failure and not attempt.discounted:
            seen: Counter[Hashable] = Counter()
            for part in attempt.failure.parts:
                place = (attempt.outcome, part.kind, part.type, part.place)
                found[place, seen[place]].append(part)
                seen[place] += 1
    return found


def _alike(ours: _Side, theirs: _Side, numbers: bool) -> bool:
    for text in {one.text for one in ours}:
        matching = [other for other in theirs if other.text == text]
        matching = matching or _but_for_names(text, ours, theirs)
        own = [one for one in ours if one.text == text]
        if not matching:
            return False
        if numbers and (_numbers_differ(own, matching) or _far_worse(own, matching)):
            return False
    return True


def _but_for_names(text: str, ours: _Side, theirs: _Side) -> list[FailureSignature]:
    """Those of ``theirs`` that differ only in words which are new in every attempt of a side."""
    words = text.split()
    sides = [[s.text.split() for s in side] for side in (ours, theirs)]
    sides = [[row for row in side if len(row) == len(words)] for side in sides]
    if any(len(side) > 1 and len({*map(tuple, side)}) == 1 for side in sides):
        return []  # a side that repeats itself has no names of chance
    free = {
        position
        for side in sides
        for position, column in enumerate(zip(*side, strict=True))
        if len(set(column)) == len(column) > 1
    }

    def steady(row: Sequence[str]) -> list[str | None]:
        return [None if position in free else word for position, word in enumerate(row)]

    return [other for other in theirs if steady(other.text.split()) == steady(words)]


def _numbers_differ(ours: _Side, theirs: _Side) -> bool:
    length = len(ours[0].numbers)
    sides = [[s.numbers for s in side if len(s.numbers) == length] for side in (ours, theirs)]
    ones, others = (zip(*side, strict=True) for side in sides)
    return not sides[1] or not all(map(_close, ones, others))


def _close(ones: Sequence[str], others: Sequence[str]) -> bool:
    """The readings of one number in the attempts of each side."""
    if set(ones) <= set(others):
        return True
    whole = all(number.lstrip("-").isdecimal() for number in (*ones, *others))
    if len(set(ones)) == len(set(others)) == 1:
        one, other = float(ones[0]), float(others[0])
        if whole or len(ones) > 1 or len(others) > 1:
            return not whole and math.isclose(one, other, rel_tol=_ROUNDING)
        digits = max(len(n.lower().partition("e")[0].strip("-0.")) for n in (*ones, *others))
        if digits < _COMPUTED_DIGITS:
            return math.isclose(one, other, rel_tol=1 - 1 / _NEAR)
    sides = [sorted(max(abs(float(n)), whole) for n in side) for side in (ones, others)]
    spread = max(side[-1] / side[0] if side[0] else _MOST_SPREAD for side in sides)
    room = _FAR * min(_MOST_SPREAD, spread)
    return sides[0][0] <= room * sides[1][-1] and sides[1][0] <= room * sides[0][-1]


def _far_worse(ours: _Side, theirs: _Side) -> bool:
    sizes, known = ([one.size for one in side if one.size] for side in (ours, theirs))
    if not (sizes and known):
        return bool(sizes) != bool(known)
    shapes = {old.elements for old in known}
    if len(known) > 1 and len(shapes) == 1 and shapes.isdisjoint(size.elements for size in sizes):
        return True  # other arrays were compared, as in another turn of a loop
    steady = len(known) > 1 and len(set(known)) == 1
    return any(all(_exceeds(size, old, steady) for old in known) for size in sizes)


def _exceeds(size: ErrorSize, old: ErrorSize, steady: bool) -> bool:
    if size.mismatched and size.elements and old.mismatched and old.elements:
        expected = old.mismatched * size.elements / old.elements
        chance = 0 if steady else 5 * math.sqrt(expected) + 5
        if size.mismatched > min(1.5 * expected + chance, expected + size.elements / 2):
            return True
    pairs = [(size.absolute, old.absolute)]
    # With random inputs the relative difference is whatever the value nearest to zero makes it.
    if steady or old.absolute is None:
        pairs.append((size.relative, old.relative))
    return any((new or 0) > (_NEAR if steady else _FAR) * (was or 0) for new, was in pairs)
