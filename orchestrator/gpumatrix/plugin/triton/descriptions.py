"""Texts for tuning keys and configs that are the same in every process."""

from __future__ import annotations

import enum
from typing import Any

from triton.language.core import constexpr, dtype

from gpumatrix.plugin.triton.identity import innermost, kernel_id


class _UnstableError(Exception):
    """A value is known only by its address."""


def describe(value: object) -> str | None:
    """None if the value holds something that other processes could not recognise."""
    try:
        return _text(value)
    except _UnstableError:
        return None


def describe_config(config: Any) -> str | None:
    hook = config.pre_hook
    named = {"pre_hook": getattr(hook, "__qualname__", type(hook).__qualname__)} if hook else {}
    return describe({**config.all_kwargs(), **named})


def _text(value: Any) -> str:
    if isinstance(value, constexpr):
        return _text(value.value)
    if value is None or isinstance(value, (str, int, float, enum.Enum, dtype)):
        return repr(value)
    if isinstance(value, (tuple, list)):  # Triton's own cache turns the one into the other
        return f"({', '.join(map(_text, value))})"
    if isinstance(value, dict):
        return ", ".join(sorted(f"{name}={_text(item)}" for name, item in value.items()))
    if hasattr(value, "data_ptr"):  # a tensor, whose text would wait for the device
        raise _UnstableError
    if hasattr(getattr(innermost(value), "fn", value), "__qualname__"):
        return str(kernel_id(value))
    if " at 0x" in (text := repr(value)):
        raise _UnstableError
    return text
