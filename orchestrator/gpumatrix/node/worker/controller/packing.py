"""Data between pytest processes: built-in types only, so that reading it imports nothing."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable
from io import BytesIO
from pickle import Pickler, loads  # bound here: tests patch what they like
from typing import Any

_PROTOCOL = 5
_PLAIN = (int, float, str, bytes, dict, list, tuple, set, frozenset)


class _PlainPickler(Pickler):
    def reducer_override(self, obj: Any) -> Any:
        """Called for all but the exact built-in types."""
        if any(obj is kind for kind in _PLAIN):
            return NotImplemented
        kind: Callable[[Any], object] = next((k for k in _PLAIN if isinstance(obj, k)), str)
        try:
            value = kind(obj)
        except Exception:
            kind, value = str, object.__repr__(obj)
        # A string's subclass may hand back itself.
        return kind, (str.__str__(value) if isinstance(value, str) else value,)


def pack(value: object) -> bytes:
    """A subclass of a built-in type arrives as that type, and any other object as its text."""
    buffer = BytesIO()
    _PlainPickler(buffer, _PROTOCOL).dump(value)
    return buffer.getvalue()


def unpack(data: bytes) -> Any:
    return loads(data)


def seal(value: object) -> bytes:
    """For what is never shown or stored. An agent hides secrets in ``pack``'s data, not in this."""
    return zlib.compress(pack(value), 1)


def unseal(data: bytes) -> Any:
    return loads(zlib.decompress(data))


def moved(value: Any, old: str, new: str) -> Any:
    """``value`` with each path under the folder ``old`` moved to ``new``, at any depth."""
    if old == new:
        return value
    if isinstance(value, str):
        parts = value.split(os.pathsep)
        inside = (new + p[len(old) :] if f"{p}/".startswith(f"{old}/") else p for p in parts)
        return os.pathsep.join(inside)
    if isinstance(value, dict):
        return {moved(key, old, new): moved(member, old, new) for key, member in value.items()}
    if isinstance(value, list | tuple | set):
        return type(value)(moved(member, old, new) for member in value)
    return value
