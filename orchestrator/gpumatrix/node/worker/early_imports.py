"""Libraries that a fork server imports before the lease, by the record of an earlier run.

The project may have changed since, so the record is only a guess. A worker therefore starts with
these modules hidden, and is given each when it imports it. Unless it asks for the same ones, in the
same order and under the same variables, it ends, and the agent starts it again cold.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging
import operator
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from traceback import walk_stack
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

from gpumatrix.model.messages import Logged
from gpumatrix.node.process.wire import Channel, Import, ImportAhead
from gpumatrix.node.worker import (
    cuda_check,
    installation,
    kernel_sources,
    native_libraries,
    preload,
)
from gpumatrix.plugin.inputs.origins import Origins
from gpumatrix.plugin.packages import is_packaged

# Patches are looked for down to modules such as torch.nn.functional.
_PUBLIC_DEPTH = 2


class _Effects(NamedTuple):
    """What one import did in the server."""

    recorded: Import
    modules: Mapping[str, ModuleType]  # of the heavy libraries, and those that use them
    attributes: Sequence[tuple[ModuleType, str, object]]  # that it gave to earlier modules
    variables: Mapping[str, str | None]
    filters: Sequence[Any]
    warnings: Sequence[tuple[warnings.WarningMessage, str | None]]  # each with its module
    native: set[str]  # the names of the shared libraries that it loaded from packages


class _Guard:
    """A finder that notes where each top-level name is found, and runs none of the project."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        self._is_own = is_own
        self.origins: dict[str, str | None] = {}

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        spec = _spec_after(self, name, path)
        if path is None:
            self.origins[name] = spec.origin if spec else None
        # A library may well look whether the project is there.
        if spec and spec.has_location and self._is_own(str(spec.origin)):
            _load_by(spec, lambda: sys.exit(f"the project has its own {name}"))
        return spec


class EarlyImports:
    """A fork server calls ``load`` and later ``trust``; its forks call ``hide`` and ``finish``."""

    def __init__(self) -> None:
        self._steps: list[_Effects] = []
        self._exact = True
        self._origins: Mapping[str, str | None] = {}  # of all that was looked for
        self._folders: set[str] = set()  # of sys.path, which shadow nothing that was looked for
        self._hidden: dict[str, int] = {}  # for each module, its step
        self._shown = 0  # steps
        self._unpatched: dict[str, list[object]] = {}  # what each module held when last checked

    def load(self, command: ImportAhead, on_harmless: Callable[[str], None]) -> bool:
        """False if this process can no longer be forked safely. It runs none of the project."""
        _write_bytecode(command.files)
        kernel_sources.find_ahead(command.files)
        if command.installation != installation.digest():
            return _refuse("the installed packages have changed")
        root = os.environ["PWD"]
        trees = Origins(root), Origins(command.project)
        self._is_own = functools.cache(lambda file: any(tree.in_project(file) for tree in trees))
        guard = _Guard(self._is_own)
        sys.meta_path.insert(0, guard)
        sys.path.append(root)  # as in a worker
        try:
            for recorded in command.steps:
                if not preload.is_heavy(recorded.module):
                    return _refuse(f"{recorded.module} is no library that is imported ahead")
                self._steps.append(_effects_of(recorded))
                if not preload.is_fit_to_fork():
                    return _refuse(f"{recorded.module} now starts a thread or uses a device")
                on_harmless(recorded.module)
        except (Exception, SystemExit) as error:
            return _refuse(f"{recorded.module} cannot be imported: {error}")
        finally:
            sys.meta_path.remove(guard)
            del sys.path[-1 - sys.path[::-1].index(root)]
        self._exact, self._origins, self._folders = command.exact, guard.origins, set(sys.path)
        preload.prepare_for_forks()
        return True

    def trust(self) -> None:
        """A worker has borne the record out. Later ones simply find the modules imported."""
        for step in self._steps:
            _take_effect(step)
        self._steps = []

    def hide(self, agent: Channel, exact: bool) -> None:
        """``agent`` is told why a guess is wrong. Unless ``exact``, steps may be left out."""
        self._agent, self._pid, self._environ = agent, os.getpid(), dict(os.environ)
        self._exact &= exact
        self._native = native_libraries.loaded() if self._steps else set()
        self._inherited = {name: sys.modules[name] for name in self._origins.keys() & sys.modules}
        for number, step in enumerate(self._steps):
            for name in step.modules:
                self._hidden[name] = number
                sys.modules.pop(name, None)
            for owner, name, _ in step.attributes:
                vars(owner).pop(name, None)
        if self._steps:
            sys.meta_path.insert(0, self)

    def finish(self, has_errors: bool = False) -> None:
        """The process has made its imports. Returns only if the guess was right."""
        if not self._steps:
            return
        if has_errors:
            self._wrong("a file could not be collected")
        if self._exact and self._shown < len(self._steps):
            self._wrong(f"{self._steps[self._shown].recorded.module} is no longer imported")
        self._check_path()
        self._check_native()
        self._show_until(len(self._steps))
        self._steps = []
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        if name not in self._hidden:
            return None
        spec = _spec_after(self, name, path)
        loaded = vars(self._steps[self._hidden[name]].modules[name]).get("__spec__")
        if spec is None or loaded is None or spec.origin != loaded.origin:
            self._wrong(f"{name} now comes from another place")
        _load_by(spec, lambda: self._on_import(name))
        return spec

    def _on_import(self, name: str) -> None:
        number = self._hidden[name]
        step = self._steps[number]
        if self._exact and (number != self._shown or name != step.recorded.module):
            self._wrong(f"{name} is imported in another order")
        now, then = preload.difference(self._environ, os.environ), step.recorded.env
        if now != then:
            names = sorted({name for name, _ in now.items() ^ then.items()})
            self._wrong(f"{name} is imported with another {', '.join(names)}")
        self._check_path()
        self._check_patches(name)
        self._check_native()
        del sys.modules[name]  # the empty one that Python has just made
        self._check_stubs()
        for one, module in step.warnings:  # before the filters that the library may add later
            place = (one.filename, one.lineno, module) if module is not None else _importer()
            try:
                warnings.warn_explicit(one.message, one.category, *place)
            except Warning:
                self._wrong(f"a warning of {name} is now an error")
        self._show_until(number + 1)

    def _show_until(self, end: int) -> None:
        for step in self._steps[self._shown : end]:
            for name, module in step.modules.items():
                if sys.modules.setdefault(name, module) is not module:
                    self._wrong(f"the project has put its own {name} in place")
                del self._hidden[name]
            for owner, name, value in step.attributes:
                vars(owner).setdefault(name, value)
            _take_effect(step)
        self._shown = end

    def _check_path(self) -> None:
        new = [entry for entry in sys.path if entry not in self._folders]
        self._folders.update(new)
        for name, origin in self._origins.items() if new else ():
            spec = PathFinder.find_spec(name, new)
            if spec and spec.origin not in (None, origin):  # a bare folder shadows nothing
                self._wrong(f"the project has its own {name}")

    def _check_stubs(self) -> None:
        """A cold import would find what the project has put into ``sys.modules``."""
        for name in self._origins.keys() & sys.modules:
            module = sys.modules[name]
            if name not in self._inherited or module is not self._inherited[name]:
                spec = getattr(module, "__spec__", None)
                if not (isinstance(spec, ModuleSpec) and spec.origin == self._origins[name]):
                    self._wrong(f"the project has put its own {name} in place")

    def _check_native(self) -> None:
        """Started cold, an extension does not find torch's libraries before torch is imported."""
        hidden = {name for step in self._steps[self._shown :] for name in step.native}
        new = native_libraries.loaded() - self._native if hidden else set()
        self._native |= new
        for file in sorted(new):
            for name in sorted(hidden & native_libraries.needed_by(file)):
                self._wrong(f"{os.path.basename(file)} is loaded before {name}, which it needs")

    def _check_patches(self, importing: str) -> None:
        """A cold import would take what the project has put in place of a library's function."""
        shown = (item for step in self._steps[: self._shown] for item in step.modules.items())
        for name, module in (item for item in shown if item[0].count(".") <= _PUBLIC_DEPTH):
            values, before = list(vars(module).values()), self._unpatched.get(name, ())
            if len(values) == len(before) and all(map(operator.is_, values, before)):
                continue
            self._unpatched[name] = values
            for key, value in vars(module).items():
                if (
                    self._is_own(value.__code__.co_filename)
                    if type(value) is FunctionType
                    else type(value).__module__ == "unittest.mock"
                ):
                    self._wrong(f"{name}.{key} is patched before {importing} is imported")

    def _wrong(self, reason: str) -> NoReturn:
        if os.getpid() == self._pid:
            self._agent.send(Logged(__name__, logging.INFO, f"imports have changed: {reason}"))
        else:  # a conftest has forked
            os.kill(self._pid, signal.SIGKILL)
        os._exit(1)


#: Of this process. It is empty unless its fork server has imported ahead.
OF_PROCESS = EarlyImports()


class _Loader:
    """Calls ``on_import`` in place of running a module. A mere look for it does not."""

    def __init__(self, loader: object, on_import: Callable[[], None]) -> None:
        self._loader, self._on_import = loader, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._on_import()


def _load_by(spec: ModuleSpec, on_import: Callable[[], None]) -> None:
    spec.loader = _Loader(spec.loader, on_import)  # type: ignore[assignment]


def _spec_after(finder: Any, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    later = sys.meta_path[sys.meta_path.index(finder) + 1 :]
    specs = (one.find_spec(name, path) for one in later if hasattr(one, "find_spec"))
    return next(filter(None, specs), None)


def _importer() -> tuple[str, int, str]:
    """The file, line and module of the statement that is importing."""
    stack = ((f.f_code.co_filename, n, f.f_globals) for f, n in walk_stack(sys._getframe()))
    file, line, names = next(one for one in stack if not _is_importing(one[0]))
    return file, line, names.get("__name__", "")


def _is_importing(file: str) -> bool:
    return file in (__file__, importlib.__file__) or file.startswith("<frozen importlib")


def _refuse(reason: str) -> bool:
    print(reason, file=sys.stderr, flush=True)  # the agent logs a server's last words
    return False


def _write_bytecode(files: Sequence[str]) -> None:
    """As importing these would, but for any that warns: the tests are to see that warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for file in () if sys.dont_write_bytecode else files:
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                SourceFileLoader("", os.path.abspath(file)).get_code("")


def _effects_of(recorded: Import) -> _Effects:
    """Imports it, and leaves the variables and the warnings' filters as they were."""
    earlier, files = _modules(), native_libraries.loaded()
    names = {
        n: set(vars(one)) for n, one in earlier.items() if preload.is_heavy(n) and _is_lazy(one)
    }
    with _variables(recorded.env) as changed, warnings.catch_warnings(record=True) as raised:
        warnings.resetwarnings()
        warnings.simplefilter("always")
        ours = warnings.filters[0]
        with cuda_check.answered_elsewhere():
            importlib.import_module(recorded.module)
        filters = list(warnings.filters)
    modules: dict[str, ModuleType] = {}
    for name, module in sorted(item for item in _modules().items() if item[0] not in earlier):
        if preload.is_heavy(name) or name.rpartition(".")[0] in modules or _uses_heavy(module):
            modules[name] = module
    attributes: list[tuple[ModuleType, str, object]] = [
        (earlier[name], key, value)
        for name, known in names.items()
        for key, value in vars(earlier[name]).items()
        if key not in known
    ]
    for name, module in modules.items():
        parent, _, last = name.rpartition(".")
        if parent in earlier and vars(earlier[parent]).get(last) is module:
            attributes.append((earlier[parent], last, module))
    added = filters[: filters.index(ours)] if ours in filters else filters
    by_file = {_file_of(module): name for name, module in _modules().items()}
    # None stands for whoever imports: a warning may name that statement as its place.
    named = [
        (one, None if _is_importing(one.filename) else by_file.get(one.filename, ""))
        for one in raised
    ]
    packaged = filter(is_packaged, native_libraries.loaded() - files)
    native = set(map(native_libraries.name_of, packaged))
    return _Effects(recorded, modules, attributes, changed, added, named, native)


def _modules() -> dict[str, ModuleType]:
    return {name: one for name, one in sys.modules.items() if issubclass(type(one), ModuleType)}


def _file_of(module: ModuleType) -> object:
    """Without waking a module that loads when it is first touched."""
    return object.__getattribute__(module, "__dict__").get("__file__")


def _uses_heavy(module: ModuleType) -> bool:
    """Then to import it would be to import a heavy library."""
    values = list(vars(module).values())
    names = [one.__name__ for one in values if issubclass(type(one), ModuleType)]
    names += [one.__module__ for one in values if issubclass(type(one), type | FunctionType)]
    return any(isinstance(name, str) and preload.is_heavy(name) for name in names)


def _is_lazy(module: ModuleType) -> bool:
    """Such a module imports when an attribute is first read, and then keeps the attribute."""
    return hasattr(type(module), "__getattr__") or "__getattr__" in vars(module)


@contextlib.contextmanager
def _variables(changes: Mapping[str, str | None]) -> Iterator[dict[str, str | None]]:
    """What it gives is filled, at the end, with the further changes made meanwhile."""
    before, made = dict(os.environ), dict[str, str | None]()
    preload.apply(changes)
    given = dict(os.environ)
    yield made
    made.update(preload.difference(given, os.environ))
    preload.apply(preload.difference(os.environ, before))


def _take_effect(step: _Effects) -> None:
    preload.apply(step.variables)
    for action, message, category, module, line in reversed(step.filters):
        text, place = (getattr(one, "pattern", one or "") for one in (message, module))
        warnings.filterwarnings(action, text, category, place, line)
