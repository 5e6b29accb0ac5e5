"""Text from tests made safe to store and to show, and numbers and names put into words."""

import difflib
import math
import re
import signal
from collections.abc import Collection
from functools import lru_cache

_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
# Everything that XML, PostgreSQL, UTF-8 or a terminal cannot take as plain text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Write control characters and lone surrogates as escapes; tabs and newlines stay."""
    if type(text) is str and text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text)


def clip(text: str, limit: int) -> str:
    """Keep the head and the tail of a text that is longer than ``limit`` characters."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half} characters left out ...]\n{text[-half:]}"


def clean(text: str, limit: int) -> str:
    """Bounded, colourless, printable text."""
    return printable(_ANSI.sub("", clip(text, limit)).replace("\r\n", "\n"))


def first_line(text: str) -> str:
    """The first line. A lone "AssertionError:", with which NumPy starts, gets the next one too."""
    line, _, rest = text.strip().partition("\n")
    if rest and re.fullmatch(r"[\w.]+:\s*", line):
        return " ".join([line.rstrip(), rest.strip().partition("\n")[0]])
    return line


def file_of(test: str) -> str:
    """The path in a node id, or in a pattern over node ids."""
    return test.partition("::")[0]


def function_of(test: str) -> str:
    """A node id without its parameters. A bracket in its path stays."""
    file, separator, name = test.partition("::")
    return file + separator + name.partition("[")[0]


@lru_cache(maxsize=1 << 16)
def by_number(text: str) -> str:
    """A key that sorts "n=64" before "n=128". A point between digits begins a fraction."""
    return re.sub(r"([0-9]+)(\.[0-9]+)?", lambda m: f"{len(m[1]):02}{m[0]}", text)


def count(number: int, noun: str) -> str:
    """``count(1200, "test")`` is "1,200 tests"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def choices_hint(text: str, choices: Collection[str]) -> str:
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(text[:80].casefold(), folded, n=1, cutoff=0.7)
    listed = f"use one of {', '.join(list(choices)[:30])}" if choices else "none is defined"
    return f"did you mean '{folded[close[0]]}'? Otherwise {listed}" if close else listed


def figure(value: float | None) -> str:
    """At least three significant digits, without an exponent."""
    if value is None or not math.isfinite(value):
        return ""
    size = abs(float(f"{value:.3g}"))
    decimals = 0 if size >= 100 or size == 0 else min(6, 2 - math.floor(math.log10(size)))
    return f"{value:,.{decimals}f}"


def size(length: int) -> str:
    """A number of bytes: "17 B", "1.5 KiB", "64 MiB"."""
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if length >> shift:
            return f"{round(length / (1 << shift), 1):g} {unit}"
    return f"{length} B"


def duration(seconds: float) -> str:
    if not math.isfinite(seconds):
        return ""
    if seconds >= 3600:
        return f"{int(seconds // 3600)} h {int(seconds % 3600 // 60)} min"
    if seconds >= 120:
        return f"{int(seconds // 60)} min {int(seconds % 60)} s"
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)):
        if seconds >= 0.9995 * size:  # what would round to 1,000 of the next unit
            return f"{figure(seconds / size)} {unit}"
    return "0 s"


def describe_exit(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    try:
        return f"was killed by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    except ValueError:
        return f"was killed by signal {-code}"
