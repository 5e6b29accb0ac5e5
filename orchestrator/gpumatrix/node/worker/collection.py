"""A worker's collected tests: described for the driver, and found again by what it asks for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import pytest

from gpumatrix.model.messages import Planned
from gpumatrix.node.worker.ordering import joined, ordered_links
from gpumatrix.node.worker.xdist_role import group_of
from gpumatrix.plugin.marks import gpus_of, is_benchmark, markers_of
from gpumatrix.plugin.params import params_hash, params_of
from gpumatrix.text import function_of, printable


class Collection:
    def __init__(self, items: Iterable[pytest.Item], hide: Callable[[str], str] = str) -> None:
        self._hide = hide
        self._items: dict[str, pytest.Item] = {}
        self._cases: dict[str, list[str]] = defaultdict(list)
        self._by_hash: dict[str, dict[int, str]] = {}
        for item in items:
            test = name = hide(printable(item.nodeid))
            repeat = 1
            while test in self._items:  # custom collectors and --keep-duplicates repeat ids
                repeat += 1
                test = f"{name} #{repeat}"
            self._items[test] = item
            self._cases[function_of(test)].append(test)

    def describe(self, dist: str) -> list[Planned]:
        hashes = {test: mark for name in self._cases for mark, test in self._hashes(name).items()}
        planned = {
            test: Planned(
                test,
                hashes[test],
                params_of(item, self._hide),
                gpus_of(item),
                _alone(item),
                group_of(item, dist),
                markers=markers_of(item),
            )
            for test, item in self._items.items()
        }
        for tests in self._sequences(planned):
            gpus = max(planned[test].gpus for test in tests)  # one process runs them all
            for test in tests:
                planned[test] = planned[test]._replace(gpus=gpus, group=tests[0], ordered=True)
        return list(planned.values())

    def _sequences(self, planned: Mapping[str, Planned]) -> list[list[str]]:
        """The tests that rely on each other, together with the groups that they are in."""
        links = [link for link in ordered_links(list(self._items.values())) if len(link) > 1]
        groups: dict[str, list[pytest.Item]] = defaultdict(list)
        for test, one in planned.items() if links else ():
            if one.group is not None:
                groups[one.group].append(self._items[test])
        leader = joined([*links, *groups.values()])
        sequences: dict[pytest.Item, list[str]] = {leader[link[0]]: [] for link in links}
        for test, item in self._items.items():
            if leader.get(item) in sequences:
                sequences[leader[item]].append(test)
        return list(sequences.values())

    def find(self, test: str, mark: int) -> pytest.Item | None:
        """The case with the planned parameter values, whatever id it got in this process.

        Values that are random in each process have no such case, and go by their id.
        """
        return self._items.get(self._hashes(function_of(test)).get(mark, test))

    def _hashes(self, function: str) -> dict[int, str]:
        if function not in self._by_hash:
            hashes = self._by_hash[function] = {}
            repeats: dict[int, int] = defaultdict(int)
            for test in self._cases.get(function, ()):
                mark = params_hash(self._items[test])
                hashes[mark + (repeats[mark] << 32)] = test
                repeats[mark] += 1
        return self._by_hash[function]


def _alone(item: pytest.Item) -> bool:
    return is_benchmark(item) or item.get_closest_marker("exclusive") is not None
