"""Hooks that a conftest may implement."""


def pytest_gpumatrix_check_device() -> None:
    """Called after each test. Raising means that the test left the device unusable."""
