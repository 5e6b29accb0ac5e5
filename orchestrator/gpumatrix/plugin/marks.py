"""What gpumatrix's marks on a test ask for."""

from __future__ import annotations

import functools

import pytest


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
