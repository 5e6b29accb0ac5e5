"""Imports heavy libraries in a fork server exactly as a first, cold worker imported them.

Conftests set variables that torch and triton read on import, so what to import, and under which
environment, is observed and not guessed.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.metadata
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from importlib.machinery import SourceFileLoader
from types import FrameType

from gpumatrix.node.process.wire import Import, Imported, Preload
from gpumatrix.node.worker import cuda_check, installation
from gpumatrix.plugin import torch_device
from gpumatrix.plugin.packages import is_packaged

_HEAVY = frozenset({"numpy", "scipy", "sympy", "torch", "transformers", "triton"})
# Without one of these, a cold start is quick enough.
_WORTH_IT = frozenset({"torch", "triton"})
_OWN = "PYTEST_"
_NO_REWRITE = "PYTEST_DONT_REWRITE"


class ImportWatcher:
    """A finder that finds nothing, and notes what is looked for."""

    def __init__(self, root: str, tell: Callable[[Preload | Imported], None]) -> None:
        self._root, self._tell = root + os.sep, tell
        self._at_start = dict(os.environ)
        self._is_testing = False
        self._settled: dict[str, str | None] | None = None
        self._seen: dict[str, dict[str, str | None]] = {}
        self._libraries: set[str] = set()
        self._sees_all = _HEAVY.isdisjoint(sys.modules)
        self._steps: dict[str, dict[str, str | None]] = {}
        self._of_conftests: set[str] = set()
        self._last: tuple[object, dict[str, str | None]] = (None, {})
        self._thread = (os.getpid(), threading.get_ident())

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        library, dot, _ = name.partition(".")
        if library not in _HEAVY or (os.getpid(), threading.get_ident()) != self._thread:
            return
        changes = self._changes()
        # What one test has put into the environment must not shape other processes.
        if self._settled is None or changes == self._settled:
            self._seen.pop(name, None)  # that was only a look whether it is installed
            self._seen[name] = changes
        if self._settled is None:
            self._steps.pop(name, None)
            if not _is_within_import(sys._getframe()):
                self._steps[name] = changes
        if dot and library in self._seen and library not in self._libraries:
            # It is being imported now, and the server can do the same meanwhile.
            self._libraries |= {library} if self._is_installed(library) else set()
            self.report()

    def begin_collection(self) -> None:
        self._of_conftests = self._steps.keys() & sys.modules.keys()

    def settle(self) -> None:
        """Collection is over."""
        self._settled = self._changes()
        steps = [Import(n, env, None) for n, env in self._steps.items() if n in sys.modules]
        self._libraries |= {step.module for step in steps if self._is_installed(step.module)}
        self.report()
        self._is_testing = True
        if self._sees_all:
            early = sum(step.module in self._of_conftests for step in steps)
            self._tell(Imported(installation.digest(), tuple(steps), early, self._own_files()))

    def report(self) -> None:
        if self._seen and self._libraries & _WORTH_IT:
            done = [n for n in self._seen if n in sys.modules and _top(n) in self._libraries]
            imports = (Import(name, self._seen.pop(name), _file(name)) for name in done)
            if done:
                self._tell(Preload(tuple(imports), self._is_testing))

    def _own_files(self) -> tuple[str, ...]:
        specs = (getattr(one, "__dict__", {}).get("__spec__") for one in list(sys.modules.values()))
        loaders = (getattr(spec, "loader", None) for spec in specs)
        files = (one.path for one in loaders if type(one) is SourceFileLoader)
        own = (file for file in files if file.startswith(self._root) and not is_packaged(file))
        return tuple(file.removeprefix(self._root) for file in own)

    def _is_installed(self, name: str) -> bool:
        file = _file(name)
        return file is not None and (is_packaged(file) or not file.startswith(self._root))

    def _changes(self) -> dict[str, str | None]:
        raw = getattr(os.environ, "_data", os.environ)  # decoding it for each module is slow
        if raw != self._last[0]:
            self._last = (dict(raw), difference(self._at_start, os.environ))
        return self._last[1]


def preload(message: Preload, on_harmless: Callable[[str], None]) -> bool:
    """Replay the imports. False if this process can no longer be forked safely."""
    for module, env, origin in message.imports:
        if module in sys.modules:
            on_harmless(module)
            continue
        if "." not in module:
            spec = importlib.util.find_spec(module)
            if spec is None or spec.origin != origin:
                return False
        try:
            with _environment(env), cuda_check.answered_elsewhere(message.by_tests):
                importlib.import_module(module)
        except Exception:  # some submodules exist only as their package's doing
            if "." not in module:
                return False
        if not is_fit_to_fork():
            return False
        if module in sys.modules:
            on_harmless(module)
    prepare_for_forks()
    return True


def prepare_for_forks() -> None:
    """After imports."""
    _hash_triton()
    # A library may import a package that has a pytest plugin. pytest would warn that it is too
    # late to rewrite its asserts, which is an error where warnings are.
    for plugin in importlib.metadata.entry_points(group="pytest11"):
        package = sys.modules.get(_top(plugin.module))
        if package and _NO_REWRITE not in (package.__doc__ or ""):
            package.__doc__ = f"{package.__doc__ or ''}\n{_NO_REWRITE}"


def is_fit_to_fork() -> bool:
    return threading.active_count() == 1 and not _touched_a_device()


def is_heavy(module: str) -> bool:
    return _top(module) in _HEAVY


def reseed() -> None:
    """Forks would all draw the same numbers, and a retry would repeat its first attempt."""
    if random := sys.modules.get("numpy.random"):
        random.seed()
    if generator := getattr(sys.modules.get("torch"), "default_generator", None):
        generator.seed()


def _is_within_import(frame: FrameType | None) -> bool:
    """Whether a module of a heavy library is being run."""
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "<module>" and is_heavy(str(frame.f_globals.get("__name__"))):
            return True
    return False


def _top(module: str) -> str:
    return module.partition(".")[0]


def _file(library: str) -> str | None:
    file = None if "." in library else getattr(sys.modules.get(library), "__file__", None)
    return file if isinstance(file, str) else None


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
    return bool(torch_device.initialized())


def difference(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, str | None]:
    names = (name for name in {*old, *new} if not name.startswith(_OWN))
    return {name: new.get(name) for name in names if old.get(name) != new.get(name)}


@contextlib.contextmanager
def _environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


def apply(changes: Mapping[str, str | None]) -> None:
    for name, value in changes.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
