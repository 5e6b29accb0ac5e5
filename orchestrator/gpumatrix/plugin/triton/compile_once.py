"""Each kernel, launcher and driver utility is built by one process, and checked before it is used.

A kernel's key is made from its ``Description``, so trees share what has only moved.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from types import SimpleNamespace
from typing import Any, NamedTuple

import triton
from triton import knobs
from triton.compiler import compiler
from triton.runtime import build, cache, jit

from gpumatrix.plugin.kernel_cache import Entry, Lock, Sealed
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton.sources import Description, file_in, to_json
from gpumatrix.plugin.triton.support import Need

PURPOSE = "compiling each kernel only once"
NEEDS = (
    Need(
        "triton.compiler.compiler",
        "compile",
        ("src", "target", "options"),
        uses=("get_cache_key", "get_cache_manager", "get_group", "put_group"),
    ),
    Need("triton.compiler.compiler", "ASTSource", ("fn", "signature", "constexprs", "attrs")),
    Need(
        "triton.compiler.compiler",
        "get_cache_key",
        ("src", "backend", "backend_options", "env_vars"),
    ),
    Need("triton.compiler.compiler", "get_cache_manager", ("key",)),
    Need("triton.runtime.build", "get_cache_manager", ("key",)),
    Need("triton.runtime.build", "_build"),
    Need("triton.runtime.cache", "FileCacheManager.get_group", ("filename",)),
    Need("triton.runtime.cache", "FileCacheManager.put_group", ("filename", "group")),
    Need("triton.runtime.cache", "FileCacheManager.get_file", ("filename",)),
    Need("triton.runtime.cache", "FileCacheManager.put", ("data", "filename")),
    Need("triton.runtime.cache", "_base32", ("key",)),
    Need("triton.runtime.jit", "get_cache_key"),
    Need("triton.runtime.jit", "JITCallable.src"),
    Need("triton.knobs", "cache.manager_class"),
    Need("triton.knobs", "compilation.override"),
    Need("triton.knobs", "compilation.always_compile"),
    Need("triton.knobs", "runtime.add_stages_inspection_hook"),
)

#: Set to 1, a kernel is compiled again when its lines or its files have moved.
EXACT_LINES = "GPUMATRIX_EXACT_LINES"

_CLOCK = (perf_counter,)


class Compilation(NamedTuple):
    """A call of Triton's ``compile`` that gave a kernel, from the cache or not."""

    source: Any
    description: Description | None  # None for a kernel that keeps Triton's own key
    entry: Entry
    seconds: float  # that compiling took, whoever did it
    kernel: Any


#: Called with each ``Compilation``.
listeners: list[Callable[[Compilation], None]] = []
#: Each is entered with a source that is not in the cache, and left when that is compiled.
while_compiling: list[Callable[[Any], contextlib.AbstractContextManager[None]]] = []


class _Call(threading.local):
    """What this thread is in the middle of."""

    description: Description | None = None
    kernels: list[_Manager] | None = None
    on_miss: Callable[[], object] | None = None
    module: _Manager | None = None


_call = _Call()


def install(records: Records) -> None:
    install_for(os.environ.get("PWD") or os.getcwd())


def install_for(root: str) -> None:
    """Set the hooks, for kernels in the tree at ``root`` and in installed packages."""
    key = functools.partial(_key, cache.get_cache_key, root)
    for module in (cache, jit, compiler):
        module.get_cache_key = key
    compiler.get_cache_manager = _manager_of_kernel
    build.get_cache_manager = _manager_of_module
    build._build = _releasing_on_failure(build._build)
    wrapped = _once(compiler.compile)
    for module in (compiler, sys.modules["triton.compiler"], triton):
        vars(module)["compile"] = wrapped


def is_in_use() -> bool:
    """A project that manages its cache or replaces stages of the compiler is left alone."""
    return _cache_is_ours() and not (
        knobs.compilation.override
        or knobs.compilation.always_compile
        or knobs.runtime.add_stages_inspection_hook
    )


def _cache_is_ours() -> bool:
    """An image may bring a cache that cannot be written, with all that Triton's own keys need."""
    folder = knobs.cache.dir
    writable = folder and (os.access(folder, os.W_OK) or not os.path.exists(folder))
    return bool(writable and not knobs.cache.manager_class)


def entry_of(key: str, main: str) -> Entry:
    folder = cache._base32(hashlib.sha256(key.encode()).hexdigest())
    return Entry(Path(knobs.cache.dir), f"{folder}/{main}")


def _key(
    original: Callable[..., str],
    root: str,
    src: Any,
    backend: Any,
    backend_options: Any,
    env_vars: Any,
) -> str:
    _call.description = None
    if isinstance(src, compiler.ASTSource) and is_in_use():
        # It notes the globals that each launch checks, and refuses what a kernel may not call.
        own_hash = src.hash()
        if description := _describe(src, root):
            _call.description = description
            parts = [type(src).__name__, description.content, description.constants]
            parts += [str(src.signature), str(src.attrs)]
            if not description.complete:
                parts += [own_hash, root, description.places]
            elif _shows_lines(backend_options):
                parts += [description.places]
            digest = hashlib.sha256(to_json(parts).encode()).hexdigest()
            src = SimpleNamespace(hash=lambda: digest)
    return original(src, backend, backend_options, env_vars)


def _describe(src: Any, root: str) -> Description | None:
    """None for generated code, whose key other processes may have to agree on."""
    try:
        return None if file_in(root, src.fn) is None else Description(src.fn, src.constants, root)
    except Exception:  # a project's object may raise anything when it is looked at
        return None


def _shows_lines(options: Any) -> bool:
    """Device-side asserts and Triton's sanitizers print the place that was compiled in."""
    asked = os.environ.get(EXACT_LINES, "").strip().lower() not in ("", "0", "false", "no", "off")
    return bool(
        asked or getattr(options, "debug", False) or getattr(options, "instrumentation_mode", "")
    )


def _once(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def compile(src: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        outer, managers = _call.kernels, list[_Manager]()
        meanwhile = contextlib.ExitStack()
        _call.kernels = managers
        _call.on_miss = lambda: [meanwhile.enter_context(each(src)) for each in while_compiling]
        try:
            with meanwhile:
                kernel = original(src, *args, **kwargs)
        finally:
            _call.kernels, _call.on_miss = outer, None
            for manager in managers:
                manager.release()
        for manager in managers:
            if manager.entry:
                done = Compilation(src, manager.description, manager.entry, manager.seconds, kernel)
                for listener in listeners:
                    listener(done)
        return kernel

    return compile


def _manager_of_kernel(key: str) -> Any:
    if _call.kernels is None or not is_in_use():
        return cache.get_cache_manager(key)
    _call.kernels.append(_Manager(key, _call.description))
    return _call.kernels[-1]


def _manager_of_module(key: str) -> Any:
    if not _cache_is_ours():
        return cache.get_cache_manager(key)
    _call.module = _ModuleManager(key, None)
    return _call.module


def _releasing_on_failure(original: Callable[..., str]) -> Callable[..., str]:
    @functools.wraps(original)
    def _build(*args: Any, **kwargs: Any) -> str:
        __tracebackhide__ = True
        try:
            return original(*args, **kwargs)
        except BaseException:
            release_module()
            raise

    return _build


def release_module() -> None:
    """The launcher or utility that this thread found missing will not be built after all."""
    if _call.module:
        _call.module.release()


class _Manager(cache.FileCacheManager):  # type: ignore[misc]
    """After a miss it holds the entry's lock, until the entry is made or the attempt has failed."""

    def __init__(self, key: str, description: Description | None) -> None:
        folder = Path(knobs.cache.dir, cache._base32(key))
        if folder.is_file():
            folder.unlink(missing_ok=True)
        super().__init__(folder.name)
        self.description = description
        self.entry: Entry | None = None
        self.seconds = 0.0
        self._lock: Lock | None = None
        self._began = _CLOCK[0]()

    def get_group(self, filename: str) -> dict[str, str] | None:
        entry = self.entry = self._entry(filename)
        # Under Triton's own key, a process without these hooks may have made it.
        unsealed = self.description is None and not entry.seal.exists()
        if unsealed and (group := super().get_group(filename)):
            return dict(group)
        sealed = self._find(entry)
        if sealed is None and _call.on_miss:
            _call.on_miss()
        return entry.paths(sealed.files) if sealed else None

    def put_group(self, filename: str, group: dict[str, str]) -> Any:
        path = super().put_group(filename, group)
        self._seal(filename, {name: Path(file).read_bytes() for name, file in group.items()})
        return path

    def release(self) -> None:
        if self._lock:
            self._lock.release()

    def _entry(self, main: str) -> Entry:
        return Entry(Path(self.cache_dir).parent, f"{self.key}/{main}")

    def _find(self, entry: Entry) -> Sealed | None:
        if (sealed := entry.read()) is None:
            self._lock = entry.lock()
            sealed = entry.read()
        if sealed is None:
            entry.clear()
            self._began = _CLOCK[0]()
        else:
            self.release()
            self.seconds = sealed.seconds
            entry.note_use()
        return sealed

    def _seal(self, main: str, files: dict[str, bytes]) -> None:
        self.seconds = _CLOCK[0]() - self._began
        self._entry(main).close(Sealed(files, self.seconds))


class _ModuleManager(_Manager):
    """For a launcher or a driver's utilities, which are one file."""

    def get_file(self, filename: str) -> str | None:
        entry = self._entry(filename)
        return str(entry.folder / filename) if self._find(entry) else None

    def put(self, data: bytes, filename: str, binary: bool = True) -> Any:
        try:
            path = super().put(data, filename, binary)
            self._seal(filename, {filename: data})
        finally:
            self.release()
        return path
