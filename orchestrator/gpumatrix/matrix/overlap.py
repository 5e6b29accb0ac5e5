"""Whether some device can meet conditions, and whether some test falls under two rules."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from gpumatrix.matrix.hardware import FAMILIES, capability_of, family_of, vendor_of
from gpumatrix.matrix.model import Matrix
from gpumatrix.matrix.patterns import matches
from gpumatrix.matrix.rule import NAME_KEYS, VERSION_KEYS, Rule, When, value_fits
from gpumatrix.matrix.versions import landmarks
from gpumatrix.model import Facts

DEVICE_KEYS = (*NAME_KEYS, "capability")
_SOFTWARE_KEYS = tuple(key for key in VERSION_KEYS if key not in DEVICE_KEYS)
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
    for rule in rules:
        yield from rule.when.conditions.get("arch", ())
        for version in landmarks(rule.when.conditions.get("capability", ())):
            major, minor, *_ = (*version.split("."), "0")
            if major.isdecimal() and minor.isdecimal() and len(minor) == 1:
                yield f"sm_{major}{minor}"


def fits_device(when: When, facts: Facts) -> bool:
    """Whether the conditions hold on this device, given the right software."""
    return all(when.admits(key, getattr(facts, key)) for key in DEVICE_KEYS)


def witness(whens: Sequence[When], devices: Sequence[Facts]) -> Facts | None:
    """A device, with versions, on which all the conditions hold."""
    versions = {}
    for key in _SOFTWARE_KEYS:
        if ranges := [text for when in whens for text in when.conditions.get(key, ())]:
            fitting = (v for v in landmarks(ranges) if all(w.admits(key, v) for w in whens))
            versions[key] = next(fitting, None)
    if None in versions.values() or versions.keys() >= {"cuda", "rocm"}:
        return None
    lacking = {"nvidia": "rocm", "amd": "cuda", None: "driver"}
    for device in devices:
        if lacking[device.vendor] not in versions and all(fits_device(w, device) for w in whens):
            return dataclasses.replace(device, **versions)  # type: ignore[arg-type]
    return None


def shared_pattern(first: Rule, second: Rule) -> str | None:
    """A pattern of one rule that lies within the other, as far as their text can show.

    Almost any two patterns with wildcards match some id that no test has, so that is not enough.
    """
    for wide, narrow in ((first, second), (second, first)):
        for pattern in narrow.tests:
            inside = wide.names(pattern) and not (wide.excepts(pattern) or narrow.excepts(pattern))
            # A single id has parameters of its own, which its text does not tell.
            comparable = "*" in pattern or wide.params.keys() <= narrow.params.keys()
            if inside and comparable and _params_meet(first, second):
                return pattern
    return None


def _params_meet(first: Rule, second: Rule) -> bool:
    return all(
        any(
            value_fits(one, other) or matches(other, one)
            for one, other in itertools.product(first.params[name], second.params[name])
        )
        for name in first.params.keys() & second.params.keys()
    )
