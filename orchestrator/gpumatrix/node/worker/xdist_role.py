"""Makes a worker pass for one of pytest-xdist's, since suites are written for those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any

import pytest

from gpumatrix.model.messages import Start
from gpumatrix.node.worker.controller.nodes import workerinput_of
from gpumatrix.text import file_of

_ALWAYS_ALONE = ("pytest_rerunfailures",)  # it looks for its controller on its own machine
_NEVER_ALONE = ("pytest_html.plugin",)  # it would write a report of its own


class XdistRole:
    """A pytest plugin. ``shared`` gives the controller's ``workerinput``, if there is one."""

    def __init__(
        self, start: Start, basetemp: str, shared: Callable[[], dict[str, Any] | None]
    ) -> None:
        self._start, self._shared = start, shared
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
    def pytest_cmdline_main(self, config: Any) -> Generator[None, object, object]:
        option = config.option
        self.dist = getattr(option, "dist", "no")
        option.dist, option.numprocesses, option.tx = "no", None, []
        option.distload = option.looponfail = option.usepdb = option.trace = False
        option.basetemp = self._basetemp
        config.workeroutput = {}
        start, shared = self._start, self._shared()
        config.workerinput = shared or workerinput_of(
            start.number, start.numbers, start.launch.run_uid
        )
        # Plugins fill in ``workerinput`` only where they find xdist.
        served = shared is not None and config.pluginmanager.hasplugin("xdist")
        installed = [plugin for plugin, _ in config.pluginmanager.list_plugin_distinfo()]
        for hook in config.hook.pytest_configure.get_hookimpls():
            if (
                hook.plugin in installed
                and hook.argnames
                and not (hook.wrapper or hook.hookwrapper)
            ):
                name = getattr(hook.plugin, "__name__", "")
                if name in _ALWAYS_ALONE or not (served or name in _NEVER_ALONE):
                    hook.function = _standing_alone(hook.function)
        return (yield)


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
