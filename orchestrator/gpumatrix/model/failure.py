"""Tells when tests have gone wrong in the same way."""

from __future__ import annotations

import re

from gpumatrix.model import BAD_OUTCOMES, Outcome
from gpumatrix.text import first_line

_VARYING = (
    (re.compile(r"0x[0-9a-fA-F]+"), "0x?"),
    (re.compile(r"(?<![\w.])/(?:[\w.@+-]+/)+[\w.@+-]*"), "PATH"),
    (re.compile(r"(?<![\w.?])-?\d+(?:\.\d*)?(?:e[+-]?\d+)?(?![\w?])"), "N"),
)
_OUT_OF_MEMORY = re.compile(
    r"out[ _]?of[ _]?memory|_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|RESOURCE_EXHAUSTED",
    re.IGNORECASE,
)


def cause_of(outcome: Outcome, message: str) -> str:
    """The first line of the message, without the numbers, addresses and paths that vary."""
    if outcome not in BAD_OUTCOMES:
        return ""
    line = first_line(message)[:300]
    for pattern, stand_in in _VARYING:
        line = pattern.sub(stand_in, line)
    return f"{outcome}: {line}"


def is_out_of_memory(message: str) -> bool:
    return _OUT_OF_MEMORY.search(message) is not None
