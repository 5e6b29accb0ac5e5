"""Sound uses of torch that poison must not disturb, on a GPU where there is one.

gpumatrix run habits.py --variant default,poison
"""

import copy
import io
import pickle
from unittest.mock import patch

import pytest
import torch
from torch.testing import assert_close

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_layout(device):
    x = torch.empty(2, 3, 4, 5, device=device, memory_format=torch.channels_last)
    assert x.stride() == (60, 1, 15, 3) == torch.empty_like(x).stride()
    assert x.data_ptr() % (512 if x.is_cuda else 64) == 0
    assert (x.storage_offset(), x.untyped_storage().nbytes(), x._base) == (0, 480, None)
    y = torch.ones(6, device=device)
    y.as_strided((2,), (1,), 0).zero_()
    assert y.tolist() == [0, 0, 1, 1, 1, 1]


def test_small_types(device):
    for dtype in (torch.bool, torch.uint8, torch.float8_e4m3fn, torch.complex64):
        assert torch.empty(3, dtype=dtype, device=device).fill_(1).tolist() == [1, 1, 1]
    assert torch.zeros((), device=device).item() == 0
    assert torch.empty(0, 4, device=device).shape == (0, 4)


def test_resize(device):
    x = torch.ones(4, device=device)
    assert x.resize_(2).resize_(5000)[:4].tolist() == [1] * 4
    x.fill_(2)
    assert torch.empty(1, device=device).resize_as_(x).copy_(x).sum() == 10000


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
def test_growing_from_within_torch(device):
    out = torch.empty(1, device=device)
    assert torch.neg(torch.ones(9, device=device), out=out).sum() == -9
    out.untyped_storage().resize_(0)


def test_autograd(device):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.empty_like(x).copy_(2 * x)

        @staticmethod
        def backward(ctx, grad):
            return grad.new_empty(grad.shape).copy_(2 * grad)

    x = torch.randn(3, device=device, requires_grad=True)
    Twice.apply(x).mul_(3).sum().backward()
    assert x.is_leaf and x.grad.tolist() == [6] * 3


def test_modes(device):
    with torch.device("meta"):
        assert torch.empty(2).is_meta and torch.zeros(2).is_meta
    with torch.device(device), torch.inference_mode():
        assert torch.ones(2).device.type == device
    assert torch.vmap(lambda row: torch.ones_like(row) + row)(torch.zeros(2, 2)).sum() == 4


def test_random_numbers_are_the_same(device):
    x = torch.randn(5, device=device)
    torch.manual_seed(0)
    assert_close(x, torch.tensor([0.0] * 5, device=device).normal_())


def test_copies(device):
    x, file = torch.randn(4, device=device), io.BytesIO()
    torch.save(x, file)
    file.seek(0)
    for other in (torch.load(file), copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert_close(other, x)
    copy.deepcopy(x).resize_(100)
    assert pickle.loads(pickle.dumps(torch.empty)) is torch.empty


def test_a_patch_of_the_projects_own(device):
    original = torch.empty
    with patch("torch.empty", lambda *args, **kwargs: original(*args, **kwargs).fill_(7)):
        assert torch.empty(2, device=device).tolist() == [7, 7]


@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_a_profile_holds_only_what_the_test_does(device):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        torch.empty(4, device=device)
    assert {event.name for event in profile.events() if "aten" in event.name} == {"aten::empty"}


def allocates(x):
    out = torch.empty_like(x).copy_(x) + torch.full((4,), 1.0, device=x.device)
    return out + x.new_zeros(4) + torch.zeros(x.shape, device=x.device)


def test_script(device):
    assert torch.jit.script(allocates)(torch.ones(4, device=device)).tolist() == [2] * 4


def test_compile(device):
    compiled = torch.compile(allocates, fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(4, device=device)).tolist() == [2] * 4


@needs_gpu
def test_compile_with_graphs(device):
    compiled = torch.compile(allocates, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):
        assert compiled(torch.ones(4, device=device)).tolist() == [2] * 4


@needs_gpu
def test_graph(device):
    x, graph = torch.ones(4, device=device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = allocates(x)
    x.fill_(5)
    graph.replay()
    assert out.tolist() == [6] * 4
