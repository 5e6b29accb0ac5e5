"""Changes the rules in a matrix's text, and leaves its comments and all its other lines alone."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from gpumatrix.matrix.rule import Rule
from gpumatrix.matrix.source import Problem
from gpumatrix.matrix.writing import rules_as_yaml


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def with_rules(
    text: str, rules: Sequence[Rule], replaced: Mapping[str, Sequence[Rule]], added: Sequence[Rule]
) -> str:
    """``text`` holds ``rules``. Some give way to others, by their ids, and ``added`` follow them.

    The comments inside a rule that gives way stay, on lines of their own. Raises ``Problem`` for
    a file that has no lines to add to.
    """
    text = text if text.endswith("\n") else f"{text}\n"
    root = next(node for node in yaml.compose_all(text) if isinstance(node, yaml.MappingNode))
    if root.flow_style:
        raise Problem("the whole matrix is in braces", "write it with one key on each line", 1)
    tokens = [one for one in yaml.scan(text) if one.end_mark.index > one.start_mark.index]
    source = _Source(text, tokens)
    margin = " " * root.start_mark.column
    key, listed = next(((k, v) for k, v in root.value if k.value.strip() == "rules"), (None, None))
    if key is None or listed is None:
        end = source.line_start(root.end_mark.index)
        edits = [_Edit(end, end, f"\n{margin}rules:\n{_block(added, f'{margin}  ')}")]
    elif isinstance(listed, yaml.SequenceNode) and not listed.flow_style:
        edits = list(_in_place(source, listed, rules, replaced, added))
    else:
        start, end = key.start_mark.index, source.line_end(listed.end_mark.index - 1)
        kept = [new for rule in rules for new in replaced.get(rule.id, [rule])]
        lines = source.comments(start, end, f"{margin}  ") + _block([*kept, *added], f"{margin}  ")
        edits = [_Edit(start, end, f"rules:\n{lines}")]
    for start, end, new in reversed(edits):
        text = text[:start] + new + text[end:]
    return text


def _in_place(
    source: _Source,
    listed: yaml.SequenceNode,
    rules: Sequence[Rule],
    replaced: Mapping[str, Sequence[Rule]],
    added: Sequence[Rule],
) -> Iterator[_Edit]:
    first, last = listed.start_mark.index, listed.end_mark.index
    inside = [token for token in source.tokens if first <= token.start_mark.index < last]
    dashes = [token.start_mark for token in inside if isinstance(token, yaml.BlockEntryToken)]
    margin = " " * dashes[0].column
    starts = [dash.index for dash in dashes if dash.column == len(margin)]
    for rule, dash, following in zip(rules, starts, [*starts[1:], last], strict=True):
        start = source.line_start(dash)
        if rule.id in replaced:
            end = source.end_of_content(following)
            lines = source.comments(start, end, margin) + _block(replaced[rule.id], margin)
            yield _Edit(start, end, lines)
    end = source.end_of_content(last)
    yield _Edit(end, end, _block(added, margin))


def _block(rules: Sequence[Rule], margin: str) -> str:
    lines = textwrap.dedent(rules_as_yaml(rules)).splitlines(keepends=True)
    return "".join(margin + line for line in lines if not line.startswith("#"))


class _Source(NamedTuple):
    text: str
    tokens: Sequence[Any]  # those that take up room. What lies between them is space or comment.

    def line_start(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def line_end(self, position: int) -> int:
        return self.text.index("\n", position) + 1

    def end_of_content(self, before: int) -> int:
        """The end of the last line that holds more than a comment."""
        end = max(token.end_mark.index for token in self.tokens if token.end_mark.index <= before)
        return self.line_end(len(self.text[:end].rstrip()) - 1)

    def comments(self, start: int, end: int, margin: str) -> str:
        inside = [token for token in self.tokens if start <= token.start_mark.index < end]
        gaps = zip(
            [start, *(token.end_mark.index for token in inside)],
            [*(token.start_mark.index for token in inside), end],
            strict=True,
        )
        found = (line for gap in gaps for line in re.findall("#.*", self.text[slice(*gap)]))
        return "".join(f"{margin}{line}\n" for line in found)
