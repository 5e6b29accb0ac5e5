import os
import subprocess
import sys

import pytest

from gpumatrix.node.agent.caches import kernel_caches


@pytest.fixture
def environ(tmp_path):
    (tmp_path / "node").mkdir()
    outer = {name: value for name, value in os.environ.items() if name in ("USER", "LOGNAME")}
    return {**outer, "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}


def fill(folder):
    (folder / "kernel").mkdir(parents=True)


def test_the_caches_that_plain_pytest_has_filled_are_used(environ, tmp_path):
    ask = (
        "import os, triton, torch._inductor.runtime.cache_dir_utils as inductor\n"
        "for folder in triton.knobs.cache.dir, inductor.cache_dir():\n"
        "    os.makedirs(f'{folder}/kernel'); print(folder)"
    )
    usual = subprocess.check_output([sys.executable, "-c", ask], env=environ, text=True).split()
    assert list(kernel_caches(environ, tmp_path / "node").values()) == usual


@pytest.mark.parametrize("case", ["absent", "empty", "the node has its own", "GPUMATRIX_CACHE"])
def test_otherwise_the_nodes_cache_is(environ, tmp_path, case):
    usual, own = tmp_path / ".triton/cache", tmp_path / "node/triton"
    if case == "empty":
        usual.mkdir(parents=True)
    elif case == "the node has its own":
        fill(usual)
        fill(own)
    elif case == "GPUMATRIX_CACHE":
        fill(usual)
        environ[case] = str(own.parent)
    assert kernel_caches(environ, own.parent)["TRITON_CACHE_DIR"] == str(own)
