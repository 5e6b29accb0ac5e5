"""What two runs were given to work with, and what that means for comparing them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gpumatrix.model import Run, RunKind, Track
from gpumatrix.store import Store
from gpumatrix.store.fingerprints import fingerprints_of
from gpumatrix.summary import wording
from gpumatrix.summary.status import Grid, is_running
from gpumatrix.text import by_number

#: The values of something, by where they held: a hardware, or a ``Target.place``.
Places = Mapping[str, set[str]]


class Trait(NamedTuple):
    """One line of the table of both setups."""

    name: str
    a: str
    b: str


@dataclass(frozen=True)
class Setup:
    """One of the two runs."""

    run: Run
    grid: Grid
    pruned: bool
    cards: Places
    versions: Mapping[str, Places]
    packages: Mapping[str, Places]  # none once it is pruned

    @classmethod
    def load(cls, store: Store, run: Run) -> Setup:
        cards = defaultdict(set)
        for device in store.devices(run.id):
            cards[device.hardware].add(device.name or device.hardware)
        versions = _by_name((facts.hardware, facts.versions) for facts in store.facts(run.id))
        prints = fingerprints_of(store, run.id).items()
        packages = _by_name((target.place, one.packages) for target, each in prints for one in each)
        return cls(run, Grid.load(store, run), store.is_pruned(run.id), cards, versions, packages)

    @property
    def traits(self) -> dict[str, str]:
        run = self.run
        return {
            "Commit": (run.commit or "")[:10] + " with uncommitted changes" * run.dirty,
            "Branch": run.branch or "",
            "Profile": Track.of(run).profile + ", narrowed" * run.partial,
            "Suites": _joined(self.grid.suites),
            "Hardware": _joined(self.grid.hardware) + " (simulated)" * run.simulated,
            "Cards": _joined(name for names in self.cards.values() for name in names),
            "Variants": _joined(self.grid.variants),
            "Autotune policy": str(run.autotune),
            "Arguments": " ".join(run.request.get("pytest_args", ())),
        }


def _by_name(found: Iterable[tuple[str, Mapping[str, str]]]) -> dict[str, Places]:
    named: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for place, versions in found:
        for name, version in versions.items():
            named[name][place].add(version)
    return dict(named)


def _joined(names: Iterable[str]) -> str:
    return ", ".join(sorted(set(names), key=by_number))


def _version(places: Places) -> str:
    """It names the places only where they differ."""
    texts = {place: _joined(places[place]) for place in sorted(places)}
    if len(set(texts.values())) > 1:
        return "; ".join(f"{text} on {place}" for place, text in texts.items())
    return next(iter(texts.values()), "")


def traits(a: Setup, b: Setup) -> list[Trait]:
    """All that either run has a value for, whether or not they differ in it."""
    found = [Trait(name, text, b.traits[name]) for name, text in a.traits.items()]
    found += _versions(a.versions, b.versions)
    return [one for one in found if one.a or one.b]


def other_packages(a: Setup, b: Setup) -> list[Trait] | None:
    """Those whose version or build differs. None unless both runs have a record of theirs."""
    if not (a.packages and b.packages):
        return None
    each = _versions(a.packages, b.packages)
    told = {one.name for one in traits(a, b) if one.a != one.b}
    return [one for one in each if one.a != one.b and one.name not in told]


def _versions(a: Mapping[str, Places], b: Mapping[str, Places]) -> list[Trait]:
    return [Trait(n, _version(a.get(n, {})), _version(b.get(n, {}))) for n in sorted({*a, *b})]


def across(a: Setup, b: Setup) -> tuple[str, str] | None:
    """The hardware of each, if each ran on one and they differ. Nothing else would match."""
    ours, theirs = ({target.hardware for target in side.grid.cells} for side in (a, b))
    return (min(ours), min(theirs)) if len(ours) == len(theirs) == 1 and ours != theirs else None


def other_cards(a: Setup, b: Setup) -> set[str]:
    """B's hardware whose times are held against those of another model of card."""
    if names := across(a, b):
        return {names[1]}
    return {name for name in a.cards.keys() & b.cards.keys() if a.cards[name] != b.cards[name]}


def cautions(a: Setup, b: Setup) -> list[str]:
    """Each reason why a difference may say nothing about the code."""
    found = []
    sides = {"A": a, "B": b}
    if a.run.simulated != b.run.simulated:
        found.append(
            f"{'A' if a.run.simulated else 'B'} is simulated and the other is real. "
            "Their times are not compared, and an outcome may differ for that reason alone."
        )
    if names := across(a, b):
        found.append(f"A ran on {names[0]} and B on {names[1]}. Each test is matched across them.")
    elif cards := other_cards(a, b):
        found.append(
            f"The cards of {wording.listed(sorted(cards))} are other models in B than in A. "
            "A change of time there is not judged."
        )
    if a.run.autotune != b.run.autotune:
        found.append(
            f"A ran with autotune {a.run.autotune} and B with {b.run.autotune}, so outcomes and "
            "GPU time may differ for that reason. Benchmarks are tuned in full under any policy."
        )
    if a.grid.cells.keys() != b.grid.cells.keys() and not names:
        found.append("They did not cover the same suites, hardware and variants.")
    for name, side in sides.items():
        run = side.run
        if is_running(run):
            found.append(f"{name} is still running.")
        elif run.interrupted or run.verdict is None:
            found.append(f"{name} was stopped before its end.")
        if run.partial:
            found.append(f"{name} was narrowed to some of its tests.")
        if run.kind is RunKind.GATE:
            found.append(f"{name} is a gate. Its GPU time includes its base and its reruns.")
    return found
