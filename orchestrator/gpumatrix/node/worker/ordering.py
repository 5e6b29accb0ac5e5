"""Finds the tests whose outcome depends on the tests that ran before them in the same process.

pytest-dependency skips a test whose dependency it has not seen pass, and tests that pytest-order
sorts hand state to each other. Spread over processes, either could hide a failure.
"""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import pytest

from gpumatrix.text import file_of

_NODE_OF_SCOPE: dict[str, Any] = {
    "session": pytest.Session,
    "package": pytest.Package,
    "module": pytest.Module,
    "class": pytest.Class,
}
Link = Sequence[pytest.Item]


def ordered_links(items: Sequence[pytest.Item]) -> Iterator[Link]:
    """Sets of tests that must run in one process, in their collected order."""
    if items:
        yield from _dependencies(items, items[0].config)
        yield from _orders(items, items[0].config)
        yield from _steps(items)


def joined(links: Sequence[Link]) -> dict[pytest.Item, pytest.Item]:
    """For each linked test, one that stands for all that it is linked to, directly or not."""
    leader: dict[pytest.Item, pytest.Item] = {}

    def find(item: pytest.Item) -> pytest.Item:
        while (above := leader.setdefault(item, item)) is not item:
            leader[item] = leader[above]
            item = above
        return item

    for link in links:
        for item in link:
            leader[find(item)] = find(link[0])
    return {item: find(item) for item in list(leader)}


def _scope(item: pytest.Item, scope: str) -> Hashable:
    return item.getparent(_NODE_OF_SCOPE.get(scope, pytest.Session)) or file_of(item.nodeid)


def _dependencies(items: Sequence[pytest.Item], config: pytest.Config) -> Iterator[Link]:
    plugin = sys.modules.get("pytest_dependency")
    if plugin is None or not config.pluginmanager.is_registered(plugin):
        return
    every = config.getini("automark_dependency")
    marks = {item: item.get_closest_marker("dependency") for item in items}
    named: dict[str, list[pytest.Item]] = defaultdict(list)
    for item, mark in marks.items():
        if mark and mark.kwargs.get("name"):
            named[mark.kwargs["name"]].append(item)
        elif mark or every:
            for name in {item.nodeid.split("::", cuts)[-1] for cuts in range(3)}:
                named[name].append(item)
    for item, mark in marks.items():
        if mark and (names := mark.kwargs.get("depends")):
            scope = mark.kwargs.get("scope", "module")
            others = (other for name in names for other in named.get(name, ()))
            yield [item, *(o for o in others if _scope(o, scope) == _scope(item, scope))]
    # A call of depends() can name any test, and only running it would tell which.
    functions = {item: list(_functions(item)) for item in items}
    modules = {id(f.__globals__): f.__globals__ for found in functions.values() for f in found}
    calling = {
        key
        for key, names in modules.items()
        if any(value is plugin or value is plugin.depends for value in names.values())
    }
    callers = [i for i in items if any(id(f.__globals__) in calling for f in functions[i])]
    if callers:
        yield [*callers, *(item for found in named.values() for item in found)]


def _functions(item: Any) -> Iterator[Any]:
    """Those of a test and of its fixtures."""
    stacks = getattr(getattr(item, "_fixtureinfo", None), "name2fixturedefs", {}).values()
    found = (getattr(item, "function", None), *(d.func for stack in stacks for d in stack))
    return (function for function in found if hasattr(function, "__globals__"))


def _orders(items: Sequence[pytest.Item], config: pytest.Config) -> Iterator[Link]:
    """A position such as "first" sets a test against all others of its scope, marked or not."""
    if not config.pluginmanager.has_plugin("orderingplugin"):
        return
    widest = config.getoption("order_scope", None) or "session"
    prefix = config.getoption("order_marker_prefix", None)
    scopes: dict[str, set[Hashable]] = defaultdict(set)
    for item in items:
        for mark in item.iter_markers():
            if mark.name == "order" or (prefix and mark.name.startswith(prefix)):
                relative = bool(mark.kwargs) and not mark.args and "index" not in mark.kwargs
                near = relative and widest == "session" and ".py" not in repr(mark.kwargs)
                scope = "module" if near else widest
                scopes[scope].add(_scope(item, scope))
    for scope, nodes in scopes.items():
        yield from _within(items, scope, nodes)


def _steps(items: Sequence[pytest.Item]) -> Iterator[Link]:
    """The mark ``incremental`` of pytest's own examples: the tests of a class are steps."""
    classes = {_scope(item, "class") for item in items if "incremental" in item.keywords}
    return _within(items if classes else (), "class", classes)


def _within(items: Sequence[pytest.Item], scope: str, nodes: set[Hashable]) -> Iterator[Link]:
    members: dict[Hashable, list[pytest.Item]] = defaultdict(list)
    for item in items:
        if (node := _scope(item, scope)) in nodes:
            members[node].append(item)
    return iter(members.values())
