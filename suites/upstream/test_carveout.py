"""PyTorch's SM carveout, which keeps some SMs free for communication."""

import contextlib

import pytest
import torch

from suites.profiling import launch_sizes
from suites.upstream.common import BF16, assert_close, exact, needs_gpu, rowwise

pytestmark = [
    needs_gpu,
    pytest.mark.skipif(
        not hasattr(torch._C, "_set_sm_carveout_experimental"), reason="this torch has no carveout"
    ),
]


@contextlib.contextmanager
def carveout(count):
    torch._C._set_sm_carveout_experimental(count)
    try:
        yield
    finally:
        torch._C._set_sm_carveout_experimental(None)


def processors():
    return torch.cuda.get_device_properties(0).multi_processor_count


def test_grid_shrinks(tmp_path):
    operands = rowwise(8192, 8192, 2048)

    def product():
        return torch._scaled_mm(*operands, out_dtype=BF16, use_fast_accum=True)

    before = max(launch_sizes(product, tmp_path))
    with carveout(processors() // 2):
        during = max(launch_sizes(product, tmp_path))
    assert during < before, f"grid did not shrink: {before} programs, and {during} with a carveout"
    assert during <= processors() - processors() // 2
    assert max(launch_sizes(product, tmp_path)) == before


def test_result_is_unchanged():
    operands = rowwise(1024, 1024, 512)
    with carveout(processors() // 2):
        out = torch._scaled_mm(*operands, out_dtype=BF16)
    assert_close(out, exact(*operands))


@pytest.mark.exclusive
def test_small_carveout_leaves_most_of_the_gpu():
    """With the mask inverted, the product gets an eighth of the GPU instead of seven eighths."""
    operands = rowwise(8192, 8192, 2048)

    def milliseconds():
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        torch._scaled_mm(*operands, out_dtype=BF16)
        end.record()
        torch.cuda.synchronize()
        return start.elapsed_time(end)

    whole = min(milliseconds() for _ in range(10))
    with carveout(processors() // 8):
        carved = min(milliseconds() for _ in range(10))
    assert carved < 3 * whole, f"carveout took most of the GPU: {carved / whole:.1f} times slower"
