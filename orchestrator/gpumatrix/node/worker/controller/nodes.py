"""Workers as the hooks of pytest-xdist's controller know them, also where it is not installed."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import pytest

from gpumatrix.node.worker.controller.role_branches import may_rely_on_controller


def call_hook(config: pytest.Config, name: str, /, **arguments: object) -> None:
    """Without xdist, a hook of its exists only if some plugin implements it as optional."""
    if hook := getattr(config.hook, name, None):
        hook(**arguments)


def spec_of(number: int) -> Any:
    return SimpleNamespace(id=f"gw{number}", popen=True, chdir=None, python=None, env={})


def workerinput_of(number: int, numbers: int, run_uid: str) -> dict[str, Any]:
    """What xdist itself puts there."""
    return {
        "workerid": f"gw{number}",
        "workercount": numbers,
        "testrunuid": run_uid,
        "mainargv": sys.argv,
    }


class Node:
    """Stands for xdist's ``WorkerController``. It has ``workeroutput`` once that has come."""

    workeroutput: dict[str, Any]

    def __init__(self, config: pytest.Config, number: int, numbers: int, run_uid: str) -> None:
        spec = spec_of(number)
        info = {
            "version": sys.version,
            "version_info": tuple(sys.version_info),
            "executable": sys.executable,
            "cwd": os.getcwd(),
        }
        remote = SimpleNamespace(**info, platform=sys.platform)
        self.config = config
        self.gateway = SimpleNamespace(id=spec.id, spec=spec, _rinfo=lambda: remote)
        self.nodemanager = SimpleNamespace(roots=[], testrunuid=run_uid, config=config)
        self.workerinput = workerinput_of(number, numbers, run_uid)
        names = {"sysplatform": sys.platform, "platform": platform.system()}
        self.workerinfo = {**info, **names, "id": spec.id, "spec": spec}

    def __repr__(self) -> str:
        return f"<WorkerController {self.gateway.id}>"


@contextlib.contextmanager
def on_asking_for_role(wait: Callable[[], object]) -> Iterator[None]:
    """Call ``wait`` when one of xdist's variables is first read.

    Workers import their conftests while the controller does, since that can take many seconds. But
    a conftest that asks whether it is in a worker may rely on what it does when it is not.
    """
    plain: Any = type(os.environ)

    def read(environ: Any, name: str) -> Any:
        if isinstance(name, str) and may_rely_on_controller(name, sys._getframe(1)):
            environ.__class__ = plain
            wait()
        return plain.__getitem__(environ, name)

    environ = os.environ
    environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": read})
    try:
        yield
    finally:
        environ.__class__ = plain
