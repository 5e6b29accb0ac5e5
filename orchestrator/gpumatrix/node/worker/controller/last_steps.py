"""What a project does after its last test, which a process that is killed never reaches."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import Any

from gpumatrix.model.controller import LastStep
from gpumatrix.node.worker.controller.listeners import is_quiet
from gpumatrix.plugin.packages import is_packaged

_HOOKS = (
    "pytest_sessionfinish",
    "pytest_terminal_summary",
    "pytest_testnodedown",
    "pytest_unconfigure",
)
_XUNIT = ("teardown_module", "tearDownModule", "teardown_class", "tearDownClass")
_SETS_STATUS = r"\.(?:exitstatus|testsfailed)\s*[|+]?=(?!=)"
_FAILS = rf"{_SETS_STATUS}|\b(?:raise|fail|exit)\b|(?<![a-zA-Z])(?:assert|check(?!point)|verify)"


def last_step(session: Any) -> LastStep | None:
    """One of a collected session's shared teardowns and last hooks: a check, if there is any."""
    steps = [*_teardowns(session), *_hooks(session)]
    return max(steps, key=lambda step: step.is_check, default=None)


def _teardowns(session: Any) -> Iterator[LastStep]:
    infos = {id(i): i for item in session.items if (i := getattr(item, "_fixtureinfo", None))}
    fixtures = {
        fixture: None
        for info in infos.values()
        for fixtures in info.name2fixturedefs.values()
        for fixture in fixtures
        if fixture.scope != "function"
    }
    for fixture in fixtures:
        source = "" if is_quiet(fixture.func) else _source(fixture.func)
        _, yields, rest = source.partition("yield")
        if yields or "addfinalizer" in source:
            name = f"the teardown of the {fixture.scope} fixture {fixture.argname}"
            yield _step(name, fixture.func, rest if yields else source)
    parents = {item.parent: None for item in session.items}
    for node in {node: None for parent in parents for node in parent.listchain()}:
        for name in _XUNIT:
            function = getattr(getattr(node, "_obj", None), name, None)
            if function and getattr(function, "__module__", "") != "unittest.case":
                yield _step(f"{name} of {node.nodeid}", function, _source(function))


def _hooks(session: Any) -> Iterator[LastStep]:
    for name in _HOOKS:
        hook = getattr(session.config.hook, name, None)
        for function in (one.function for one in hook.get_hookimpls()) if hook else ():
            if not is_quiet(function):
                yield _step(f"the hook {name}", function, _source(function))


def _step(name: str, function: Any, source: str) -> LastStep:
    """An installed plugin's assertions are about itself."""
    file = getattr(getattr(function, "__code__", None), "co_filename", "")
    pattern = _SETS_STATUS if is_packaged(file) else _FAILS
    return LastStep(name, bool(re.search(pattern, re.sub(r'(?s)""".*?"""|#[^\n]*', "", source))))


def _source(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):  # it is compiled, or was made by exec
        return ""
