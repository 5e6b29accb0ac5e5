"""What gpumatrix's marks on a test ask for."""

from __future__ import annotations

import functools

import pytest

_BENCHMARKS = {"gpu_benchmark": "gpumatrix.plugin.main", "benchmark": "pytest_benchmark.plugin"}


def markers_of(item: pytest.Item) -> frozenset[str]:
    """Its own, its class's and its module's. Tests with the same markers share one set."""
    return _shared(frozenset(mark.name for mark in item.iter_markers()))


@functools.cache
def _shared(markers: frozenset[str]) -> frozenset[str]:
    return markers


def gpus_of(item: pytest.Item) -> int:
    """The number of devices that a test needs. Raises ``pytest.UsageError`` for a bad mark."""
    mark = item.get_closest_marker("gpus")
    if mark is None or item.get_closest_marker("skip"):
        return 1
    number = next(iter((*mark.args, *mark.kwargs.values())), None)
    if type(number) is not int or number < 1:
        raise pytest.UsageError(
            f"{item.nodeid}: the mark gpus({number!r}) needs a whole number of 1 or more"
        )
    return number


def is_benchmark(item: pytest.Item) -> bool:
    """Whether it uses a timing fixture. A suite's own fixture or parameter may have that name."""
    definitions = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {})
    homes = (d.func.__module__ for name in _BENCHMARKS for d in definitions.get(name, ()))
    return any(home in _BENCHMARKS.values() for home in homes)
