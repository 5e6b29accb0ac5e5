"""The lines at the top of a summary: each kind of hardware, with its cards and its software."""

from __future__ import annotations

from collections import Counter, defaultdict

from gpumatrix.model import Run
from gpumatrix.store import Store, run_queries
from gpumatrix.summary import wording


def versions_of(store: Store, run: Run) -> list[str]:
    """Where the variants on one hardware differ in their versions, each is named."""
    cards: dict[str, Counter[str]] = defaultdict(Counter)
    for device in store.devices(run.id):
        cards[device.hardware][device.name or device.hardware] += 1
    seen: dict[str, dict[str, set[str]]] = defaultdict(dict)
    for facts in store.facts(run.id):
        seen[facts.hardware][wording.versions(facts)] = set()
    if len(run.variants) > 1 and any(len(versions) > 1 for versions in seen.values()):
        for variant, facts in run_queries.facts_by_variant(store, run.id):
            if len(seen[facts.hardware]) > 1:
                seen[facts.hardware][wording.versions(facts)].add(variant)
    lines = []
    for hardware in dict.fromkeys([*cards, *seen]):
        parts = [f"{number} x {name}" for name, number in cards[hardware].items()]
        parts += [
            f"{versions} ({', '.join(sorted(variants))})" if variants else versions
            for versions, variants in seen[hardware].items()
            if versions
        ]
        lines += [f"{hardware}: {'; '.join(parts)}"] * bool(parts)
    return lines
