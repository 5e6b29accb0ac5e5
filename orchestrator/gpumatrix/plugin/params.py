"""A test's parameter values as text: for rules, and to recognise a test in another process."""

from __future__ import annotations

import enum
import inspect
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import pytest

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LONGEST = 200
_DEEPEST = 4


def params_of(item: pytest.Item, hide: Callable[[str], str] = str) -> dict[str, str]:
    """Each parameter's value: ``640``, ``True``, ``fast``, ``torch.bfloat16``, ``(16, 32)``."""
    values = {**_torch_values(item), **_values(item)}
    return {name: hide(_describe(value))[:_LONGEST] for name, value in values.items()}


def params_hash(item: pytest.Item) -> int:
    """Equal for equal parameter values, in any process and whatever ids pytest gave them."""
    values = _values(item)
    text = "\0".join(_describe(values[name]) for name in sorted(values))
    return zlib.crc32(text.encode(errors="backslashreplace"))


def _values(item: pytest.Item) -> Mapping[str, object]:
    callspec = getattr(item, "callspec", None)
    return callspec.params if callspec else {}


def _torch_values(item: pytest.Item) -> dict[str, object]:
    """Those of torch's own ``@parametrize``, ``@dtypes`` and ``@ops``.

    torch makes a method for each case, which holds the values as a default argument.
    """
    if "torch.testing._internal.common_utils" not in sys.modules:
        return {}
    method = getattr(getattr(item, "cls", None), getattr(item, "originalname", ""), None)
    method = inspect.unwrap(method, stop=_is_torch_case) if callable(method) else None
    if method is None or not _is_torch_case(method):
        return {}
    return {name: _torch_name(value) for name, value in method.__defaults__[0].items()}


def _is_torch_case(function: Any) -> bool:
    if not (inspect.isfunction(function) and function.__defaults__):
        return False
    return function.__code__.co_varnames[1 : function.__code__.co_argcount] == ("param_kwargs",)


def _torch_name(value: object) -> object:
    """An OpInfo and its kin print as pages of text, and go by their names."""
    is_info = type(value).__module__.startswith("torch.testing._internal")
    return getattr(value, "name", value) if is_info else value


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
