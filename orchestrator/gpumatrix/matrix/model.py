"""A loaded matrix. Plain values from the standard library, so that they can travel to nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpumatrix import defaults
from gpumatrix.errors import UsageError
from gpumatrix.matrix.hardware import CATALOGUE, Hardware, family_of, own_name, split_part, words
from gpumatrix.matrix.patterns import matches
from gpumatrix.matrix.rule import Rule, When
from gpumatrix.matrix.slowdowns import AcceptedSlowdown
from gpumatrix.model import DEFAULT_VARIANT, Device, Facts
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.checks import Check
from gpumatrix.text import choices_hint


@dataclass(frozen=True, slots=True)
class Variant:
    """One way to run every suite: an interpreter, variables and arguments."""

    name: str
    python: str | None = None  # none: the hardware's
    env: Mapping[str, str] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    line: int = field(default=0, compare=False)
    check: Check | None = None  # of a built-in one


#: The suite of tests that belong to none of the matrix's.
DEFAULT_SUITE = "default"
_FOR_SANITIZER = {
    "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",  # or all tensors lie in a few large allocations
    "GPUMATRIX_EXACT_LINES": "1",
    "TRITON_DISABLE_LINE_INFO": "0",
}
#: These can be named without being declared. A variant of the same name in the file wins.
BUILT_IN_VARIANTS: Mapping[str, Variant] = {
    DEFAULT_VARIANT: Variant(DEFAULT_VARIANT),
    **{
        str(c): Variant(str(c), env=_FOR_SANITIZER if c.uses_sanitizer else {}, check=c)
        for c in Check
    },
}


@dataclass(frozen=True, slots=True)
class Suite:
    name: str
    paths: tuple[str, ...] = ()  # none: pytest's own default
    kind: Literal["test", "benchmark"] = "test"
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    setup: str | None = None  # a shell command
    timeout: float | None = None  # seconds, for one test
    hardware: tuple[str, ...] = ()  # none: any
    line: int = field(default=0, compare=False)
    launcher: tuple[str, ...] = ()  # the words of a command that starts pytest's ranks
    gpus: int = 1  # the devices that the launcher or the command gets
    command: str | None = None  # a shell command that stands in for pytest
    artifacts: tuple[str, ...] = ()  # patterns of the files to keep, from the root


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    hardware: tuple[str, ...] = ()  # none: whatever the pool has
    suites: tuple[str, ...] = ()  # none: all
    #: For a gate: the patterns of the paths that can affect each suite.
    affected: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    variants: tuple[str, ...] = ()  # none: all that the file declares
    autotune: Autotune | None = None  # none: the profile does not say
    reuse: bool = False
    record_inputs: bool = False
    repeat: int = defaults.REPEAT  # further runs of the tests nearest a change
    check_budget: float | None = None  # GPU seconds for each built-in variant on each hardware
    bisect_budget: float | None = None  # seconds for the commits behind what is new in a run
    compile_for: tuple[str, ...] = ()  # for a gate: hardware to compile the changed kernels for


@dataclass(frozen=True, slots=True)
class Threshold:
    tests: tuple[str, ...]
    threshold: float
    when: When = field(default_factory=When)


@dataclass(frozen=True, slots=True)
class Gate:
    threshold: float = 0.03  # the smallest slowdown that the gate must see
    alpha: float = 0.01  # the share of gates that may be blocked falsely
    budget: float = defaults.BUDGET  # seconds of sampling
    thresholds: tuple[Threshold, ...] = ()
    rerun_budget: float = defaults.RERUN_BUDGET  # seconds of comparing failure rates
    block_no_longer_run: bool = False

    def threshold_for(self, test: str, facts: Facts) -> float:
        """The first entry of ``thresholds`` that fits, or else the general one."""
        for entry in self.thresholds:
            if any(matches(pattern, test) for pattern in entry.tests) and entry.when.holds(facts):
                return entry.threshold
        return self.threshold


@dataclass(frozen=True, slots=True)
class Matrix:
    path: Path | None = None
    hardware: Mapping[str, Hardware] = field(default_factory=lambda: dict(CATALOGUE))
    suites: Mapping[str, Suite] = field(default_factory=dict)
    profiles: Mapping[str, Profile] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    gate: Gate = field(default_factory=Gate)
    main_branch: str | None = None  # None: git and the store decide
    variants: Mapping[str, Variant] = field(default_factory=dict)  # those that the file declares
    accepted_slowdowns: tuple[AcceptedSlowdown, ...] = ()

    @property
    def known_variants(self) -> dict[str, Variant]:
        """All that can be named: the declared ones, and then the built-in ones."""
        return {**self.variants, **BUILT_IN_VARIANTS, **self.variants}

    def variant(self, name: str, named_by: str) -> Variant:
        """Raises ``UsageError`` for an unknown one, which says what it was ``named_by``."""
        if name not in (known := self.known_variants):
            raise UsageError(f"{named_by}: unknown variant {name!r}", choices_hint(name, known))
        return known[name]

    @property
    def asked_packages(self) -> tuple[tuple[str, None], ...]:
        """Those whose versions the rules depend on, as ``Facts`` has them before they are known."""
        whens = (when for rule in self.rules for when in (rule.when, rule.unless))
        return tuple((name, None) for name in sorted({n for when in whens for n in when.packages}))

    def hardware_name(self, text: str) -> str | None:
        """The name under which the matrix knows "h100", "MI300X" or "NVIDIA L4"."""
        wanted = {words(text), words(own_name(text))}
        known = self.hardware.values()
        by_name = (one for one in known if words(one.name) in wanted)
        by_device = (one for one in known if wanted & set(map(words, one.device_names)))
        found = next(by_name, None) or next(by_device, None)
        return found.name if found else None

    def identify(self, card: Device | None) -> Hardware:
        """The kind of hardware that a card is; a machine without one is ``cpu``."""
        if card is None or not card.is_gpu:
            return self.hardware["cpu"]
        # The closest name wins, and among equals the file's own entries, which come last.
        best = max(reversed(list(self.hardware.values())), key=lambda h: h.recognises(card.name))
        if best.recognises(card.name):
            return best
        whole, part = split_part(card.name)
        name = own_name(card.name)
        if part:  # a kind of its own: it has neither the card's memory nor its speed
            name = f"{self.identify(dataclasses.replace(card, name=whole)).name}-{own_name(part)}"
            if declared := self.hardware_name(name):
                return self.hardware[declared]
        return Hardware(
            name=name,
            vendor=card.vendor,
            family=family_of(card.arch),
            arch=card.arch,
            device_names=(card.name,),
        )

    def threshold_for(self, test: str, facts: Facts) -> float:
        return self.gate.threshold_for(test, facts)
