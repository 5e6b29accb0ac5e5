"""One choice that an autotuner has to make, and the means of making it."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

from triton.compiler import compiler
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from gpumatrix.model.tuning import TuningKey
from gpumatrix.plugin.triton.descriptions import describe, describe_config
from gpumatrix.plugin.triton.identity import kernel_id

#: What ``Autotuner._bench`` returns: a median and two quantiles. The least wins.
Timing = Any
BEST: Timing = (0.0, 0.0, 0.0)
WORST: Timing = (math.inf, math.inf, math.inf)

_STAGES = "num_stages"
__tracebackhide__ = True


class Tuning:
    """An autotuner has met a new key, has pruned its configs, and is about to time the rest.

    ``bench`` is the autotuner's own ``_bench``. Whatever is tried here goes through it, so hooks
    are called as the project expects, and the errors that it takes for an unfit config are the
    only ones that do not reach the test.
    """

    def __init__(
        self,
        tuner: Any,
        key: object,
        configs: Sequence[Any],
        bench: Callable[..., Timing],
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> None:
        self.tuner, self.configs, self.args, self.kwargs = tuner, configs, args, kwargs
        self.kernel = kernel_id(tuner)
        text = describe(key)
        #: None for a key that other processes could not recognise.
        self.key = None if text is None else TuningKey(self.kernel, text)
        #: A chooser that knows a timing for each config leaves them here, for the project to see.
        self.timings: list[Timing] | None = None
        self._bench = bench

    @functools.cached_property
    def descriptions(self) -> list[str | None]:
        return [describe_config(config) for config in self.configs]

    @functools.cached_property
    def function(self) -> Any:
        """The ``JITFunction``; None if it is interpreted, or wrapped in more than heuristics."""
        function = self.tuner.fn
        while type(function) is Heuristics:
            function = function.fn
        if not isinstance(function, JITFunction):
            return None
        # An error in this is raised only once, so it must not be met where errors are ignored.
        function.cache_key  # noqa: B018
        return function

    def time_distinct(self) -> list[Timing]:
        """A timing for each config. Those that come to the very same launch share one.

        That is common, since ``num_stages`` changes nothing in a kernel without a loop. A
        project that times in a way of its own is asked about every config.
        """
        kind = type(self.tuner)
        overridden = kind._bench is not Autotuner._bench or kind.do_bench is not Autotuner.do_bench
        if overridden or getattr(self.tuner, "_do_bench", True) or not self.function:
            return [self.time(config) for config in self.configs]
        timings: dict[object, Timing] = {}
        launches = list(self._launches())
        for config, launch in zip(self.configs, launches, strict=True):
            if launch not in timings:
                timings[launch] = self.time(config)
        return [timings[launch] for launch in launches]

    def distinct(self) -> list[int]:
        """The positions of the configs that fit, but for those that repeat another's launch."""
        first: dict[object, int] = {}
        for position, launch in enumerate(self._launches()):
            if self.fits(self.configs[position]):
                first.setdefault(launch, position)
        return list(first.values())

    def _launches(self) -> Iterator[object]:
        """A value for each config, equal for those that come to the very same launch."""
        families = [describe({**c.all_kwargs(), _STAGES: None}) for c in self.configs]
        for position, (config, family) in enumerate(zip(self.configs, families, strict=True)):
            alike = family and not config.pre_hook and families.count(family) > 1
            code = _code_of(self._load(config).kernel) if alike else None
            yield (family, code) if code else position

    def time(self, config: Any) -> Timing:
        return self._bench(*self.args, config=config, **self.kwargs)

    def fits(self, config: Any) -> bool:
        """Compile the config and load it onto the card, but launch nothing."""
        return self._load(config).loaded

    def _load(self, config: Any) -> _Loader:
        loader = _Loader(self.tuner.fn)
        with replaced(self.tuner, fn=loader, do_bench=_call_once):
            self.time(config)
        return loader


class Chooser(Protocol):
    """A way of choosing among configs. ``autotuner.chooser_for`` says which is in force."""

    def choose(self, tuning: Tuning) -> int:
        """The position in ``tuning.configs`` of the one to launch."""


@contextlib.contextmanager
def replaced(instance: Any, **attributes: object) -> Iterator[None]:
    """Give one object other attributes for a while."""
    own = vars(instance)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            own.pop(name, None)
        own.update(before)


def _code_of(kernel: Any) -> object:
    """Equal for compiled kernels of the same arguments, instructions and needs."""
    if not isinstance(kernel, compiler.CompiledKernel):
        return None
    needs = {**kernel.metadata._asdict(), "hash": None, _STAGES: None}
    return kernel.src.hash(), kernel.kernel, repr(needs)


def _call_once(launch: Callable[[], object], *args: object, **kwargs: object) -> Timing:
    launch()
    return BEST


class _Loader:
    """Stands in for the function that an autotuner launches."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self.loaded = False
        self.kernel: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)

    def run(self, *args: Any, **kwargs: Any) -> Any:
        kernel = self._function.run(*args, **{**kwargs, "warmup": True})
        if hasattr(kernel, "result"):  # the project compiles in threads
            kernel = kernel.result()
        if isinstance(kernel, compiler.CompiledKernel):  # the interpreter has none
            launcher = kernel.run  # raises if it does not fit, but only the first time
            if isinstance(launcher, functools.partial) and launcher.func is compiler._raise_error:
                launcher()
        self.loaded, self.kernel = True, kernel
        return kernel
