"""Whether this Triton has the inner interfaces that a feature is written against."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Iterable
from typing import NamedTuple


class Need(NamedTuple):
    """Something that must exist. A function must have all the ``parameters``, in that order."""

    module: str
    name: str  # such as "JITFunction.run"
    parameters: tuple[str, ...] = ()


def unmet(needs: Iterable[Need]) -> str | None:
    """The first need that is not met, in words."""
    for module, name, parameters in needs:
        try:
            found = functools.reduce(getattr, name.split("."), importlib.import_module(module))
            present = list(inspect.signature(found).parameters) if parameters else []  # type: ignore[arg-type]
        except (ImportError, AttributeError, TypeError, ValueError):
            return f"it has no {module}.{name}"
        if tuple(one for one in present if one in parameters) != parameters:
            return f"{module}.{name} does not take ({', '.join(parameters)})"
    return None
