"""Lets a worker run one test several times in a row, each time with new fixtures."""

from __future__ import annotations

from typing import Any

import pytest


def tear_down_between_repeats(session: Any) -> None:
    """pytest keeps all that the next test shares with this one, which would be everything."""
    state = session._setupstate
    teardown = state.teardown_exact

    def teardown_own(nextitem: Any) -> None:
        if nextitem not in state.stack:
            teardown(nextitem)
            return
        try:
            teardown(nextitem.parent)
        finally:
            if type(nextitem) is pytest.Function and isinstance(nextitem.parent, pytest.Class):
                for cached in ("_instance", "_obj"):  # so that it gets a new ``self``
                    vars(nextitem).pop(cached, None)

    state.teardown_exact = teardown_own
