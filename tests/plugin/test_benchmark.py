import contextlib
import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from gpumatrix.devices import disturbance
from gpumatrix.plugin.benchmark import GpuBenchmark
from gpumatrix.plugin.main import pytest_gpumatrix_check_device


def test_the_clock_times_a_function_without_a_gpu(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    sink = []
    taken = GpuBenchmark(sink)(lambda: time.sleep(0.002), 4, 8, dtype="fp8", extra={"n": 1})
    assert sink == [taken]
    assert taken.seconds >= 0.002
    assert (taken.timer, taken.flags, taken.flops, taken.extra) == ("clock", (), 4, {"n": 1})
    assert "torch" not in sys.modules


def test_the_measurements_of_one_test_have_distinct_names():
    benchmark = GpuBenchmark([])
    taken = [benchmark(int, name=name) for name in ("a", "a", "a", "")]
    assert [each.name for each in taken] == ["a", "a#2", "a#3", ""]
    assert all(5 <= len(each.samples) <= 32 for each in taken)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"fn": 3}, "not a function"),
        ({"fn": int, "flops": -1}, "flops is -1"),
        ({"fn": int, "bytes": float("nan")}, "bytes is nan"),
        ({"fn": int, "extra": {"k": "x"}}, r"extra\['k'\] is 'x'"),
    ],
)
def test_wrong_arguments_are_named(arguments, said):
    with pytest.raises((TypeError, ValueError), match=said):
        GpuBenchmark([])(**arguments)


class SimulatedGpu:
    """A stream whose work starts when the device is free and the host has launched it."""

    def __init__(self):
        self.host = self.device = 0.0
        self.cold = False

    def launch(self, seconds, overhead=5e-6):
        self.host += overhead
        self.device = max(self.device, self.host) + seconds

    def flush(self):
        self.launch(30e-6)
        self.cold = True

    def synchronize(self):
        self.host = max(self.host, self.device)

    def event(self, enable_timing):
        def record():
            self.launch(0)
            event.at = self.device

        event = SimpleNamespace(record=record, elapsed_time=lambda end: (end.at - event.at) * 1e3)
        return event

    def as_torch(self):
        cuda = SimpleNamespace(
            is_initialized=lambda: True,
            current_device=lambda: 0,
            get_device_properties=lambda index: SimpleNamespace(L2_cache_size=8, uuid="none"),
            synchronize=self.synchronize,
            Event=self.event,
            _sleep=lambda cycles: self.launch(cycles / 2e9),
        )
        return SimpleNamespace(
            cuda=cuda,
            version=SimpleNamespace(hip=None),
            int32=None,
            empty=lambda *size, **options: SimpleNamespace(zero_=self.flush),
        )


@pytest.fixture
def gpu(monkeypatch):
    gpu = SimulatedGpu()
    monkeypatch.setitem(sys.modules, "torch", gpu.as_torch())
    clock = SimpleNamespace(perf_counter=lambda: gpu.host)
    monkeypatch.setattr("gpumatrix.plugin.benchmark.time", clock)
    return gpu


def test_events_time_a_cold_kernel_without_its_launch(gpu):
    def kernel():
        gpu.launch(4e-6 if gpu.cold else 2e-6, overhead=200e-6)
        gpu.cold = False

    taken = GpuBenchmark([])(kernel)
    assert (taken.timer, taken.seconds) == ("events", pytest.approx(4e-6))


def test_an_intel_gpu_is_timed_by_its_events_and_checked_after_a_test(gpu):
    torch = sys.modules["torch"]
    torch.xpu, torch.cuda = torch.cuda, SimpleNamespace(is_initialized=lambda: False)
    del torch.xpu._sleep
    torch.xpu.get_device_properties = lambda index: SimpleNamespace()
    taken = GpuBenchmark([])(lambda: gpu.launch(40e-6))
    assert (taken.timer, taken.seconds) == ("events", pytest.approx(40e-6))

    def synchronize(index):
        raise RuntimeError("UR_RESULT_ERROR_DEVICE_LOST")

    torch.xpu.device_count, torch.xpu.synchronize = lambda: 1, synchronize
    with pytest.raises(RuntimeError, match="DEVICE_LOST"):
        pytest_gpumatrix_check_device()


def test_work_on_the_host_is_not_hidden_by_events(gpu):
    def on_the_host():
        gpu.host += 300e-6

    taken = GpuBenchmark([])(on_the_host)
    assert (taken.timer, taken.seconds) == ("clock", pytest.approx(300e-6))


@pytest.mark.parametrize(
    ("reasons", "processes", "flags"),
    [(0x4, 1, ()), (0x44, 1, ("throttled",)), (0, 2, ("foreign_process",)), (0, 0, ())],
)
def test_a_power_cap_is_normal_and_heat_or_company_is_not(monkeypatch, reasons, processes, flags):
    library = SimpleNamespace(
        NVMLError=LookupError,
        nvmlDeviceGetHandleByUUID={"GPU-ours": "card"}.__getitem__,
        nvmlDeviceGetCurrentClocksThrottleReasons=lambda card: reasons,
        nvmlDeviceGetComputeRunningProcesses=lambda card: [object()] * processes,
    )
    monkeypatch.setattr(disturbance.NVIDIA, "open", lambda: contextlib.nullcontext(library))
    monkeypatch.setattr(disturbance, "_nvml", disturbance._nvml.__wrapped__)
    assert disturbance.disturbances("ours") == flags
    assert disturbance.disturbances("unknown") == ()


WORKER = """
import json, sys, pytest
from gpumatrix.plugin import main
from gpumatrix.node.worker import pytest_benchmark

class Keeper:
    def pytest_runtest_teardown(self, item):
        taken = item.stash.get(main.MEASUREMENTS, [])
        seen[item.name] = [[m.seconds > 0, m.flops, dict(m.extra)] for m in taken]

seen = {}
code = pytest.main(["-q", "-Werror", *sys.argv[1:]], plugins=[pytest_benchmark, Keeper()])
print(json.dumps([int(code), seen]))
"""
SUITE = """
import os

def test_timed(benchmark):
    benchmark.extra_info.update(flops=10, rows=3, note="text")
    assert benchmark(sum, [1, 2]) == 3
    assert os.environ["PYTEST_XDIST_WORKER"] == "gw0"

def test_unused(benchmark):
    pass

def test_plain():
    pass
"""


@pytest.mark.parametrize(
    ("arguments", "seen"),
    [
        (["--benchmark-only", "-k", "timed"], {"test_timed": [[True, 10, {"rows": 3}]]}),
        (["--benchmark-disable", "-k", "timed"], {"test_timed": []}),
        (["-p", "no:benchmark", "-k", "plain"], {"test_plain": []}),
    ],
)
def test_pytest_benchmark_is_measured_in_a_worker(tmp_path, arguments, seen):
    (tmp_path / "test_it.py").write_text(SUITE)
    done = subprocess.run(
        [sys.executable, "-c", WORKER, *arguments],
        cwd=tmp_path,
        env=os.environ | {"PYTEST_XDIST_WORKER": "gw0"},
        capture_output=True,
        text=True,
    )
    assert json.loads(done.stdout.splitlines()[-1]) == [0, seen], done.stdout
    assert not (tmp_path / ".benchmarks").exists()
