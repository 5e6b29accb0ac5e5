"""Finds, before the lease, where each of the project's kernels ends in its file.

Triton asks ``inspect`` for the source of every kernel that is defined, and ``inspect`` tokenizes it
for that. In a large library this is a third of the time that its own modules take to import.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import tokenize
from collections.abc import Sequence


def find_ahead(files: Sequence[str]) -> None:
    """Answers are kept by the text itself, so a file that changes is simply read as usual."""
    getblock, lengths = inspect.getblock, {}
    for file in files:
        with contextlib.suppress(OSError, SyntaxError, ValueError, tokenize.TokenError):
            with tokenize.open(file) as text:
                lines = tuple(text)
            for start in range(1, len(lines)):
                if lines[start].startswith("@triton.") and not lines[start - 1].strip():
                    lengths[lines[start:]] = len(getblock(lines[start:]))

    @functools.wraps(getblock)
    def known(lines: Sequence[str]) -> Sequence[str]:
        length = lengths.get(tuple(lines))
        return getblock(lines) if length is None else lines[:length]

    if lengths:
        inspect.getblock = known  # type: ignore[assignment]
