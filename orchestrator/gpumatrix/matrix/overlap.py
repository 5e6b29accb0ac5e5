"""Whether some device can meet conditions, and whether some test falls under two rules."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from gpumatrix.matrix.hardware import FAMILIES, capability_of, family_of, vendor_of
from gpumatrix.matrix.model import Matrix
from gpumatrix.matrix.patterns import matches
from gpumatrix.matrix.rule import (
    MARKER,
    NAME_KEYS,
    PACKAGE,
    TARGET_KEYS,
    Fact,
    Rule,
    When,
    value_fits,
)
from gpumatrix.matrix.versions import landmarks
from gpumatrix.model import Facts

DEVICE_KEYS = (*NAME_KEYS, "capability")
#: The name of a card that the matrix does not know. Such cards run tests too.
OTHER = "another card"


def conceivable_devices(matrix: Matrix) -> list[Facts]:
    """The matrix's hardware, and a card of every architecture that a rule could mean."""
    archs = dict.fromkeys(itertools.chain(*FAMILIES.values(), _mentioned_archs(matrix.rules)))
    cards = [Facts(OTHER, vendor_of(a), family_of(a), a, capability_of(a)) for a in archs]
    devices = []
    for hardware in matrix.hardware.values():
        if hardware.arch or hardware.name == "cpu":
            devices.append(hardware.facts())
            continue
        # Declared by name alone: whatever it turns out to be.
        devices += [
            dataclasses.replace(card, hardware=hardware.name, family=hardware.family or card.family)
            for card in cards
            if hardware.vendor in (None, card.vendor)
            and (hardware.family == card.family or hardware.family not in FAMILIES)
        ]
    return devices + cards


def _mentioned_archs(rules: Sequence[Rule]) -> Iterator[str]:
    for when in (when for rule in rules for when in (rule.when, rule.unless)):
        yield from when.conditions.get("arch", ())
        for version in landmarks(when.conditions.get("capability", ())):
            major, minor, *_ = (*version.split("."), "0")
            if major.isdecimal() and minor.isdecimal() and len(minor) == 1:
                yield f"sm_{major}{minor}"


def fits_device(when: When, facts: Facts) -> bool:
    """Whether the conditions hold on this device, given the right software."""
    return all(when.admits(key, getattr(facts, key)) for key in DEVICE_KEYS)


def witness(
    whens: Sequence[When], devices: Sequence[Facts], unlesses: Sequence[When] = ()
) -> Facts | None:
    """A device, with its other facts, on which all of ``whens`` hold and none of ``unlesses``."""
    # An unless is out of the way as soon as one of its keys is, so each choice of keys is tried.
    options = (
        [When({key: values}) for key, values in unless.conditions.items()]
        for unless in unlesses
        if unless.conditions
    )
    found = (_witness(whens, devices, failing) for failing in itertools.product(*options))
    return next(filter(None, found), None)


def _witness(
    whens: Sequence[When], devices: Sequence[Facts], failing: Sequence[When]
) -> Facts | None:
    """Each of ``failing`` has one key, and must not hold."""

    def fits(key: str, fact: Fact) -> bool:
        barred = (when.admits(key, fact) for when in failing if key in when.conditions)
        return all(when.admits(key, fact) for when in whens) and not any(barred)

    chosen: dict[str, Any] = {}
    for key in {key for when in whens for key in when.conditions}.difference(DEVICE_KEYS):
        named = [text for when in (*whens, *failing) for text in when.conditions.get(key, ())]
        candidates: Iterable[Fact] = named if key in TARGET_KEYS else landmarks(named)
        if key == MARKER:
            candidates = [frozenset(named).difference(*(when.markers for when in failing))]
        chosen[key] = next((fact for fact in candidates if fits(key, fact)), None)
    if None in chosen.values() or chosen.keys() >= {"cuda", "rocm"}:
        return None
    lacking = {"nvidia": {"rocm"}, "amd": {"cuda"}, "intel": {"cuda", "rocm"}, None: {"driver"}}
    packages = [(key.removeprefix(PACKAGE), chosen.pop(key)) for key in [*chosen] if PACKAGE in key]
    chosen |= {"markers": chosen.pop(MARKER, frozenset()), "packages": tuple(sorted(packages))}
    for device in devices:
        if lacking[device.vendor].isdisjoint(chosen) and all(
            fits(key, getattr(device, key)) for key in DEVICE_KEYS
        ):
            return dataclasses.replace(device, **chosen)
    return None


def fits_test(rule: Rule, suites: Iterable[str], markers: frozenset[str]) -> bool:
    """Whether the rule can hold for a test of these suites with these markers, somewhere."""

    def fits(known: Mapping[str, Fact]) -> bool:
        unless = rule.unless
        lifted = unless.conditions and all(
            key in known and unless.admits(key, known[key]) for key in unless.conditions
        )
        return not lifted and all(rule.when.admits(key, fact) for key, fact in known.items())

    return any(fits({"suite": suite, MARKER: markers}) for suite in suites)


def shared_pattern(first: Rule, second: Rule) -> str | None:
    """A pattern of one rule that lies within the other, as far as their text can show.

    Almost any two patterns with wildcards match some id that no test has, so that is not enough.
    """
    for wide, narrow in ((first, second), (second, first)):
        for pattern in narrow.tests:
            inside = wide.names(pattern) and not (wide.excepts(pattern) or narrow.excepts(pattern))
            # A single id has parameters of its own, which its text does not tell.
            comparable = "*" in pattern or wide.params.keys() <= narrow.params.keys()
            if (
                inside
                and comparable
                and _selects_alike(wide, narrow)
                and _params_meet(first, second)
            ):
                return pattern
    return None


def _selects_alike(wide: Rule, narrow: Rule) -> bool:
    """A pattern does not tell its tests' suite or markers, so the narrow rule must name them."""
    for key in ("suite", MARKER):
        wanted, offered = (rule.when.conditions.get(key, ()) for rule in (wide, narrow))
        if (wanted and set(wanted).isdisjoint(offered)) or key in wide.unless.conditions:
            return False
    return True


def _params_meet(first: Rule, second: Rule) -> bool:
    return all(
        any(
            value_fits(one, other) or matches(other, one)
            for one, other in itertools.product(first.params[name], second.params[name])
        )
        for name in first.params.keys() & second.params.keys()
    )
