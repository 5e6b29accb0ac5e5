"""All pass plain pytest on a GPU. A test is named after its kernel."""

import buggy_kernels as kernels
import pytest
import torch
from torch.testing import assert_close

N, BLOCK, GRID = 1000, 256, (4,)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="it would crash a CPU")


def leave_zeros(size, device):
    """The caching allocator hands this block out again, as a new process would find it."""
    torch.zeros(size, device=device)


def doubles(kernel, device):
    x = torch.randn(N, device=device)
    out = torch.empty_like(x)
    kernel[GRID](x, out, N, BLOCK)
    assert_close(out, 2 * x)


def test_sound_first(device):
    doubles(kernels.double, device)


@pytest.mark.bug("poison", "memcheck")
def test_store_without_mask(device):
    doubles(kernels.store_without_mask, device)


def test_sound_after_a_stray_write(device):
    doubles(kernels.double, device)


@pytest.mark.bug("poison", "memcheck")
def test_store_one_too_many(device):
    doubles(kernels.store_one_too_many, device)


@pytest.mark.bug("poison", "memcheck")
def test_store_before_start(device):
    x = torch.randn(N, device=device)
    out = torch.zeros(N - 1, device=device)
    kernels.store_before_start[GRID](x, out, N, BLOCK)
    assert_close(out, x[1:])


@pytest.mark.bug("poison", "memcheck")
def test_tile_without_row_mask(device):
    x = torch.randn(61, 16, device=device)
    out = x.new_empty(x.shape)
    kernels.tile_without_row_mask[(8,)](x, out, 61, 8, 16)
    assert_close(out, -x)


@pytest.mark.bug("poison")
def test_unwritten_tail(device):
    x = torch.randn(N, device=device)
    expected = (2 * x).cpu()  # its block is handed out again, with the right answer in it
    out = torch.empty_like(x)
    kernels.unwritten_tail[(1,)](x, out, N, BLOCK)
    assert_close(out.cpu(), expected)


@pytest.mark.bug("poison")
def test_adds_to_empty(device):
    x = torch.ones(N, device=device)
    leave_zeros(1, device)
    out = torch.empty(1, device=device)
    kernels.adds_to_empty[GRID](x, out, N, BLOCK)
    assert out.item() == N


@pytest.mark.bug("poison")
def test_skips_empty_segments(device):
    x, ends = torch.ones(20, device=device), torch.tensor([0, 8, 8, 20], device=device)
    leave_zeros(3, device)
    out = torch.empty(3, device=device)
    kernels.skips_empty_segments[(3,)](x, ends, out, 16)
    assert out.tolist() == [8, 0, 12]


@pytest.mark.bug("poison", "memcheck")
def test_sum_without_mask(device):
    leave_zeros(1024, device)
    x = torch.ones(N, device=device)
    out = torch.empty(1, device=device)
    kernels.sum_without_mask[(1,)](x, out, 1024)
    assert out.item() == N


@pytest.mark.bug("memcheck")
def test_load_without_mask(device):
    doubles(kernels.load_without_mask, device)


def test_sound_after_a_stray_read(device):
    doubles(kernels.double, device)


@pytest.mark.bug("memcheck")
def test_load_before_start(device):
    x = torch.randn(N, device=device)
    out = torch.empty_like(x)
    kernels.load_before_start[GRID](x, out, N, BLOCK)
    assert_close(out[1:], x[:-1])


@needs_gpu
@pytest.mark.bug("memcheck")
def test_use_after_free(device):
    address = torch.zeros(1, dtype=torch.int64, device=device)
    out = torch.empty(BLOCK, device=device)
    address.fill_(torch.ones(BLOCK, device=device).data_ptr())
    kernels.use_after_free[(1,)](address, out, BLOCK)
    assert out.tolist() == [1] * BLOCK


@needs_gpu
@pytest.mark.bug("racecheck")
def test_missing_barrier(device):
    x = torch.arange(128, dtype=torch.int32, device=device)
    out = torch.empty_like(x)
    for _ in range(2):  # if a warp is late, it reads what the launch before has left
        kernels.missing_barrier[(1,)](x, out, 128, num_warps=4)
    assert_close(out, x.flip(0))


@pytest.mark.bug()
def test_store_into_neighbour(device):
    x = torch.randn(4, 24, device=device)
    out = torch.empty(4, 32, device=device)[:, :24]
    kernels.store_into_neighbour[(4,)](x, out, 24, 32, 32)
    assert_close(out, x)


@pytest.mark.bug()
def test_offset_overflows(device):
    x = torch.randn(4, 32, device=device)
    out = torch.empty_like(x)
    kernels.offset_overflows[(4,)](x, out, 32, 32)
    assert_close(out, x)
