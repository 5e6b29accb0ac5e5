"""Runs a kernel on CPU tensors in Triton's interpreter, without TRITON_INTERPRET.

That variable is read when Triton is imported, and then holds for the whole process. Here the
interpreter is switched on for one launch, so the same process can also compile and use a GPU.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
import types
from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITFunction

#: Interpreting replaces the functions of triton.language, which compiling needs as they were.
LANGUAGE_LOCK = threading.RLock()


def interpret(kernel: Any, programs: int, arguments: Sequence[Any]) -> None:
    import numpy

    # Imported while the language is replaced, the compiler would miss every later static_assert.
    import triton.compiler.code_generator  # noqa: F401
    from triton.runtime import interpreter

    def patch_tensor(tensor: Any, scope: Any) -> None:
        triton_patch_tensor(tensor, scope)
        # Triton 3.6 calls int() on an array of one element, which NumPy 2.4 refuses.
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    both_languages = types.SimpleNamespace(__globals__={"tl": tl, "core": tl.core})
    with LANGUAGE_LOCK, numpy.errstate(all="ignore"):
        triton_patch_tensor = interpreter._patch_lang_tensor
        scope = interpreter._patch_lang(both_languages)
        try:
            scope.set_attr(interpreter, "_patch_lang_tensor", patch_tensor)
            # A third of the time would go into overflow checks that only debugging looks at.
            builder = interpreter.interpreter_builder
            options = dataclasses.replace(builder.options, sanitize_overflow=False)
            scope.set_attr(builder, "options", options)
            scope.set_attr(JITFunction, "__call__", _call_interpreted)
            _interpreted(kernel.fn).run(*arguments, grid=(programs,), warmup=False)
        finally:
            scope.restore()


def _call_interpreted(self: Any, *arguments: Any, **keywords: Any) -> Any:
    return _interpreted(self.fn).rewrite()(*arguments, **keywords)


@functools.cache
def _interpreted(function: Any) -> Any:
    from triton.runtime.interpreter import InterpretedFunction

    return InterpretedFunction(function)
