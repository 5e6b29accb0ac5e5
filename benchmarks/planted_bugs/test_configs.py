"""All pass plain pytest on a GPU, where the wrong config never wins."""

import buggy_kernels as kernels
import pytest
import torch
import triton
from torch.testing import assert_close

N = 1 << 20 if torch.cuda.is_available() else 1024  # the interpreter is slow


def blocks(meta):
    return (triton.cdiv(N, meta["BLOCK"]),)


def test_sound_at_every_config(device):
    x = torch.randn(N, device=device)
    out = torch.zeros_like(x)
    kernels.tuned_double[blocks](x, out, N)
    assert_close(out, 2 * x)


@pytest.mark.bug("configs")
def test_wrong_at_one_block_size(device):
    """It launches a sound kernel too, which must not be blamed."""
    x, scales = torch.randn(N, device=device), torch.randn(N // 32, device=device)
    doubled, out = torch.zeros_like(x), torch.zeros_like(x)
    kernels.tuned_double[blocks](x, doubled, N)
    kernels.wrong_at_one_block_size[blocks](doubled, scales, out, N)
    assert_close(out, 2 * x * scales.repeat_interleave(32))


@pytest.mark.bug("configs")
def test_wrong_at_one_num_warps(device):
    x = torch.randn(min(N, 1 << 15), device=device)
    out = torch.zeros_like(x)
    kernels.wrong_at_one_num_warps[(1,)](x, out, len(x))
    assert_close(out, x.view(-1, 64).flip(1).flatten())


@pytest.mark.bug("configs")
def test_wrong_at_one_unrolling(device):
    x, out = torch.ones(min(N, 1 << 15), device=device), torch.zeros(1, device=device)
    kernels.wrong_at_one_unrolling[(1,)](x, out, len(x))
    assert out.item() == len(x)
