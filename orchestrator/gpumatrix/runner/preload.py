"""Imports heavy libraries in a fork server exactly as a first, cold worker imported them.

Conftests set variables that torch and triton read on import, so what to import, and under which
environment, is observed and not guessed.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence

from gpumatrix.runner.wire import Import

_HEAVY = frozenset({"numpy", "scipy", "sympy", "torch", "transformers", "triton"})
# Without one of these, a cold start is quick enough.
_WORTH_IT = frozenset({"torch", "triton"})
_OWN = "PYTEST_"


class ImportWatcher:
    """A finder that finds nothing, and notes what is looked for."""

    def __init__(self, root: str) -> None:
        self._root = root + os.sep
        self._at_start = dict(os.environ)
        self._settled: dict[str, str | None] | None = None
        self._seen: list[tuple[str, dict[str, str | None]]] = []
        self._last: tuple[object, dict[str, str | None]] = (None, {})

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name.partition(".")[0] in _HEAVY:
            changes = self._changes()
            # What one test has put into the environment must not shape other processes.
            if self._settled is None or changes == self._settled or "." in name:
                self._seen.append((name, changes))

    def settle(self) -> None:
        """Collection is over."""
        self._settled = self._changes()

    def news(self) -> tuple[Import, ...]:
        """The imports so far, once they include a library that is slow to import."""
        seen, self._seen = self._seen, []
        libraries = {name for name, _ in seen if "." not in name and self._is_installed(name)}
        if not libraries & _WORTH_IT:
            return ()
        return tuple(
            Import(name, env, getattr(sys.modules[name], "__file__", None))
            for name, env in seen
            if name in sys.modules and name.partition(".")[0] in libraries
        )

    def _is_installed(self, name: str) -> bool:
        file = getattr(sys.modules.get(name), "__file__", None)
        return isinstance(file, str) and ("-packages" in file or not file.startswith(self._root))

    def _changes(self) -> dict[str, str | None]:
        raw = getattr(os.environ, "_data", os.environ)  # decoding it for each module is slow
        if raw != self._last[0]:
            self._last = (dict(raw), _difference(self._at_start, os.environ))
        return self._last[1]


def preload(imports: Sequence[Import]) -> bool:
    """Replay the imports. False if this process can no longer be forked safely."""
    for module, env, origin in imports:
        if module in sys.modules:
            continue
        if "." not in module:
            spec = importlib.util.find_spec(module)
            if spec is None or spec.origin != origin:
                return False
        with _environment(env), contextlib.suppress(Exception):
            importlib.import_module(module)
    _hash_triton()
    return threading.active_count() == 1 and not _touched_a_device()


def reseed() -> None:
    """Forks would all draw the same numbers, and a retry would repeat its first attempt."""
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _hash_triton() -> None:
    """Triton hashes its own library, some hundred megabytes, once in each process."""
    if key := getattr(sys.modules.get("triton.runtime.cache"), "triton_key", None):
        with contextlib.suppress(Exception):
            key()


def _touched_a_device() -> bool:
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{fd}").startswith(("/dev/nvidia-uvm", "/dev/kfd")):
                return True
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda is not None and bool(cuda.is_initialized())


def _difference(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    names = (name for name in {*old, *new} if not name.startswith(_OWN))
    return {name: new.get(name) for name in names if old.get(name) != new.get(name)}


@contextlib.contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    _apply(changes)
    try:
        yield
    finally:
        _apply(before)


def _apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
