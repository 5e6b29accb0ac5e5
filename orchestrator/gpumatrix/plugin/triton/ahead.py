"""Compiles recorded specialisations for a target, from a tree, in a process that has no device."""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import triton
from triton.backends import backends
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
from triton.runtime import build

from gpumatrix.model.compiling import Readiness, Specialisation, Variables
from gpumatrix.plugin.kernel_cache import Entry
from gpumatrix.plugin.triton import compile_once, specialisations
from gpumatrix.plugin.triton.rebuild import Rebuilt
from gpumatrix.plugin.triton.support import Need

NEEDS = (
    *specialisations.NEEDS,
    Need("triton.runtime.build", "_load_module_from_path", ("name", "path")),
    Need("triton.runtime", "driver.set_active"),
    Need("triton.runtime.jit", "JITFunction.create_binder"),
)

# A record may come from another machine, so it cannot name a path or pass a tool its flags.
_PLAIN = re.compile(r"(\w[\w.,]*)?")
_LONGEST_NAME = 150  # Triton cuts a kernel's name to this for its files


class _Built(Exception):
    """A C module is in the cache, and need not be loaded."""


class _NotBuilt(Exception):
    """A C module is not in the cache."""


class _NoDevice:
    """The driver, as far as compiling asks it."""

    target: Any = None

    def get_current_target(self) -> Any:
        return self.target


class Prepared(NamedTuple):
    """A specialisation that only has to be compiled."""

    source: Any
    target: Any
    options: dict[str, Any]
    variables: Variables
    strict: bool  # the test turns warnings into errors, so it must see them itself
    entry: Entry


class Compiler:
    """Takes over this process's Triton, for the tree at ``root``. It imports nothing of the tree.

    A record that does not fit the tree or this Triton raises, and so does a kernel's error.
    Compiling leaves settings behind in LLVM, so call ``compile`` in a fork of its own.
    """

    def __init__(self, root: Path) -> None:
        self._root, self._driver = root, _NoDevice()
        self._rebuilt: dict[str, Rebuilt] = {}
        self._launchers: set[str] = set()
        self._own_variables = specialisations.variables()
        compile_once.install_for(str(root))
        triton.runtime.driver.set_active(self._driver)
        build._load_module_from_path = _raising(_Built)

    def prepare(self, recorded: Specialisation, target: Any = None) -> Prepared:
        """``target`` is a ``GPUTarget``, and by default the recorded one."""
        if not compile_once.is_in_use():
            raise ValueError("the project manages Triton's cache itself")
        if recorded.functions not in self._rebuilt:
            self._rebuilt[recorded.functions] = Rebuilt(json.loads(recorded.functions), self._root)
        rebuilt, given = self._rebuilt[recorded.functions], json.loads(recorded.arguments)
        target = target or GPUTarget(*given["target"])
        options = {name: _tuples(value) for name, value in given["options"].items()}
        _require_plain([target.arch, *options.values()])
        self._enter(target, recorded.variables)
        backend = compiler.make_backend(target)
        rebuilt.kernel.create_binder()  # this names its kind of source
        source = rebuilt.kernel.ASTSource(
            rebuilt.kernel,
            {name: _tuples(kind) for name, kind in given["signature"].items()},
            {tuple(path): rebuilt.value(value) for path, value in given["constants"]},
            {tuple(path): value for path, value in given["attrs"]},
        )
        if list(source.signature) != rebuilt.kernel.arg_names:
            raise ValueError(f"the parameters of {source.name} have changed")
        parsed = backend.parse_options(dict(options))
        key = compiler.get_cache_key(source, backend, parsed, dict(specialisations.variables()))
        entry = compile_once.entry_of(key, f"{source.name[:_LONGEST_NAME]}.json")
        return Prepared(source, target, options, recorded.variables, given["strict"], entry)

    def look(self, prepared: Prepared) -> Readiness:
        """What the cache has. It is quick, and leaves finding damage to whoever loads a kernel."""
        try:
            metadata = json.loads((prepared.entry.folder / prepared.entry.main).read_bytes())
            if not prepared.entry.seal.exists():
                return Readiness.MISSING
        except (OSError, ValueError):
            return Readiness.MISSING
        shape = str([prepared.target, *prepared.source.signature.values()])
        if shape not in self._launchers:
            try:
                with _without_building():
                    _build_modules(prepared, SimpleNamespace(**metadata))
            except _NotBuilt:
                return Readiness.NO_LAUNCHER
            self._launchers.add(shape)
        return Readiness.READY

    def compile(self, prepared: Prepared, *, launcher: bool = True) -> Any:
        """Put the kernel into the cache, with its launcher if this machine can build one."""
        self._enter(prepared.target, prepared.variables)
        with warnings.catch_warnings():
            warnings.simplefilter("error" if prepared.strict else "ignore")
            kernel = compiler.compile(prepared.source, prepared.target, dict(prepared.options))
        if launcher:
            _build_modules(prepared, kernel.metadata)
        return kernel

    def _enter(self, target: Any, wanted: Variables) -> None:
        self._driver.target = target
        if (present := specialisations.variables()) == wanted:
            return
        new = dict(set(wanted) - set(self._own_variables))
        _require_plain([*new, *new.values()])
        before = dict(os.environ)
        for name, _ in present:
            del os.environ[name]
        os.environ.update(wanted)
        if specialisations.variables() != wanted:
            os.environ.clear()
            os.environ.update(before)
            raise ValueError(f"this Triton's cache keys do not depend on all of {', '.join(new)}")


def _build_modules(prepared: Prepared, metadata: Any) -> None:
    """The driver's utilities and the kernel's launcher. Their constructors build, then load."""
    (backend,) = (b for b in backends.values() if b.compiler.supports_target(prepared.target))
    module = sys.modules[backend.driver.__module__]
    for name, kind in vars(module).items():
        if isinstance(kind, type) and name.endswith(("Utils", "Launcher")):
            try:
                kind(*([prepared.source, metadata] if name.endswith("Launcher") else []))
            except _NotBuilt:
                raise
            except Exception:  # it is built; or the vendor's library or a C compiler is absent
                continue


@contextlib.contextmanager
def _without_building() -> Iterator[None]:
    original, build._build = build._build, _raising(_NotBuilt)
    try:
        yield
    finally:
        build._build = original
        compile_once.release_module()


def _raising(error: type[Exception]) -> Callable[..., None]:
    def stop(*args: object, **kwargs: object) -> None:
        raise error

    return stop


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _require_plain(values: Any) -> None:
    for value in values:
        if isinstance(value, tuple):
            _require_plain(value)
        elif not isinstance(value, int | None) and not _PLAIN.fullmatch(str(value)):
            raise ValueError(f"{value!r} is not taken from a record")
