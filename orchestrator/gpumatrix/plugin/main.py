"""The pytest plugin that every pytest process loads. It must stay light to import."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from gpumatrix.plugin import hookspecs, torch_device

if TYPE_CHECKING:
    from gpumatrix.model import Measurement
    from gpumatrix.plugin.benchmark import GpuBenchmark

#: On each item: what its benchmarks measured.
MEASUREMENTS: pytest.StashKey[list[Measurement]] = pytest.StashKey()


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("gpumatrix").addoption(
        "--hardware-matrix",
        metavar="FILE",
        nargs="?",
        const="hardware_matrix.yaml",
        help="judge tests by the rules of this hardware matrix, on this machine's GPUs",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    file = getattr(early_config.known_args_namespace, "hardware_matrix", None)
    _install_rules(early_config, file, args)


def _install_rules(config: pytest.Config, file: str | None, args: list[str] | None = None) -> None:
    # In a run's own workers the driver judges, and must see what really happened.
    if file is None or os.environ.get("GPUMATRIX_WORKER") == "1":
        return
    if not config.pluginmanager.has_plugin("gpumatrix-rules"):
        from gpumatrix.plugin import rules_plugin

        rules_plugin.install(config, file, args)


def pytest_configure(config: pytest.Config) -> None:
    # A plugin that a conftest loads comes too late for the hook above.
    _install_rules(config, config.getoption("hardware_matrix"))
    config.addinivalue_line("markers", "gpus(n): needs n devices of one kind on one node")
    config.addinivalue_line("markers", "exclusive: runs alone on its device")


def pytest_gpumatrix_check_device() -> None:
    """Kernels run asynchronously: only a synchronisation shows whose error an error is."""
    for module in torch_device.initialized().values():
        for index in range(module.device_count()):
            module.synchronize(index)


@pytest.fixture(scope="session")
def hardware() -> str:
    """The name of the hardware that this test runs on, such as "H100" or "cpu"."""
    if name := os.environ.get("GPUMATRIX_HARDWARE"):
        return name
    from gpumatrix.plugin.rules_plugin import local_hardware

    return local_hardware()


@pytest.fixture
def artifacts_dir(request: pytest.FixtureRequest) -> Path:
    """An empty folder. What the test leaves in it is kept with its result in a gpumatrix run."""
    from gpumatrix.model.files import ARTIFACTS_VARIABLE

    folder = os.environ.get(ARTIFACTS_VARIABLE)
    return Path(folder or request.getfixturevalue("tmp_path_factory").mktemp("artifacts"))


@pytest.fixture
def gpu_benchmark(request: pytest.FixtureRequest) -> GpuBenchmark:
    """Times a function: ``gpu_benchmark(fn, flops=None, bytes=None)``."""
    from gpumatrix.plugin.benchmark import GpuBenchmark

    return GpuBenchmark(request.node.stash.setdefault(MEASUREMENTS, []))
