"""The real autotuner and compiler, with a stand-in for the card."""

import os
import subprocess
import sys
import threading
import warnings
from collections import UserDict

import pytest
import triton
import triton.language as tl
from triton.runtime.autotuner import Autotuner

from gpumatrix.model.gpu_seconds import KernelSeconds
from gpumatrix.model.kernels import KernelId, Unsupported
from gpumatrix.model.tuning import Timed, Unpinnable, Unpinned, Unrecorded
from gpumatrix.plugin.triton.descriptions import describe

pytestmark = pytest.mark.slow


def fill(out, n, MODE: tl.constexpr):
    tl.static_assert(MODE != 1)
    if MODE == 2:
        tl.no_such_function()
    tl.store(out, n)


class Tensor:
    dtype = tl.float32

    def __init__(self):
        self.calls = []

    def data_ptr(self):
        return 0

    def zero_(self):
        self.calls.append("zero")

    def clone(self):
        return self

    def copy_(self, other):
        self.calls.append("restore")


def configs(*warps, mode=0, **more):
    return [triton.Config({"MODE": mode}, num_warps=n, **more) for n in warps]


def tuned(choices, kind=Autotuner, reset_to_zero=None, restore_value=None, **options):
    function = triton.jit(fill)
    names = function.arg_names
    return kind(function, names, choices, ["n"], reset_to_zero, restore_value, **options)


def launch(kernel, n=3, out=None):
    kernel[(1,)](out or Tensor(), n)


def winners(worker):
    return {record.key: record.config for record in worker.posted(Timed)}


def test_full_times_every_config_and_reports_the_winner(worker, card):
    full, kernel = worker("full"), tuned(configs(8, 1, 4, 2))
    launch(kernel)
    launch(kernel)
    assert (card.timed, card.launches) == ([1, 4, 2], [4, 4])
    ((key, config),) = winners(full).items()
    assert key == (KernelId(__name__, "fill"), "(3, 'fp32')")
    assert "num_warps=4" in config
    assert [t[0] for t in kernel.configs_timings.values()] == [float("inf"), 1, 0.25, 0.5]
    assert kernel.cache_results is False


def test_configs_with_the_same_code_are_timed_once_but_for_benchmarks(worker, card):
    choices = [*configs(1, 4, num_stages=2), *configs(1, 4, num_stages=3)]
    full = worker("full", shares=True)
    launch(kernel := tuned(choices))
    assert (card.timed, len(kernel.configs_timings)) == ([1, 4], 4)
    full.begin("b", "gpu_benchmark")
    launch(kernel)
    assert card.timed == [1, 4, 1, 4, 1, 4]


def test_first_passes_over_what_does_not_fit_and_launches_once(worker, card):
    first = worker("first")
    kernel = tuned([*configs(8), *configs(4, mode=1), *configs(1, 4)])
    launch(kernel)
    launch(kernel, 5)  # Triton raises for too many threads only when it first loads a kernel
    assert (card.timed, card.launches) == ([], [1, 1])
    assert not winners(first)


@pytest.mark.parametrize("policy", ["full", "recorded", "first"])
def test_errors_are_those_of_the_project(worker, card, policy):
    worker(policy, cores=2)
    with pytest.raises(triton.CompilationError, match="no_such_function"):
        launch(tuned([*configs(1, mode=2), *configs(2, mode=2), *configs(1)]))
    with pytest.raises(triton.OutOfResources):
        launch(tuned(configs(8, 8)))
    with pytest.raises(ValueError, match="Conflicting"):
        tuned(configs(1, 2))[(1,)](Tensor(), 3, MODE=0)
    assert not card.launches


def test_recorded_takes_a_winner_only_for_its_key_and_if_pruning_leaves_it(worker, card):
    full = worker("full")
    launch(tuned(configs(1, 4, 2)))
    card.timed.clear()
    recorded = worker("recorded", winners=winners(full))
    launch(tuned(configs(2, 1, 4)))
    assert not recorded.posted(Unrecorded)
    launch(tuned(configs(2, 1, 4)), n=5)
    prune = {"early_config_prune": lambda choices, named, **kwargs: choices[1:]}
    launch(tuned(configs(4, 1, 2), prune_configs_by=prune))
    assert (card.timed, card.launches) == ([], [4, 4, 2, 1])
    assert len(recorded.posted(Unrecorded)) == 2


def test_hooks_and_heuristics_are_respected(worker, card):
    worker("first")
    hooked, out = [], Tensor()
    choices = [triton.Config({}, num_warps=n, pre_hook=hooked.append) for n in (2, 1)]
    inner = triton.heuristics({"MODE": lambda args: int(args["num_warps"] == 2)})(triton.jit(fill))
    launch(triton.autotune(choices, ["n"], reset_to_zero=["out"])(inner), out=out)
    assert card.launches == [1]
    assert hooked[-1]["num_warps"] == 1
    assert out.calls[-1] == "zero"


def test_a_pinned_choice_stays_out_of_the_projects_disk_cache(worker, card, tmp_path):
    for policy in ("first", "full", "first", "full"):
        last = worker(policy)
        launch(tuned(configs(1, 4), cache_results=True), n=7)
    assert (card.timed, card.launches) == ([1, 4], [1, 4, 1, 4])
    assert winners(last), "a winner from the project's cache is recorded too"


class Narrowing(Autotuner):
    def run(self, *args, **kwargs):
        return super().run(*args, **kwargs)

    def prune_configs(self, kwargs):
        return super().prune_configs(kwargs)[1:]


class OwnLoop(Autotuner):
    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        best = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
        return self.fn.run(*args, **kwargs, **best.all_kwargs())


def test_subclasses_are_pinned(worker, card):
    worker("first")
    launch(tuned(configs(1, 2, 4), Narrowing))
    own = tuned(configs(8, 1, 4), OwnLoop)
    launch(own)
    launch(own)
    assert (card.timed, card.launches) == ([], [2, 1, 1])


def test_a_cache_that_may_be_a_database_gets_only_timed_choices(worker, card):
    first, kernel = worker("first"), tuned(configs(1, 4))
    kernel.cache = UserDict()
    launch(kernel)
    assert card.launches == [4]
    assert first.posted(Unpinnable)


def test_a_benchmark_is_timed_also_among_pinned_tests(worker, card):
    first, kernel = worker("first"), tuned(configs(1, 4))
    for test, *fixtures in [["a"], ["b", "gpu_benchmark"], ["c"], ["d", "benchmark"]]:
        first.begin(test, *fixtures)
        launch(kernel)
    assert (card.timed, card.launches) == ([1, 4], [1, 4, 1, 4])
    assert first.posted(Unpinned) == [("b",), ("d",)]


def test_timings_are_shared_but_not_with_a_retry_or_a_benchmark(worker, card):
    def timed(test, *fixtures):
        card.timed.clear()
        worker("full", shares=True).begin(test, *fixtures)
        launch(tuned(configs(1, 4)))
        return bool(card.timed)

    assert [timed("a"), timed("b"), timed("a"), timed("c", "benchmark")] == [1, 0, 1, 1]
    assert card.launches == [4] * 4


def test_no_two_time_a_key_at_once(worker, card):
    full = worker("full", shares=True)
    full.begin("a")
    inside, other = threading.Event(), threading.Thread(target=launch, args=[tuned(configs(1, 4))])

    def bench(call, quantiles):
        if not inside.is_set():
            inside.set()
            full.begin("b")
            other.start()
            other.join(0.3)
            assert other.is_alive()
        return [1.0] * 3

    launch(tuned(configs(1, 4), do_bench=bench))
    other.join()
    assert (card.timed, card.launches) == ([], [1, 1])


def test_configs_are_compiled_by_other_processes(worker, card, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cold"))
    from_disk, forks, fork = [], [], os.fork
    monkeypatch.setattr(os, "fork", lambda: forks.append(None) or fork())
    with triton.knobs.compilation.scope():
        triton.knobs.compilation.listener = lambda cache_hit, **more: from_disk.append(cache_hit)
        full = worker("full", cores=2, shares=True)
        launch(tuned(configs(1, 2, 4)))
        assert (from_disk, card.timed) == ([True] * 3, [1, 2, 4])
        assert 1 <= len(forks) <= 2
        forks.clear()
        launch(tuned(configs(1, 2, 4)))
    assert not forks, "what is on disk needs no process"
    cost = sum(full.posted(KernelSeconds), KernelSeconds(""))
    assert 0 < cost.avoidable < cost.total
    assert cost.compiling > 0
    assert cost.autotuning > 0


def test_a_fork_does_not_hide_a_warning_that_is_an_error(worker, card, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cold"))
    make_ir = triton.compiler.ASTSource.make_ir

    def deprecated(*args):
        warnings.warn("old", DeprecationWarning, stacklevel=1)
        return make_ir(*args)

    monkeypatch.setattr(triton.compiler.ASTSource, "make_ir", deprecated)
    worker("full", cores=2)
    with warnings.catch_warnings(), pytest.raises(DeprecationWarning, match="old"):
        warnings.filterwarnings("error", "old")
        launch(tuned(configs(1, 2)))


def test_a_fork_that_crashes_costs_only_time(worker, card, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cold"))
    monkeypatch.setattr(os, "nice", lambda increment: os._exit(1))
    worker("full", cores=2)
    launch(tuned(configs(1, 2)))
    assert card.launches == [2]


def test_a_triton_whose_hooks_differ_runs_normally(worker, card, monkeypatch):
    monkeypatch.setattr(Autotuner, "check_disk_cache", lambda self, renamed: None)
    first = worker("first")
    launch(tuned(configs(1, 4)))
    assert card.timed == [1, 4]
    (told,) = first.posted(Unsupported)
    assert "check_disk_cache does not take" in told.missing


def test_only_values_that_other_processes_recognise_are_described():
    assert describe([1, ("a", None), tl.constexpr(2.0), tl.float16]) == (
        "(1, ('a', None), 2.0, triton.language.float16)"
    )
    assert describe(triton.jit(fill)) == describe(fill) == f"{__name__}.fill"
    assert describe((1, object())) is None
    assert describe((Tensor(),)) is None


def test_a_worker_does_not_import_triton():
    code = "import sys, gpumatrix.node.worker.worker; sys.exit('triton' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
