"""All that a result depends on."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import NamedTuple

_MOST_NAMED = 8


class Difference(NamedTuple):
    """One entry in which two fingerprints differ."""

    part: str  # a field of ``Fingerprint``
    name: str  # a file, an option, a variable or a package


@dataclass(frozen=True, slots=True)
class Fingerprint:
    """All that the results of a target depend on, as one of its test processes met it.

    A stored result is still true only where ``disproof`` finds nothing. Each part maps names to
    values that are only compared. None holds a secret or the place of the checkout, so
    fingerprints from different machines compare. Checkouts that each built for themselves agree
    in ``tree``, and may differ in ``ignored``.
    """

    #: The commit, the content of the tracked files, and each untracked file.
    tree: Mapping[str, str] = field(default_factory=dict)
    #: The files that git ignores, such as built extensions.
    ignored: Mapping[str, str] = field(default_factory=dict)
    #: pytest's arguments, the setup command, the timeout and the rules in force.
    arguments: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    interpreter: Mapping[str, str] = field(default_factory=dict)
    packages: Mapping[str, str] = field(default_factory=dict)
    #: The card and its driver.
    driver: Mapping[str, str] = field(default_factory=dict)

    @property
    def parts(self) -> dict[str, Mapping[str, str]]:
        """``Fingerprint(**parts)`` is the same fingerprint, also after a trip through JSON."""
        return {part.name: getattr(self, part.name) for part in fields(self)}

    def differences(self, other: Fingerprint) -> list[Difference]:
        theirs = other.parts
        return [
            Difference(part, name)
            for part, ours in self.parts.items()
            for name in sorted(ours.keys() | theirs[part].keys())
            if ours.get(name) != theirs[part].get(name)
        ]


def disproof(
    stored: Collection[Fingerprint],
    present: Collection[Fingerprint],
    allowed: Collection[Difference] = (),
) -> str | None:
    """Why results made under ``stored`` may be untrue under ``present``; None if they hold.

    A target has a fingerprint for each kind of node that ran it. Any of them may have made a
    given result, so each must have its like in the present.
    """
    if not stored or not present:
        return "there is no fingerprint to compare"
    for then in stored:
        each = ([d for d in then.differences(now) if d not in allowed] for now in present)
        if fewest := min(each, key=len):
            return describe(fewest)
    return None


def describe(differences: Iterable[Difference]) -> str:
    """Such as "it differs in tree (conftest.py) and in packages (torch, triton)"."""
    names: dict[str, list[str]] = {}
    for part, name in differences:
        names.setdefault(part, []).append(name)
    return "it differs " + " and ".join(f"in {part} ({listed(n)})" for part, n in names.items())


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
