"""Records the specialisations that each test uses, so that a later run can compile them ahead."""

from __future__ import annotations

import dataclasses
import functools
import os
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from triton import knobs
from triton._C.libtriton import get_cache_invalidating_env_vars
from triton.compiler import compiler
from triton.runtime.autotuner import Autotuner

from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiling import (
    KernelText,
    KernelUses,
    NewEntries,
    RecordKernels,
    Use,
    Variables,
)
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton import compile_once
from gpumatrix.plugin.triton.sources import to_json
from gpumatrix.plugin.triton.support import Need
from gpumatrix.text import printable

PURPOSE = "compiling kernels ahead"
NEEDS = (
    *compile_once.NEEDS,
    Need("triton.compiler.compiler", "CompiledKernel.run.fget"),
    Need("triton.compiler.compiler", "make_backend", ("target",)),
    Need("triton.runtime.autotuner", "Autotuner.run"),
    Need("triton.runtime.autotuner", "Autotuner._bench"),
)

_FULL, _RECORDED, _FIRST = Autotune.FULL, Autotune.RECORDED, Autotune.FIRST
_ALL = frozenset(Autotune)


class _Known(NamedTuple):
    functions: str
    arguments: str
    seconds: float


@dataclasses.dataclass
class _Tuning:
    """The call of an autotuner that has a choice."""

    timing: bool = False
    any_fitted: bool = False


def install(records: Records) -> None:
    if (asked := records.instruction(RecordKernels)) is None:
        return
    log = _Log(records, asked.autotune)
    compile_once.listeners.append(log.compiled)
    records.before_sending(log.post)
    if asked.watch_launches:
        launcher = compiler.CompiledKernel.run.fget

        def run(kernel: Any) -> Any:
            __tracebackhide__ = True
            launch = launcher(kernel)
            log.launched(kernel)
            return launch

        compiler.CompiledKernel.run = property(run)
        Autotuner.run = log.tuning(Autotuner.run)
        Autotuner._bench = log.timing(Autotuner._bench)


def variables() -> Variables:
    return tuple(sorted(get_cache_invalidating_env_vars().items()))


def plain_options(metadata: Any) -> dict[str, Any]:
    """The options that differ from the target's defaults, so that other targets can take them."""
    defaults = compiler.make_backend(metadata.target).parse_options({}).__dict__
    given = {name: getattr(metadata, name, default) for name, default in defaults.items()}
    return {n: value for n, value in given.items() if to_json(value) != to_json(defaults[n])}


class _Log:
    """What the current test has used. Threads that tune at once may blur a use's policies."""

    def __init__(self, records: Records, autotune: Autotune) -> None:
        self._records, self._autotune = records, autotune
        self._cache = knobs.cache.dir
        self._known: dict[str, _Known] = {}  # by the compiled kernel's hash
        self._posted: set[str] = set()
        self._entries: list[str] = []
        self._uses: dict[_Known, Use] = {}
        self._launched: set[tuple[str, bool, bool]] = set()
        self._tuning: _Tuning | None = None
        self._test = _current_test()
        self._before_tests = not self._test
        self._baseline = variables()
        self._before = _settings()

    def compiled(self, done: compile_once.Compilation) -> None:
        description = done.description
        if not (description and description.complete) or knobs.cache.dir != self._cache:
            return
        self._entries.append(done.entry.name)
        if not description.replayable:
            return
        source, metadata = done.source, done.kernel.metadata
        try:
            arguments = {
                "target": dataclasses.astuple(metadata.target),
                "signature": source.signature,
                "constants": description.constants,
                "attrs": list(source.attrs.items()),
                "options": plain_options(metadata),
                "strict": _warnings_are_errors(),
            }
            texts = KernelText(to_json(description.records)), KernelText(to_json(arguments))
        except (TypeError, ValueError, AttributeError):  # what is no data is not recorded
            return
        for text in texts:
            if text.digest not in self._posted:
                self._posted.add(text.digest)
                self._records.post(text)
        self._known[done.kernel.hash] = _Known(texts[0].digest, texts[1].digest, done.seconds)
        self._note(done.kernel)

    def launched(self, kernel: Any) -> None:
        tuning = self._tuning
        launch = (kernel.hash, *((tuning.timing, tuning.any_fitted) if tuning else (False, False)))
        if launch not in self._launched:
            self._launched.add(launch)
            self._note(kernel)
        if tuning and tuning.timing:
            tuning.any_fitted = True

    def tuning(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            outer = self._tuning
            self._tuning = _Tuning() if len(tuner.configs) > 1 else outer
            try:
                return original(tuner, *args, **kwargs)
            finally:
                self._tuning = outer

        return run

    def timing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def _bench(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            tuning = self._tuning or _Tuning()
            tuning.timing = True
            try:
                return original(*args, **kwargs)
            finally:
                tuning.timing = False

        return _bench

    def post(self) -> None:
        """A test, or the collection, has ended."""
        left = variables() if self._has_set_variables() else None
        if self._entries:
            self._records.post(NewEntries(tuple(self._entries)))
        if self._uses:
            uses = tuple(self._uses.values())
            self._records.post(KernelUses(self._test, uses, self._baseline, left))
        if self._before_tests:
            self._baseline = variables()
        self._before_tests = False
        self._entries, self._uses, self._launched = [], {}, set()
        self._test, self._before = "", _settings()

    def _note(self, kernel: Any) -> None:
        if (known := self._known.get(kernel.hash)) is None:
            return
        self._test = self._test or _current_test()
        use = self._uses.get(known) or Use(
            known.functions,
            known.arguments,
            variables(),
            not self._has_set_variables(),
            (),
            round(known.seconds, 3),
        )
        self._uses[known] = use._replace(policies=tuple(sorted({*use.policies, *self._policies()})))

    def _policies(self) -> frozenset[Autotune]:
        """Those under which the test would have come to the kernel that it is at."""
        tuning = self._tuning
        if tuning is None or self._autotune is _FIRST:
            return _ALL
        if not tuning.timing or self._autotune is _RECORDED:
            return frozenset({_FULL, _RECORDED})
        return frozenset({_FULL} if tuning.any_fitted else {_FULL, _FIRST})

    def _has_set_variables(self) -> bool:
        now, before = _settings(), self._before
        return now.keys() != before.keys() or any(now[name] is not before[name] for name in now)


def _warnings_are_errors() -> bool:
    """For the kinds that Triton's compiler gives."""
    raised = tuple(kind for action, _, kind, _, _ in warnings.filters if action == "error")
    return issubclass(UserWarning, raised) or issubclass(DeprecationWarning, raised)


def _settings() -> dict[str, object]:
    """The objects that hold the variables' values: setting the same value again makes a new one."""
    raw = getattr(os.environ, "_data", {})
    return {name: raw.get(os.fsencode(name)) for name in get_cache_invalidating_env_vars()}


def _current_test() -> str:
    return printable(os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" (")[0])
