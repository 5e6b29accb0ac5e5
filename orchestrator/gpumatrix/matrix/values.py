"""The kinds of value in a matrix file: how each is read, and what editors are told about it."""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Callable, Collection
from datetime import date
from typing import Annotated, Any

from packaging.utils import InvalidName, canonicalize_name
from pydantic import BeforeValidator, PlainValidator, WithJsonSchema

from gpumatrix.matrix.hardware import VENDORS, family_of
from gpumatrix.matrix.rule import Expect
from gpumatrix.matrix.source import Bare, Problem
from gpumatrix.matrix.versions import parse_range
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.tracks import BRANCH_HINT, is_branch_name
from gpumatrix.text import choices_hint

_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019"
_TRUE, _FALSE = ("true", "yes", "on"), ("false", "no", "off")
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_NAME = r"[\w.+][\w.+ /-]*"


def shown(value: object) -> str:
    """A value as an error quotes it."""
    text = str(value)
    return repr(text if len(text) <= 80 else f"{text[:77]}...")


def verbatim(value: object) -> str:
    if isinstance(value, dict):
        raise Problem("expected text, found a mapping", "put a value that holds ': ' in quotes")
    if isinstance(value, list):
        raise Problem("expected one value, found a list", "put text with brackets in quotes")
    if value is None:
        raise Problem("has no value", "give one, or remove it; quote a value that starts with '#'")
    if "\0" in str(value):
        raise Problem("holds a NUL character", "use single quotes, in which '\\0' is no escape")
    return str(value)


def text(value: object) -> str:
    if stripped := verbatim(value).strip():
        return stripped
    raise Problem("is empty", "give a value, or remove it")


def _exact(value: object) -> str:
    """Text that is compared with something, where a stray character would match nothing."""
    written = text(value)
    if isinstance(value, Bare) and written[0] in _CURLY_QUOTES:
        raise Problem(f"{shown(written)} is in typographic quotes", 'use plain quotes: "..."')
    return written


def name(value: object) -> str:
    if not re.fullmatch(_NAME, written := text(value)) or len(written) > 100:
        cause = f"{shown(written)} is not a usable name"
        raise Problem(cause, "use up to 100 letters, digits, '-', '_' and '.'")
    return written


def _branch(value: object) -> str:
    if not is_branch_name(written := _exact(value)):
        raise Problem(f"{shown(written)} is not a branch's name", BRANCH_HINT)
    return written


def _rule_id(value: object) -> str:
    if not (written := _exact(value)).isprintable() or len(written) > 200:
        raise Problem(f"{shown(written)} is not a usable id", "use one line of up to 200 letters")
    return written


def _path_pattern(value: object) -> str:
    path, separator, rest = _exact(value).partition("::")
    if "\n" in path + rest:
        raise Problem("holds several lines", "give several patterns as a list")
    if "[" not in path:  # parameter ids hold backslashes of their own
        path = path.replace("\\", "/")
    return re.sub(r"^(\./)+(?=.)", "", path) + separator + rest


def _inner_pattern(value: object) -> str:
    if (pattern := _path_pattern(value)).startswith(("/", "~")) or ".." in pattern.split("/"):
        hint = "give a pattern from the project's root, such as 'dumps/*.pt'"
        raise Problem(f"{shown(pattern)} is outside the project", hint)
    if any("**" in part and part != "**" for part in pattern.split("/")):
        hint = "write it between slashes, as in 'dumps/**/*.pt'"
        raise Problem(f"in {shown(pattern)}, ** stands for folders and is part of a name", hint)
    return pattern


def _one_of(what: str, choices: Collection[str]) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (word := text(value).lower()) not in choices:
            raise Problem(f"unknown {what} {shown(value)}", choices_hint(word, choices))
        return word

    return read


def _arch(value: object) -> str:
    word = text(value).lower()
    if nvidia := re.fullmatch(r"sm[_-]?(\d{2,3})[af]?", word):
        return f"sm_{nvidia[1]}"
    if re.fullmatch(r"gfx[0-9a-f]{3,4}", word) or family_of(word):
        return word
    raise Problem(f"unknown arch {shown(value)}", "write it like sm_90, gfx942 or pvc")


def _version_range(value: object) -> str:
    written = _exact(value)
    if isinstance(value, Bare) and re.fullmatch(r"\d+\.\d+0", written):
        raise Problem(
            f"{written} is ambiguous: YAML reads it as the number {float(written)}",
            f'write "{written}" in quotes for that series, or a range such as ">={written}"',
        )
    try:
        parse_range(written)
    except ValueError:
        hint = 'write it like "<2.7", ">=2.7,<2.9" or "2.7"'
        raise Problem(f"{shown(written)} is not a version range", hint) from None
    return written


def _package(value: object) -> str:
    try:
        return canonicalize_name(text(value), validate=True)
    except InvalidName:
        hint = "write the name as pip has it, and then the versions: {transformers: '>=5'}"
        raise Problem(f"{shown(value)} is not a package's name", hint) from None


def _some_packages(value: object) -> object:
    if value == {}:
        raise Problem("names no package", "give one, or remove the key")
    if isinstance(value, dict) and len(set(map(_package, value))) < len(value):
        raise Problem("names one package twice, in two spellings", "keep one of the two")
    return value


def _param(value: object) -> str:
    """The text that runner.params gives for the value that was meant."""
    if value is None:
        return "None"
    if isinstance(value, list):
        hint = 'a list means any of; write a tuple as Python prints it, in quotes: "(16, 32)"'
        raise Problem("a list inside a list", hint)
    if not isinstance(value, Bare):
        return verbatim(value)
    written = _exact(value)
    if (word := written.lower()) in ("true", "false"):
        return word.title()
    if word in _TRUE + _FALSE:
        hint = f'write {str(word in _TRUE).lower()} for the boolean, or "{written}" for the text'
        raise Problem(f"'{written}' is ambiguous", hint)
    if re.fullmatch(r"[-+]?(0\d+|0x[0-9a-f]+|\d+(_\d+)+)", word):
        hint = f'write a number in plain decimal digits, or "{written}" for the text'
        raise Problem(f"{written} is ambiguous", hint)
    if written.count("(") != written.count(")"):
        raise Problem(f"{shown(written)} was cut at a comma", 'put a tuple in quotes: "(16, 32)"')
    return written


def _regex(value: object) -> str:
    _exact(value)
    # A block scalar ends in a newline that no message has.
    pattern = verbatim(value).rstrip("\n")
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        cause = f"{shown(pattern)} is not a regular expression: {error}"
        raise Problem(cause, "put a backslash before ( [ * + ?, inside single quotes") from None
    return pattern


def _flag(value: object) -> bool:
    if (word := text(value).lower()) not in _TRUE + _FALSE:
        raise Problem(f"{shown(value)} is neither true nor false", "write true or false")
    return word in _TRUE


def _day(value: object) -> date:
    written = text(value)
    hint = "write the year first: 2027-01-31"
    if found := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)([T ]\d\d?:\d\d.*)?", written):
        try:
            return date(int(found[1]), int(found[2]), int(found[3]))
        except ValueError as error:
            raise Problem(f"{shown(written)} is not a date: {error}", hint) from None
    if re.fullmatch(r"\d\d?[-/.]\d\d?[-/.]\d{2,4}", written):
        raise Problem(
            f"{shown(written)} is ambiguous: such dates are written day first and month first", hint
        )
    raise Problem(f"{shown(written)} is not a date", hint)


def _positive(value: object) -> float:
    try:
        number = float(text(value))
    except Problem:
        raise
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise Problem(f"{shown(value)} is not a number above 0", "write it like 30 or 2.5")
    return number


def _count(value: object) -> int:
    if not (number := _positive(value)).is_integer():
        raise Problem(f"{shown(value)} is not a whole number", "use 1 or more")
    return int(number)


def _seconds(value: object) -> float:
    if found := re.fullmatch(r"([\d.]+) *(s|m|min|h)", text(value).lower()):
        return _positive(found[1]) * _UNITS[found[2]]
    try:
        return _positive(value)
    except Problem:
        hint = "give seconds above 0, or a unit: 90, 90s, 5m, 1h"
        raise Problem(f"{shown(value)} is not a duration", hint) from None


def _share(value: object) -> float:
    written = text(value)
    if written.endswith("%"):
        return _positive(written[:-1]) / 100
    if (number := _positive(written)) >= 1:
        raise Problem(f"{written} is ambiguous", "write a share such as 0.03, or 3%")
    return number


def _slowdown(value: object) -> float:
    """A bare number from a half up may as well be meant as a percentage, or as a factor."""
    written, hint = text(value), "write 10% or 0.1 for a time that may grow by a tenth, to 1.1x"
    if not (found := re.fullmatch(r"\+?([0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)\s*(%?)", written)):
        raise Problem(f"{shown(written)} is not a percentage", hint)
    if not found[2] and float(found[1]) >= 0.5:
        raise Problem(f"{written} is ambiguous", hint)
    if not (share := round(float(found[1]) / (100 if found[2] else 1), 9)):
        raise Problem(f"{written} accepts no slowdown", hint)
    return share


def _probability(value: object) -> float:
    if (share := _share(value)) > 0.5:
        raise Problem(f"{shown(value)} is too high", "use a share up to 0.5, such as 0.01")
    return share


def _format_version(value: object) -> int:
    if text(value) not in ("1", "1.0"):
        raise Problem(f"unknown version {shown(value)}", "this gpumatrix reads 'version: 1'")
    return 1


def _variable(value: object) -> str:
    if not re.fullmatch(r"[^\s=]+", written := text(value)):
        raise Problem(f"{shown(written)} cannot name a variable", "write 'NAME: value'")
    return written


def listed(value: object) -> object:
    """A single value stands for a list of it."""
    return value if isinstance(value, list) else [value]


def _some(value: object) -> object:
    if value == []:
        raise Problem("an empty list matches nothing", "give a value, or remove the key")
    return listed(value)


def _names(value: object) -> object:
    """No name holds a comma, so "L4, H100" is two, as on the command line."""
    return value.split(",") if isinstance(value, str) else listed(value)


def _arguments(value: object) -> object:
    try:
        return shlex.split(value) if isinstance(value, str) else listed(value)
    except ValueError as error:
        raise Problem(f"cannot split {shown(value)}: {error}", "give a list") from None


def _read(reader: Callable[[Any], object], **schema: Any) -> Any:
    return PlainValidator(reader, json_schema_input_type=Annotated[Any, WithJsonSchema(schema)])


def _list(splitter: Callable[[Any], object], member: Any) -> Any:
    return BeforeValidator(splitter, json_schema_input_type=member | list[member])


def _words(choices: Collection[str]) -> list[dict[str, Any]]:
    """Editors complete from the enum; the pattern lets any case pass, as the loader does."""
    any_case = "|".join("".join(f"[{c}{c.upper()}]" for c in word) for word in choices)
    return [{"enum": list(choices)}, {"type": "string", "pattern": f"^({any_case})$"}]


_SCALAR = ["string", "number", "boolean"]
_NUMERIC = ["number", "string"]
_KINDS = ("test", "benchmark")
_AUTOTUNES = tuple(mode.value for mode in Autotune)
_EXPECTS = tuple(expect.value for expect in Expect)

Text = Annotated[str, _read(text, type=_SCALAR)]
Verbatim = Annotated[str, _read(verbatim, type=_SCALAR)]
Name = Annotated[str, _read(name, type=_SCALAR)]
Branch = Annotated[str, _read(_branch, type=_SCALAR)]
RuleId = Annotated[str, _read(_rule_id, type=_SCALAR)]
Pattern = Annotated[str, _read(_path_pattern, type=_SCALAR)]
InnerPattern = Annotated[str, _read(_inner_pattern, type=_SCALAR)]
Tuning = Annotated[str, _read(_one_of("autotune", _AUTOTUNES), anyOf=_words(_AUTOTUNES))]
Vendor = Annotated[str, _read(_one_of("vendor", VENDORS), anyOf=_words(VENDORS))]
Kind = Annotated[str, _read(_one_of("kind", _KINDS), anyOf=_words(_KINDS))]
Expectation = Annotated[str, _read(_one_of("expectation", _EXPECTS), anyOf=_words(_EXPECTS))]
Arch = Annotated[str, _read(_arch, type="string", examples=["sm_90", "gfx942"])]
Range = Annotated[str, _read(_version_range, type=_NUMERIC, examples=["<2.7", ">=2.7,<2.9"])]
Param = Annotated[str, _read(_param, type=[*_SCALAR, "null"])]
Regex = Annotated[str, _read(_regex, type=_SCALAR)]
Flag = Annotated[bool, _read(_flag, anyOf=[{"type": "boolean"}, *_words(_TRUE + _FALSE)[1:]])]
Day = Annotated[date, _read(_day, type="string", pattern=r"^\d{4}[-/.]\d\d?[-/.]\d\d?")]
Positive = Annotated[float, _read(_positive, type=_NUMERIC, exclusiveMinimum=0)]
Count = Annotated[int, _read(_count, type=["integer", "string"], minimum=1)]
Seconds = Annotated[float, _read(_seconds, type=_NUMERIC, exclusiveMinimum=0, examples=[90, "5m"])]
Share = Annotated[float, _read(_share, type=_NUMERIC, exclusiveMinimum=0, exclusiveMaximum=1)]
Slowdown = Annotated[
    float, _read(_slowdown, type=_NUMERIC, exclusiveMinimum=0, exclusiveMaximum=0.5)
]
Probability = Annotated[float, _read(_probability, type=_NUMERIC, exclusiveMinimum=0, maximum=0.5)]
FormatVersion = Annotated[int, _read(_format_version, enum=[1, "1", "1.0"])]
Variable = Annotated[str, _read(_variable, type="string")]

Texts = Annotated[tuple[Text, ...], _list(listed, Text)]
Names = Annotated[tuple[Name, ...], _list(_names, Name)]
Arguments = Annotated[tuple[Verbatim, ...], _list(_arguments, Verbatim)]
Patterns = Annotated[tuple[Pattern, ...], _list(listed, Pattern)]
InnerPatterns = Annotated[tuple[InnerPattern, ...], _list(listed, InnerPattern)]
SomeVerbatim = Annotated[tuple[Verbatim, ...], _list(_some, Verbatim)]
SomePatterns = Annotated[tuple[Pattern, ...], _list(_some, Pattern)]
SomeNames = Annotated[tuple[Name, ...], _list(lambda v: _some(_names(v)), Name)]
Vendors = Annotated[tuple[Vendor, ...], _list(lambda v: _some(_names(v)), Vendor)]
Archs = Annotated[tuple[Arch, ...], _list(lambda v: _some(_names(v)), Arch)]
Ranges = Annotated[tuple[Range, ...], _list(_some, Range)]
Package = Annotated[str, _read(_package, type="string")]
PackageRanges = Annotated[dict[Package, Ranges], BeforeValidator(_some_packages)]
Params = Annotated[tuple[Param, ...], _list(_some, Param)]
