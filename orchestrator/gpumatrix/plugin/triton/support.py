"""Whether this Triton has the inner interfaces that a feature is written against."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Iterable
from typing import Any, NamedTuple


class Need(NamedTuple):
    """Something that must exist, and what a function must take and use."""

    module: str
    name: str  # such as "JITFunction.run"
    parameters: tuple[str, ...] = ()  # it has all of these, in this order
    uses: tuple[str, ...] = ()  # attributes or globals that its own code names


def unmet(needs: Iterable[Need]) -> str | None:
    """The first need that is not met, in words."""
    for module, name, parameters, uses in needs:
        try:
            found: Any = functools.reduce(getattr, name.split("."), importlib.import_module(module))
            present = list(inspect.signature(found).parameters) if parameters else []
            named = inspect.unwrap(found).__code__.co_names if uses else ()
        except (ImportError, AttributeError, TypeError, ValueError):
            return f"it has no {module}.{name}"
        if tuple(one for one in present if one in parameters) != parameters:
            return f"{module}.{name} does not take ({', '.join(parameters)})"
        if unused := [one for one in uses if one not in named]:
            return f"{module}.{name} does not use {unused[0]}"
    return None
