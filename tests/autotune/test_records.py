"""Winners, history and sums, without Triton."""

import importlib.util
import random
import sys
from types import SimpleNamespace

import pytest

from gpumatrix.model import RunKind
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.gpu_seconds import GpuSeconds, KernelSeconds
from gpumatrix.model.kernels import KernelId
from gpumatrix.model.tuning import Winner
from gpumatrix.plugin.on_import import when_imported
from gpumatrix.store import Store
from gpumatrix.store.winners import add_winners, winners_on
from gpumatrix.workflows import history
from tests.autotune.conftest import Worker
from tests.store.samples import add_run, result


@pytest.fixture
def store(tmp_path):
    with Store.open(str(tmp_path / "store")) as store:
        yield store


def test_a_run_replaces_winners_and_a_gate_only_fills_gaps(store):
    def found(config, keys, **more):
        winners = [Winner("H100", "default", KernelId("m", "k"), key, config) for key in keys]
        add_winners(store, add_run(store, [], **more).id, winners)

    found("old", "ab")
    found("new", "b")
    found("gate", "abc", kind=RunKind.GATE)
    found("simulated", "ad", simulated=True)
    known = {one.key: one.config for one in winners_on(store, "H100", simulated=False)}
    assert known == {"a": "old", "b": "new", "c": "gate"}
    assert not winners_on(store, "H200", simulated=False)


def test_history_compares_a_run_only_with_those_of_its_policy(store):
    add_run(store, [result(outcome="failed")])
    pinned = add_run(store, [result()], autotune=Autotune.FIRST)
    again = add_run(store, [result(outcome="failed")])
    assert not history.summarize(store, pinned.id).newly_fixed
    summary = history.summarize(store, again.id)
    assert (summary.runs, list(summary.newly_failing)) == (2, [])


def test_the_parts_of_gpu_seconds_add_up(store):
    draw, total = random.Random(14).uniform, GpuSeconds()
    for _ in range(200):
        kernels = [KernelSeconds(f"k{n}", draw(0, 9), draw(0, 9)) for n in range(int(draw(0, 4)))]
        one = GpuSeconds.divide(draw(0, 40), draw(0, 40), kernels)
        assert sum(one.by_use.values()) == pytest.approx(one.held, abs=0.003)
        total += one
    assert [k.kernel for k in total.kernels] == ["k0", "k1", "k2"]
    assert store.run(add_run(store, [], gpu_seconds=total).id).gpu_seconds == total


def test_a_module_is_acted_on_only_once_it_has_been_run(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("READY = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    seen = []
    when_imported("imported_late", lambda: seen.append(sys.modules["imported_late"].READY))
    assert importlib.util.find_spec("imported_late")
    assert not seen
    importlib.import_module("imported_late")
    assert seen == [True]
    assert type(sys.modules.pop("imported_late").__loader__).__name__ == "SourceFileLoader"


def test_inductors_switches_are_off_but_for_benchmarks(tmp_path, monkeypatch):
    triton = SimpleNamespace(autotune_pointwise=True)
    config = SimpleNamespace(triton=triton, dynamic_scale_rblock=False)
    monkeypatch.setitem(sys.modules, "torch._inductor.config", config)
    Worker(tmp_path, "full")
    assert triton.autotune_pointwise
    first = Worker(tmp_path, "first")
    assert not triton.autotune_pointwise
    first.begin("b", "gpu_benchmark")
    assert (triton.autotune_pointwise, config.dynamic_scale_rblock) == (True, False)
    first.begin("c")
    assert not triton.autotune_pointwise


def test_a_parameter_named_benchmark_is_no_benchmark(tmp_path, monkeypatch):
    class Look:
        def pytest_collection_finish(self, session):
            for item in session.items:
                worker.state.pytest_runtest_setup(item)
                pinned[item.name] = worker.state.pinned

    (tmp_path / "test_named_benchmark.py").write_text(
        "import pytest\n"
        "@pytest.fixture\ndef benchmark(): pass\n"
        "@pytest.mark.parametrize('benchmark', [True])\ndef test_a(benchmark): pass\n"
        "def test_b(benchmark): pass\n"
    )
    worker, pinned = Worker(tmp_path, "first"), {}
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytest.main([str(tmp_path), "--co"], plugins=[Look()])
    assert pinned == {"test_a[True]": True, "test_b": False}
