"""The pytest plugin that every pytest process loads. It must stay light to import."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

import pytest

from gpumatrix.runner import hooks

if TYPE_CHECKING:
    from gpumatrix.runner.benchmark import GpuBenchmark
    from gpumatrix.records import Measurement

#: On each item: what its benchmarks measured.
MEASUREMENTS: pytest.StashKey[list[Measurement]] = pytest.StashKey()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hooks)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpumatrix").addoption(
        "--hardware-matrix",
        metavar="FILE",
        help="judge tests by the rules of this hardware matrix, on this machine's GPUs",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "gpus(n): needs n devices of one kind on one node")
    config.addinivalue_line("markers", "exclusive: runs alone on its device")


def pytest_gpumatrix_check_device() -> None:
    """Kernels run asynchronously: only a synchronisation shows whose error an error is."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is not None and cuda.is_initialized():
        for index in range(cuda.device_count()):
            cuda.synchronize(index)


@pytest.fixture(scope="session")
def hardware() -> str:
    """The name of the hardware that this test runs on, such as "H100" or "cpu"."""
    if name := os.environ.get("GPUMATRIX_HARDWARE"):
        return name
    from gpumatrix.runner.desk import local_hardware

    return local_hardware()


@pytest.fixture
def gpu_benchmark(request: pytest.FixtureRequest) -> GpuBenchmark:
    """Times a function: ``gpu_benchmark(fn, flops=None, bytes=None)``."""
    from gpumatrix.runner.benchmark import GpuBenchmark

    return GpuBenchmark(request.node.stash.setdefault(MEASUREMENTS, []))
