"""Writes rules and accepted slowdowns as a matrix file has them."""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import yaml

from gpumatrix.matrix.hardware import CATALOGUE
from gpumatrix.matrix.rule import Rule, When
from gpumatrix.matrix.slowdowns import KEY, AcceptedSlowdown

_TAG = "tag:yaml.org,2002:"


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)  # a list stands to the right of its key


def rules_as_yaml(rules: Iterable[Rule]) -> str:
    """Lines to put under ``rules:``, which read back as these rules."""
    return textwrap.indent("".join(map(_rule, rules)), "  ")


def slowdowns_as_yaml(entries: Iterable[AcceptedSlowdown]) -> str:
    """The key ``accepted_slowdowns``, which reads back as these entries."""
    return f"{KEY}:\n" + textwrap.indent("".join(map(_slowdown, entries)), "  ")


def _slowdown(entry: AcceptedSlowdown) -> str:
    entries: dict[str, object] = {
        "tests": _values(entry.tests, flow=False),
        "measurement": entry.measurements and _values(entry.measurements, flow=True),
        "when": entry.when.conditions and _conditions(entry.when.as_json()),
        "up_to": _plain(entry.bound.percent),
        "reason": _plain(entry.bound.reason),
    }
    return _item(entries, entry.when)


def _rule(rule: Rule) -> str:
    entries: dict[str, object] = {
        "id": _plain(rule.id),
        "tests": _values(rule.tests, flow=False),
        "except": rule.excepted and _values(rule.excepted, flow=False),
        "params": rule.params and _conditions(rule.params),
        "when": rule.when.conditions and _conditions(rule.when.as_json()),
        "unless": rule.unless.conditions and _conditions(rule.unless.as_json()),
        "expect": _plain(rule.expect.value),
        "error": rule.error and _quoted(rule.error),
        "strict": not rule.strict and yaml.ScalarNode(f"{_TAG}bool", "false"),
        "expires": rule.expires and _quoted(rule.expires.isoformat()),
        "reason": _plain(rule.reason),
        "link": rule.link and _quoted(rule.link),
    }
    return _item(entries, rule.when)


def _item(entries: Mapping[str, object], when: When) -> str:
    mapping = yaml.MappingNode(f"{_TAG}map", [(_plain(k), v) for k, v in entries.items() if v])
    item = yaml.SequenceNode(f"{_TAG}seq", [mapping])
    text: str = yaml.serialize(item, Dumper=_Dumper, width=sys.maxsize, allow_unicode=True)
    if not text.replace("\n", "").isprintable():  # such as a no-break space, which copying loses
        text = yaml.serialize(item, Dumper=_Dumper, width=sys.maxsize)
    own = [name for name in when.conditions.get("hardware", ()) if name not in CATALOGUE]
    return f"# needs {', '.join(own)} under 'hardware'\n{text}" if own else text


def _plain(text: str) -> yaml.Node:
    """Quoted only where YAML needs it."""
    return yaml.ScalarNode(f"{_TAG}str", text) if text.isprintable() else _quoted(text)


def _quoted(text: str) -> yaml.Node:
    return yaml.ScalarNode(f"{_TAG}str", text, style="'" if text.isprintable() else '"')


def _values(values: Sequence[str], *, flow: bool) -> yaml.Node:
    nodes = [
        yaml.ScalarNode(f"{_TAG}int", text)
        if re.fullmatch("0|[1-9][0-9]*", text)
        else _quoted(text)
        for text in values
    ]
    return nodes[0] if len(nodes) == 1 else yaml.SequenceNode(f"{_TAG}seq", nodes, flow_style=flow)


def _conditions(conditions: Mapping[str, Any]) -> yaml.Node:
    pairs = [
        (_plain(key), _conditions(one) if isinstance(one, Mapping) else _values(one, flow=True))
        for key, one in conditions.items()
    ]
    return yaml.MappingNode(f"{_TAG}map", pairs, flow_style=True)
