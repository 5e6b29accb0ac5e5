"""The sorting of tests into tiers, seen in this very session."""

import subprocess
import sys

import pytest

from gpumatrix.errors import PoolError
from gpumatrix.pool.private import PrivateRay


def tiers(request):
    return {mark.name for mark in request.node.iter_markers()} & {"fast", "slow"}


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_plain_test_is_fast(request, tmp_path):
    assert tiers(request) == {"fast"}


def test_a_fixture_makes_a_test_slow(request, project):
    assert tiers(request) == {"slow"}


def test_a_helper_makes_a_test_slow_and_ray_is_there_for_it(request):
    assert tiers(request) == {"slow"}
    found = python("import importlib.util as u; print(u.find_spec('ray').origin)")
    assert found.stdout.endswith("ray/__init__.py\n")


@pytest.mark.fast
def test_a_fast_test_cannot_start_ray():
    with pytest.raises(RuntimeError, match="a fast test cannot use Ray"):
        import ray  # noqa: F401
    private = PrivateRay()
    try:
        with pytest.raises(PoolError, match="a fast test cannot use Ray"):
            private.address()
    finally:
        private.close()
