"""A test's parameter values as text: for rules, and to recognise a test in another process."""

from __future__ import annotations

import enum
import re
import zlib
from collections.abc import Mapping
from typing import Any

import pytest

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LONGEST = 200
_DEEPEST = 4


def params_of(item: pytest.Item) -> dict[str, str]:
    """Each parameter's value: ``640``, ``True``, ``fast``, ``torch.bfloat16``, ``(16, 32)``."""
    return {name: _describe(value)[:_LONGEST] for name, value in _values(item).items()}


def params_hash(item: pytest.Item) -> int:
    """Equal for equal parameter values, in any process and whatever ids pytest gave them."""
    values = _values(item)
    text = "\0".join(_describe(values[name]) for name in sorted(values))
    return zlib.crc32(text.encode(errors="backslashreplace"))


def _values(item: pytest.Item) -> Mapping[str, object]:
    callspec = getattr(item, "callspec", None)
    return callspec.params if callspec else {}


def _describe(value: Any, depth: int = 0) -> str:
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, str):
        return repr(value) if depth else value
    try:
        if value is None or isinstance(value, int | float):
            return str(value)
        return "..." if depth > _DEEPEST else _describe_object(value, depth + 1)
    except Exception:  # a user's object may raise from any attribute
        return type(value).__name__


def _describe_object(value: Any, depth: int) -> str:
    if isinstance(value, tuple | list):
        inner = ", ".join(_describe(member, depth) for member in value[:_LONGEST])
        return f"({inner})" if isinstance(value, tuple) else f"[{inner}]"
    if isinstance(value, set | frozenset):
        return "{" + ", ".join(sorted(_describe(member, depth) for member in value)) + "}"
    if isinstance(value, dict):
        pairs = (f"{_describe(k, depth)}: {_describe(v, depth)}" for k, v in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(getattr(value, "__qualname__", None), str):
        code = getattr(value, "__code__", None)
        anonymous = code is not None and value.__name__ == "<lambda>"
        return f"lambda:{code.co_firstlineno}" if code and anonymous else str(value.__name__)
    if getattr(value, "shape", ()) and hasattr(value, "dtype"):
        # Printing an array is slow, and for one on a GPU it waits for the device.
        return f"{type(value).__name__}({tuple(value.shape)}, {value.dtype})"
    if type(value).__repr__ is object.__repr__:  # type: ignore[comparison-overlap]
        return type(value).__name__ + _describe(getattr(value, "__dict__", {}), depth)
    return _ADDRESS.sub("", repr(value))
