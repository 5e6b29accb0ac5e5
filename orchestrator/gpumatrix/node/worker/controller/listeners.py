"""Whether anything in a session reads the reports of tests. If not, none are sent."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import pytest

_HOOKS = (
    "pytest_cmdline_main",
    "pytest_collectreport",
    "pytest_runtest_logfinish",
    "pytest_runtest_logreport",
    "pytest_runtest_logstart",
    "pytest_runtestloop",
    "pytest_sessionfinish",
    "pytest_terminal_summary",
    "pytest_testnodedown",
    "pytest_unconfigure",
    "pytest_warning_recorded",
    "pytest_xdist_node_collection_finished",
)
# These make nothing of a controller's reports, unless one of the options below asks them to.
_QUIET = frozenset(
    {
        "_hypothesis_pytestplugin",
        "_pytest",
        "gpumatrix",
        "pytest_benchmark",
        "pytest_cov",
        "pytest_html",
        "pytest_metadata",
        "pytest_rerunfailures",
        "pytest_timeout",
        "syrupy",
        "xdist",
    }
)
_OPTIONS = (
    "benchmark_autosave",
    "benchmark_compare",
    "benchmark_histogram",
    "benchmark_json",
    "benchmark_save",
    "durations",
    "fail_on_flaky",
    "htmlpath",
    "hypothesis_show_statistics",
    "max_warnings",
    "no_cov_on_fail",
    "xmlpath",
)


def asks_for_reports(config: pytest.Config) -> bool:
    """Whether an option asks for something that only a controller can make."""
    given = [getattr(config.option, name, None) for name in _OPTIONS]
    with contextlib.suppress(ValueError):  # older releases of pytest lack it
        given.append(config.getini("max_warnings"))
    return any(
        value is not None and value is not False and value not in ([], "") for value in given
    )


def listens(config: pytest.Config) -> bool:
    return asks_for_reports(config) or any(True for _ in _listeners(config))


def listening_conftests(config: pytest.Config, root: str) -> tuple[str, ...]:
    """Their folders, relative to ``root``."""
    files = {str(getattr(plugin, "__file__", "")) for plugin in _listeners(config)}
    conftests = (file for file in files if os.path.basename(file) == "conftest.py")
    return tuple(sorted(os.path.relpath(os.path.dirname(file), root) for file in conftests))


def asks_for_next_test(config: pytest.Config) -> bool:
    """Whether a hook takes ``nextitem``, as one does that checks after a module's last test."""
    hooks = (config.hook.pytest_runtest_protocol, config.hook.pytest_runtest_teardown)
    found = (one for hook in hooks for one in hook.get_hookimpls())
    return any("nextitem" in one.argnames and not is_quiet(one.function) for one in found)


def is_quiet(function: object) -> bool:
    """Whether it belongs to pytest, or to a plugin whose doings are known."""
    module = getattr(function, "__module__", None) or ""
    return module.partition(".")[0] in _QUIET and not module.endswith("conftest")


def _listeners(config: pytest.Config) -> Iterator[Any]:
    for name in _HOOKS:
        hook = getattr(config.hook, name, None)
        for implementation in hook.get_hookimpls() if hook else ():
            if not is_quiet(implementation.function):
                yield implementation.plugin
