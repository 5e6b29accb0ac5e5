"""YAML as a bounded tree that remembers its lines and leaves every value as it was written.

YAML's own typing would turn ``2.10`` into 2.1 and ``no`` into false before anyone could ask
what was meant, and its loaders keep the last of two equal keys without a word.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

DEEPEST = 20
#: The tree's weight with every alias written out: its characters, and 16 for each value.
HEAVIEST = 8 << 20
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_PLAIN_TAGS = {None, *(f"tag:yaml.org,2002:{t}" for t in ("map", "seq", "int", "float", "bool"))}
_TEXT_TAGS = {"!", "tag:yaml.org,2002:str"}
_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")
# Text pasted from a web page or a chat has these where its author typed a space.
_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f]")


class Problem(ValueError):
    """A cause and a hint. Whoever knows the place adds it."""

    def __init__(self, cause: str, hint: str | None = None, line: int = 0) -> None:
        super().__init__(cause)
        self.cause, self.hint, self.line = cause, hint, line


class Bare(str):
    """A value that was written without quotes."""

    __slots__ = ()


@dataclass(slots=True)
class Node:
    value: str | list[Node] | dict[str, Node] | None
    line: int  # in a mapping, the key's
    weight: int = 16
    depth: int = 0
    blank: bool = False  # nothing was written, not even "null"

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [member.plain() for member in self.value]
        if isinstance(self.value, dict):
            return {key: member.plain() for key, member in self.value.items()}
        return self.value

    def at(self, place: Sequence[str | int]) -> Node:
        """The node at ``place``, or the nearest one above it."""
        for step in place[:1]:
            if isinstance(self.value, dict) and isinstance(step, str) and step in self.value:
                return self.value[step].at(place[1:])
            if isinstance(self.value, list) and isinstance(step, int) and step < len(self.value):
                return self.value[step].at(place[1:])
            if step == 0:  # a single value that stands for a list
                return self.at(place[1:])
        return self


def read_tree(content: bytes) -> Node:
    text = decode(content)
    try:
        return _Composer(text).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_problem(error, text.split("\n")) from None


def decode(content: bytes) -> str:
    encoding = next((name for bom, name in _ENCODINGS if content.startswith(bom)), "utf-8-sig")
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{error.object[error.start]:02x} is not {encoding.removesuffix('-sig')}"
        raise Problem(cause, "save the file as UTF-8", line) from None
    text = re.sub(r"\r+\n?", "\n", text).replace("\ufeff", "").rstrip("\x1a")
    if found := _UNPRINTABLE.search(text):
        cause = f"the control character U+{ord(found.group()):04X}"
        line = text.count("\n", 0, found.start()) + 1
        raise Problem(cause, "remove it, and save the file as UTF-8", line)
    text = _ODD_SPACE.sub(" ", text)
    # Editors leave tabs on blank lines and before comments, where YAML has no use for them.
    return re.sub(r"(?m)^[ \t]+(?=#|$)", lambda blank: blank.group().replace("\t", " "), text)


class _Composer:
    def __init__(self, text: str) -> None:
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        self._events: Iterator[Any] = yaml.parse(text, Loader=loader)
        self._anchors: dict[str, Node] = {}
        self._weight = 0

    def document(self) -> Node:
        root = Node(None, 1)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                node = self._node(next(self._events), 0)
                if node.value is not None and root.value is not None:
                    raise Problem("a second YAML document", "remove the '---'", _line(event))
                root = root if node.value is None else node
        return root

    def _node(self, event: Any, depth: int) -> Node:
        line, before = _line(event), self._weight
        if isinstance(event, yaml.AliasEvent):
            node = self._alias(str(event.anchor), line)
            self._spend(node.weight, depth + node.depth, line)
            return node
        if event.tag not in _PLAIN_TAGS and event.tag not in _TEXT_TAGS:
            cause = f"YAML reads '{event.tag}' as a tag"
            raise Problem(cause, "put a value that starts with '!' in quotes", line)
        self._spend(16 + len(getattr(event, "value", "")), depth, line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(_scalar(event), line, blank=not event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            members = list(self._members(depth))
            node = Node(members, line, depth=1 + max((m.depth for m in members), default=0))
        else:
            pairs = _mapping(self._members(depth))
            node = Node(pairs, line, depth=1 + max((m.depth for m in pairs.values()), default=0))
        node.weight = self._weight - before
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _members(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _alias(self, anchor: str, line: int) -> Node:
        if anchor not in self._anchors:
            raise Problem(
                f"YAML reads '*{anchor}' as an alias, but no anchor '&{anchor}' ends before it",
                "put a pattern that starts with '*' in quotes",
                line,
            )
        return self._anchors[anchor]

    def _spend(self, weight: int, depth: int, line: int) -> None:
        self._weight += weight
        if depth > DEEPEST:
            raise _too_deep(line)
        if self._weight > HEAVIEST:
            cause = f"too large with its aliases written out: over {HEAVIEST >> 20} MiB"
            raise Problem(cause, "use fewer values, and no aliases of aliases", line)


def _too_deep(line: int) -> Problem:
    return Problem(f"nested more than {DEEPEST} deep", "a matrix needs six levels", line)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: yaml.ScalarEvent) -> str | None:
    if event.style or event.tag in _TEXT_TAGS:
        return str(event.value)
    return None if event.value in _NULLS else Bare(event.value)


def _mapping(members: Iterator[Node]) -> dict[str, Node]:
    pairs: dict[str, Node] = {}
    for key in members:
        value = next(members)
        if not isinstance(key.value, str):
            raise Problem("a key must be a name", "put it in quotes", key.line)
        name = key.value.strip()
        if name in pairs:
            cause = f"duplicate key '{name}', first given on line {pairs[name].line}"
            hint = "keep one, or give a list of values; a new rule starts with '- '"
            raise Problem(cause, hint, key.line)
        pairs[name] = replace(value, line=key.line)
    if merge := pairs.pop("<<", None):
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            if not isinstance(source.value, dict):
                raise Problem("'<<' merges mappings only", "write '<<: *anchor'", merge.line)
            pairs = {**source.value, **pairs}
    return pairs


_SYNTAX_HINTS = (
    (r"^(<{7}|={7}|>{7})", "resolve the merge conflict"),
    (r"^```", "remove the Markdown fence"),
    (r"^ *\t", "indent with spaces, not tabs"),
    (r"[:\[,-]\s+[>|][=\d]", 'put a version range in quotes: ">=2.7"'),
    (r"(: |- |\[|, )\s*[*@`%&]", "put a value that starts with one of * @ ` % & in quotes"),
    (r'"[^"]*\\', "a backslash is an escape in double quotes: use single quotes"),
    (r"^[^\[{\"']*: [^\[{\"']*:( |$)", "put a value that holds ': ' in quotes"),
    (r"[\[{][^\"']*\w\[", "put a test id with brackets in quotes"),
)


def _syntax_problem(error: yaml.MarkedYAMLError, lines: Sequence[str]) -> Problem:
    marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
    numbers = [min(mark.line + 1, len(lines)) for mark in marks] or [1]
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and has a limit of its own
        return _too_deep(numbers[0])
    cause = f"not valid YAML: {error.problem}"
    for number in numbers:
        for pattern, hint in _SYNTAX_HINTS:
            if re.search(pattern, lines[number - 1][:300]):
                return Problem(cause, hint, number)
    if len(set(numbers)) > 1:
        cause += f" ({error.context} from line {numbers[1]})"
    return Problem(cause, "check the indentation, and that quotes and brackets close", numbers[0])
