"""Takes a failure's message apart: its words, its numbers and the size of the error.

What differs between two processes or two checkouts that go wrong in the same way is left out.
This is the one place that knows how NumPy, torch, Triton and pytest word their failures.
"""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

_DECIMAL = r"\d+(?:\.\d*)?(?:[eE][-+]?\d+)?"
_FOLDER = r"""(?x)
    (?<=')/[^'\n]*(?=/) | (?<=")/[^"\n]*(?=/)
  | (?<![\w)\]/.~+@-])(?:\.\.\.[\w.~+@-]*)?(?:/[\w.~+@-]+)+(?=/)
"""
_INCIDENTAL = r"""(?x)
    0x(?:0000[0-9a-fA-F]{12}|[0-9a-fA-F]{9,15})\b                # an address, but no float's bits
  | (?: (?<=at\ ) | (?<=address\ ) | (?<=[\[(]) ) 0x[0-9a-fA-F]{6,}(?![0-9a-fA-F,])
  | (?:\b0x[0-9a-f]*)?\.\.\.[0-9a-fx]+(?=>)                      # a shortened address
  | (?<![\w.])(?:9|[12]\d)\d{13}(?!\w|\.\d)                      # one from data_ptr() or id()
  | \b[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}\b           # a hash or a UUID
  | (?<![a-z])tmp[a-z0-9_]{8}(?![a-z0-9]) | (?<=/)\w*[a-z0-9_]{8}(?=\.tmp\b)
  | \b\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*
  | (?: (?<=\.[ch]) | (?<=\.py) | (?<=\.c[cu]) | (?<=\.[ch]pp) | (?<=\.cuh) | (?<=\.hip) )
    (?: :\d+(?::\d+)? | \(\d+\) )                                # a line, and its column
  | ^at\ \d+:\d+:\n(?:.*\n){0,12}?(?=.*\n\ *\^$)                 # Triton's lines before a fault
  | (?<=localhost):\d+ | (?<=127\.0\.0\.1):\d+
  | \b(?i:line|pid|process|port|seed)[ =]\d+ | \b(?:cuda|xpu):\d+ | \bGPU\ \d+ | \bgw\d+
  | \bid='\d+' | \(\d+\ lines?\ hidden\) | \(\d+\ sub-exceptions?\)
  | ^Falsifying\ example:(?s:.*)                                 # Hypothesis's random input
"""
# The values of an array, a tensor or a list of floats, which may be cut off anywhere.
_VALUES = (
    r"(?:(?<=array\()|(?<=tensor\()|(?=\[+\s*-?\d+\.))\[+"
    r"(?:[-+\d\s.,\[\]ej]|\\n|nan|inf|True|False|(?<=\.\.\.)[a-z]+|[A-Za-z\\]{1,4}(?=\.\.\.))*"
)
_MISMATCHED = r"Mismatched elements: (\d{1,30}) / (\d{1,30})(?: \(.*%\))?"
_DIFFERENCE = (
    r"(?:(?:Max|Greatest) )?(?i:(absolute|relative)) difference(?: among violations)?: "
    rf"({_DECIMAL}|nan|-?inf)(?: at index (?:\(.*?\)|\d+))?"
)
# Where the size of the error is given, these only show examples of it.
_EXAMPLES = r"""(?mx)
    ^\ *(?:First\ \d+\ mismatches\ are\ at\ indices|Mismatch\ at\ index|Mismatch\ at\ indices):$
  | ^\ *\[[\d,\ ]+\]:\ .*\(\w+\)$ | ^Expected\ \S+\ but\ got\ \S+$
  | ^\ (?:ACTUAL|DESIRED|x|y):\ array\(.*(?:\n\ \ .*|\n$)*
  | ^assert\ .*approx.* | ^.*\ \|\ .*\ \|\ .* | ^.*Full\ output\ truncated.*
"""


class ErrorSize(NamedTuple):
    """How far off a comparison of arrays was. None is what it did not say; NaN is infinite."""

    mismatched: int | None = None
    elements: int | None = None
    absolute: float | None = None  # the greatest difference
    relative: float | None = None

    def __str__(self) -> str:
        parts = [f"{self.mismatched:,} of {self.elements:,} differ"] if self.elements else []
        parts += [f"by up to {self.absolute:.3g}"] if self.absolute is not None else []
        return ", ".join(parts)


class Masked(NamedTuple):
    text: str  # single-spaced, with "N" for each number
    numbers: tuple[str, ...]  # as they were printed; an array gives a few that sum it up
    size: ErrorSize | None


def mask(message: str, folders: Iterable[str] = ()) -> Masked:
    """``folders`` are those that differ between checkouts, whatever characters they hold."""
    for folder in sorted({f.rstrip("/") for f in folders} - {""}, key=len, reverse=True):
        for spelling in (folder, repr(folder)[1:-1], quote(folder, errors="surrogateescape")):
            message = message.replace(spelling, "/project")
    message = re.sub(_INCIDENTAL, "_", re.sub(_FOLDER, "", message), flags=re.MULTILINE)
    message = message.replace('"', "'")  # repr chooses its quotes by what a folder's name holds
    if size := _size(message):
        message = re.sub(f"{_MISMATCHED}|{_DIFFERENCE}", "", re.sub(_EXAMPLES, "", message))
    numbers: list[str] = []

    def take(match: re.Match[str]) -> str:
        if match["values"] is None:
            numbers.append(match[0])
            return "N"
        if size:
            return "[...] "
        numbers.extend(_magnitudes(match[0]))
        return f"[...{''.join(word for word in ('nan', 'inf') if word in match[0])}] "

    text = re.sub(rf"(?P<values>{_VALUES})|(?<![\w.])-?{_DECIMAL}", take, message)
    return Masked(" ".join(text.split()), tuple(numbers), size)


def _size(message: str) -> ErrorSize | None:
    counts = re.search(_MISMATCHED, message)
    greatest: dict[str, float] = {}
    for which, printed in re.findall(_DIFFERENCE, message):
        value = math.inf if printed == "nan" else abs(float(printed))
        greatest[which.lower()] = max(value, greatest.get(which.lower(), 0.0))
    if not (counts or greatest):
        return None
    mismatched, elements = (int(counts[1]), int(counts[2])) if counts else (None, None)
    return ErrorSize(mismatched, elements, greatest.get("absolute"), greatest.get("relative"))


def _magnitudes(values: str) -> list[str]:
    """The largest size, the mean size, and the share of NaN and infinity if there is any.

    Flags give the odds of True, which also move far when few wrong ones turn into many.
    """
    whole = re.sub(r"[^\s,\[\]]*\.\.\.[^\s,\[\]]*", " ", values)  # not what was cut in two
    true, false = whole.count("True"), whole.count("False")
    if true or false:
        return [f"{(true + 0.5) / (false + 0.5):e}"]
    sizes = [float(number) for number in re.findall(_DECIMAL, whole)]
    odd = len(re.findall("nan|inf", whole))
    figures = [max(sizes, default=0.0), sum(sizes) / (len(sizes) or 1)]
    return [f"{figure:e}" for figure in figures + ([odd / (odd + len(sizes))] if odd else [])]
