"""Puts a ``Chooser`` in the place where Triton's autotuner times its configs.

``Autotuner.run`` stays as it is, and so does a subclass's. When it meets a new key it prunes, and
hands the key, the configs and its timing loop to ``check_disk_cache``. That method is the hook:
the loop runs, but ``_bench`` answers as the chooser has decided. So Triton itself notes the
winner and resets the arguments, and a launch with a known key costs nothing more.
"""

from __future__ import annotations

import functools
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, cast

from triton.runtime.autotuner import Autotuner

from gpumatrix.model.autotune import Autotune
from gpumatrix.model.tuning import Timed, TuningKey, Unpinnable, Unrecorded
from gpumatrix.plugin.records import Records
from gpumatrix.plugin.triton.choosers import First, Full, Recorded, SharedTimings
from gpumatrix.plugin.triton.descriptions import describe, describe_config
from gpumatrix.plugin.triton.identity import kernel_id
from gpumatrix.plugin.triton.support import Need
from gpumatrix.plugin.triton.tuning import BEST, WORST, Chooser, Timing, Tuning, replaced
from gpumatrix.plugin.tuning_state import TuningState

__tracebackhide__ = True

PURPOSE = "autotuning policies: every config is timed, as under --autotune full"
_MODULE = "triton.runtime.autotuner"
NEEDS = (
    Need(_MODULE, "Autotuner.run", uses=("cache", "cache_results", "check_disk_cache", "nargs")),
    Need(_MODULE, "Autotuner.check_disk_cache", ("self", "tuning_key", "configs", "bench_fn")),
    Need(_MODULE, "Autotuner._bench", ("self", "args", "config", "meta"), uses=("do_bench",)),
    Need(_MODULE, "Config.all_kwargs"),
    Need("triton.compiler.compiler", "CompiledKernel.run"),
    Need("triton.compiler.compiler", "_raise_error"),
)


def install(records: Records) -> None:
    if (state := records.instruction(TuningState)) is None:
        return
    hooks = _Hooks(state, records)

    @functools.wraps(Autotuner.check_disk_cache)
    def check_disk_cache(self: Any, tuning_key: Any, configs: Any, bench_fn: Any) -> bool:
        return hooks.tune(self, tuning_key, configs, bench_fn)

    @functools.wraps(Autotuner._bench)
    def bench(self: Any, /, *args: Any, config: Any, **meta: Any) -> Timing:
        return hooks.bench(self, args, config, meta)

    def cache_results(self: Any) -> Any:
        """True for a ``run`` that would then call the hook; to all else, the project's value."""
        hooked = type(self).check_disk_cache is check_disk_cache
        if hooked and "check_disk_cache" in sys._getframe(1).f_code.co_names:
            return True
        return _caches_itself(self)

    Autotuner.check_disk_cache, Autotuner._bench = check_disk_cache, bench
    Autotuner.cache_results = property(
        cache_results, lambda self, value: vars(self).update(cache_results=value)
    )


def _caches_itself(tuner: Any) -> Any:
    return vars(tuner).get("cache_results", False)


class _Decided(dict[str, Any]):
    """The ``nargs`` of a launch for which a config has been found."""


class _Hooks:
    def __init__(self, state: TuningState, records: Records) -> None:
        self._state, self._records = state, records
        self._own_cache, self._own_bench = Autotuner.check_disk_cache, Autotuner._bench
        self._pid = os.getpid()
        self._choosing: set[int] = set()
        self._apart = _ChoicesApart()
        state.on_switch.append(self._apart.switch)

    def chooser_for(self, tuner: Any) -> Chooser:
        state = self._state
        if self._pins(tuner):
            if own := cast("Chooser | None", state.chooser):
                return own
            recorded = state.policy is Autotune.RECORDED
            return Recorded(state.setup.winners, self._records) if recorded else First()
        ordinary = state.setup.shares and not state.in_benchmark
        # The processes that a test forks may have to launch a kernel together.
        shares = ordinary and os.getpid() == self._pid
        shared = SharedTimings(state.shared, state.setup.card, state.test) if shares else None
        return Full(state.clock, state.precompile, shared, ordinary)

    def tune(self, tuner: Any, key: Any, configs: Sequence[Any], loop: Callable[[], None]) -> bool:
        """Leaves the choice in the tuner's cache. True if the project's disk cache had it."""
        chooser, pinned = self.chooser_for(tuner), self._pins(tuner)
        if self._state.policy is not Autotune.FULL or self._state.setup.shares:
            self._apart.watch(tuner)
        steered = functools.partial(self._steer, tuner, key, configs, loop, chooser)
        found = False
        # A choice that was not timed must never get into the project's disk cache.
        if _caches_itself(tuner) and not pinned:
            found = self._own_cache(tuner, key, configs, steered)
        else:
            steered()
        if not pinned and (text := describe(key)) and (won := describe_config(tuner.cache[key])):
            self._records.post(Timed(TuningKey(kernel_id(tuner), text), won))
        return found

    def bench(self, tuner: Any, args: Any, config: Any, kwargs: dict[str, Any]) -> Timing:
        """Serves a subclass whose own loop passes the hook by, and shows no key and no list."""
        own = functools.partial(self._own_bench, tuner)
        if id(tuner) in self._choosing:
            return own(*args, config=config, **kwargs)
        if not self._pins(tuner):
            with self._state.clock.autotuning(str(kernel_id(tuner)), 1, avoidable=False):
                return own(*args, config=config, **kwargs)
        if isinstance(tuner.nargs, _Decided):
            return list(WORST)
        self._apart.watch(tuner)
        if not Tuning(tuner, (), [config], own, args, kwargs).fits(config):
            return list(WORST)
        if self._state.policy is Autotune.RECORDED:
            self._records.post(Unrecorded(TuningKey(kernel_id(tuner), "")))
        tuner.nargs = _Decided(tuner.nargs)
        return list(BEST)

    def _pins(self, tuner: Any) -> bool:
        """A cache of another type may be a database, which would keep the choice for good."""
        if self._state.pinned and type(tuner.cache) is not dict:
            self._records.post(Unpinnable(kernel_id(tuner)))
            return False
        return self._state.pinned

    def _steer(
        self, tuner: Any, key: Any, configs: Any, loop: Callable[[], None], chooser: Chooser
    ) -> None:
        own = tuner._bench
        answers: dict[int, Timing] = {}

        def answer(*args: Any, config: Any, **kwargs: Any) -> Timing:
            if not answers:  # only now are the launch's arguments known
                tuning = Tuning(tuner, key, configs, own, args, kwargs)
                chosen = configs[chooser.choose(tuning)]
                timings = tuning.timings or [list(BEST if c is chosen else WORST) for c in configs]
                answers.update(zip(map(id, configs), timings, strict=True))
            if id(config) in answers:
                return answers[id(config)]
            return own(*args, config=config, **kwargs)

        self._choosing.add(id(tuner))
        try:
            with replaced(tuner, _bench=answer):
                loop()
        finally:
            self._choosing.discard(id(tuner))


class _ChoicesApart:
    """Keeps what was chosen for ordinary tests from benchmarks in that process, and the reverse."""

    def __init__(self) -> None:
        # For each tuner: the keys that the project had put there, and the other side's choices.
        self._tuners: weakref.WeakKeyDictionary[Any, tuple[set[Any], dict[Any, Any]]]
        self._tuners = weakref.WeakKeyDictionary()

    def watch(self, tuner: Any) -> None:
        if type(tuner.cache) is dict and tuner not in self._tuners:
            self._tuners[tuner] = (set(tuner.cache), {})

    def switch(self) -> None:
        for tuner, (given, waiting) in list(self._tuners.items()):
            leaving = {key: tuner.cache.pop(key) for key in tuner.cache.keys() - given}
            tuner.cache.update(waiting)
            self._tuners[tuner] = (given, leaving)
