"""What gpumatrix's marks on a test ask for."""

from __future__ import annotations

import pytest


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
