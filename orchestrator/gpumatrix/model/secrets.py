"""Values that tests are given, and that nothing may keep or show."""

from __future__ import annotations

import dataclasses
import html
import json
import re
from collections.abc import Iterator, Mapping
from enum import Enum
from itertools import takewhile
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

from gpumatrix.model.devices import Facts
from gpumatrix.model.fingerprint import Fingerprint
from gpumatrix.model.keys import Target
from gpumatrix.text import printable

T = TypeVar("T")

#: Hiding anything shorter would garble all text, and show the value by the gaps that it leaves.
SHORTEST = 4
_SHORTEST_LINE = 8
_SWITCHES = ("true", "false", "none")
# How pytest and gpumatrix mark the place where they have left text out.
_GAP_BEGINS = ("...", "\n[... ")
_GAP_ENDS = ("...", "...]\n")
# These hold names that the driver has given, and nothing that a test has said.
_KEPT_TYPES = (Enum, Facts, Fingerprint, Target)
_KEPT_FIELDS = ("device", "purpose", "rootdir", "packed")  # the last only goes on to a worker
# A setting may be passed like a secret, and must not change the name of a file of tests.
_TEST_FILE = re.compile(r"[\w./-]+\.py(?=::|$)")


class Secrets:
    """Replaces each value by ``${NAME}``: as it is, escaped, and cut short at an ellipsis.

    A value that a test has encoded, as in base64, is not recognised. ``repr`` gives names only.
    """

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self._values = dict(values or {})
        spellings = {
            spelling: f"${{{name}}}"
            for name, value in sorted(self._values.items())
            for spelling in _spellings(value)
        }
        self._stand_ins = dict(sorted(spellings.items(), key=lambda pair: -len(pair[0])))
        # A stand-in is matched too, and kept, so that hiding twice changes nothing.
        self._whole = "|".join(map(re.escape, [*set(spellings.values()), *self._stand_ins]))

    def __bool__(self) -> bool:
        return bool(self._stand_ins)

    def __repr__(self) -> str:
        return f"Secrets({', '.join(sorted(self._values))})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secrets) and self._values == other._values

    def __hash__(self) -> int:
        return hash(frozenset(self._values))

    def __or__(self, other: Secrets) -> Secrets:
        known = other._values.items() <= self._values.items()
        return self if known else Secrets(self._values | other._values)

    def hide(self, text: str) -> str:
        if not self._stand_ins:
            return text
        file = found[0] if (found := _TEST_FILE.match(text)) else ""
        text = text[len(file) :]
        text = re.sub(self._whole, lambda found: self._stand_ins.get(found[0], found[0]), text)
        return file + _hide_cut(text, self._stand_ins)

    def hide_in(self, value: T) -> T:
        """A message with all its text hidden, at any depth. A file's bytes keep their number."""
        return self._hidden(value) if self._stand_ins else value

    def _hidden(self, value: Any) -> Any:
        if isinstance(value, _KEPT_TYPES):
            return value
        if isinstance(value, str):
            return self.hide(value)
        if isinstance(value, bytes):
            return self._hide_bytes(value)
        if isinstance(value, Mapping):
            return {self._hidden(key): self._hidden(member) for key, member in value.items()}
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value) if field.init]
            return dataclasses.replace(value, **self._hidden_fields(value, names))
        if hasattr(value, "_fields"):
            return value._replace(**self._hidden_fields(value, value._fields))
        if isinstance(value, tuple | list | set | frozenset):
            return type(value)(map(self._hidden, value))
        return value

    def _hide_bytes(self, data: bytes) -> bytes:
        # Latin-1 has one character for each byte.
        encoded = (one.encode(errors="surrogateescape") for one in self._stand_ins)
        spellings = dict.fromkeys(one.decode("latin-1") for one in encoded)
        text = data.decode("latin-1")
        for spelling in spellings:
            text = text.replace(spelling, "*" * len(spelling))
        return _hide_cut(text, spellings).encode("latin-1")

    def _hidden_fields(self, value: object, names: list[str]) -> dict[str, Any]:
        return {n: self._hidden(getattr(value, n)) for n in names if n not in _KEPT_FIELDS}


def _spellings(value: str) -> Iterator[str]:
    """pytest indents and marks each line of a message, so each line also counts by itself."""
    if len(value.strip()) < SHORTEST or value.strip().lower() in _SWITCHES:
        return
    lines = (line.strip() for line in value.splitlines())
    for text in {value.strip(), *(line for line in lines if len(line) >= _SHORTEST_LINE)}:
        data = text.encode(errors="surrogateescape")
        escaped = {*_reprs(text), repr(data)[2:-1]}
        yield from (text, printable(text), json.dumps(text)[1:-1], quote(data), quote_plus(data))
        yield from (html.escape(text), html.escape(text, quote=False), *escaped)
        yield text.encode("unicode_escape").decode()  # in a test's id
        yield from (twice for once in escaped for twice in _reprs(once))


def _reprs(text: str) -> tuple[str, str]:
    """Whether a quote is escaped depends on the rest of the string that holds it."""
    return repr(text)[1:-1], repr(f'"{text}')[2:-1]


def _hide_cut(text: str, stand_ins: Mapping[str, str | None]) -> str:
    """Hide what is left of secrets on either side of a gap. Without a stand-in, by stars."""
    for secret, stand_in in stand_ins.items() if "..." in text else ():
        text = _hide_beginnings(text, secret, stand_in, _GAP_BEGINS)
        if secret[-SHORTEST:] in text:  # an end is a beginning of the reversed text
            gaps = tuple(gap[::-1] for gap in _GAP_ENDS)
            text = _hide_beginnings(text[::-1], secret[::-1], stand_in and stand_in[::-1], gaps)[
                ::-1
            ]
    return text


def _hide_beginnings(text: str, secret: str, stand_in: str | None, gaps: tuple[str, ...]) -> str:
    """Replace each beginning of ``secret`` that runs up to one of ``gaps``."""
    kept, done, start = [], 0, 0
    while (start := text.find(secret[:SHORTEST], start)) >= 0:
        pairs = zip(text[start : start + len(secret)], secret, strict=False)
        longest = start + len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        ends = (end for end in range(longest, start + SHORTEST - 1, -1))
        if end := next((end for end in ends if text.startswith(gaps, end)), None):
            kept += [text[done:start], stand_in or "*" * (end - start)]
            done = end
        start = end or start + 1
    return "".join([*kept, text[done:]])
