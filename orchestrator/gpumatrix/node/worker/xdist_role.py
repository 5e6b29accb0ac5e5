"""Makes a worker pass for one of pytest-xdist's, since suites are written for those."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Generator
from types import SimpleNamespace
from typing import Any

import pytest

from gpumatrix.model.messages import Start
from gpumatrix.text import file_of


class XdistRole:
    def __init__(self, start: Start, basetemp: str) -> None:
        self._start = start
        self._basetemp = basetemp
        #: The ``--dist`` mode that the project asks for.
        self.dist = "no"

    @property
    def environment(self) -> dict[str, str]:
        return {
            "PYTEST_XDIST_WORKER": f"gw{self._start.number}",
            "PYTEST_XDIST_WORKER_COUNT": str(self._start.numbers),
            "PYTEST_XDIST_TESTRUNUID": self._start.launch.run_uid,
        }

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, None, None]:
        # pytest-cov's workers need its controller.
        early_config.known_args_namespace.no_cov = True
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        option = config.option
        self.dist = getattr(option, "dist", "no")
        option.dist, option.numprocesses, option.tx = "no", None, []
        option.distload = option.looponfail = option.usepdb = option.trace = False
        option.basetemp = self._basetemp
        config.workeroutput = {}
        config.workerinput = {
            "workerid": f"gw{self._start.number}",
            "workercount": self._start.numbers,
            "testrunuid": self._start.launch.run_uid,
            "mainargv": sys.argv,
        }
        installed = [plugin for plugin, _ in config.pluginmanager.list_plugin_distinfo()]
        _configure_node(config, installed)
        for hook in config.hook.pytest_configure.get_hookimpls():
            if (
                hook.plugin in installed
                and hook.argnames
                and not (hook.wrapper or hook.hookwrapper)
            ):
                hook.function = _standing_alone(hook.function)
        return (yield)


def _configure_node(config: Any, installed: list[object]) -> None:
    """There is no controller, so each worker lets the conftests fill in its own ``workerinput``."""
    hook = getattr(config.hook, "pytest_configure_node", None)
    gateway = SimpleNamespace(id=config.workerinput["workerid"])
    node = SimpleNamespace(config=config, workerinput=config.workerinput, gateway=gateway)
    for implementation in hook.get_hookimpls() if hook else ():
        if implementation.plugin not in installed:
            with contextlib.suppress(Exception):  # it may need what only a controller sets up
                implementation.function(node)


def _standing_alone(configure: Callable[[Any], object]) -> Callable[[Any], object]:
    """Installed plugins expect their controller's data in a worker; alone, they make their own."""

    @functools.wraps(configure)
    def alone(config: Any) -> object:
        workerinput = config.__dict__.pop("workerinput")
        try:
            return configure(config)
        finally:
            config.workerinput = workerinput

    return alone


def group_of(item: pytest.Item, dist: str) -> str | None:
    """The name of the tests that must share a process with ``item``."""
    if dist == "loadfile":
        return file_of(item.nodeid)
    if dist == "loadscope":
        return item.nodeid.partition("[")[0].rpartition("::")[0]
    marks = item.iter_markers("xdist_group")
    names = {str(m.args[0] if m.args else m.kwargs.get("name", "default")) for m in marks}
    return "_".join(sorted(names)) or None
