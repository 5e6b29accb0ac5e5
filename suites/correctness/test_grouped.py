import math

import pytest
import torch

from scaledmm import fp8_grouped_mm, scaled_grouped_mm
from suites.reference import (
    DEVICE,
    assert_groups,
    needs_gpu,
    offsets,
    random_block_groups,
    random_groups,
    relative_error,
)

pytestmark = pytest.mark.usefixtures("poisoned_outputs")

SIZES = {
    "even": [96, 96, 96],
    "uneven": [1, 150, 0, 0, 67, 70],
    "empty first and last": [0, 288, 0],
    "short of the end": [40, 0, 91],
    "all empty": [0, 0],
}


def shape_for(split, total, others):
    return [total if split == name else size for name, size in zip("mnk", others, strict=True)]


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("split", ["m", "n", "k"])
def test_layout(split, sizes):
    operands, offs, parts = random_groups(
        split, SIZES[sizes], *shape_for(split, 288, (70, 80, 144))
    )
    assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)


@pytest.mark.parametrize("shape", [(70, 80, 144), (3, 37, 50)], ids=str)
def test_two_stacks(shape):
    operands, _, parts = random_groups("batch", [0] * 3, *shape)
    assert_groups(scaled_grouped_mm(*operands, output_dtype=torch.float32), parts)


@pytest.mark.parametrize("split", ["m", "n", "k"])
def test_nothing_aligned(split):
    operands, offs, parts = random_groups(split, [50, 0, 149], *shape_for(split, 199, (33, 37, 50)))
    assert_groups(scaled_grouped_mm(*operands, offs=offs, output_dtype=torch.float16), parts)


@pytest.mark.parametrize(
    ("split", "recipes", "sizes"),
    [
        ("m", ("1x128", "128x128"), [1, 70, 0, 0, 20]),
        ("m", ("1x128", "1x128"), [0, 40, 37]),
        ("m", ("1x128", "128x128"), [0, 0]),
        ("n", ("128x128", "1x128"), [33, 0, 50]),
        ("batch", ("1x128", "128x128"), [0, 0]),
    ],
    ids=str,
)
def test_block_scales(split, recipes, sizes):
    shape = shape_for(split, 100, (130 if split == "n" else 9, 137, 150))
    operands, offs, parts = random_block_groups(split, sizes, *shape, recipes)
    assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)


@needs_gpu
@pytest.mark.parametrize("second", ["128x128", "1x128"])
@pytest.mark.parametrize("sizes", [[700, 0, 1, 1283, 64, 129, 1024, 815], [3, 0, 17, 1]], ids=str)
def test_block_scales_on_the_whole_gpu(sizes, second):
    shape = (sum(sizes) + 5, 2064, 1168)
    operands, offs, parts = random_block_groups("m", sizes, *shape, ("1x128", second))
    assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)


@needs_gpu
@pytest.mark.parametrize("fast", [False, True], ids=["precise", "fast"])
@pytest.mark.parametrize("split", ["m", "n", "k", "batch"])
def test_on_the_whole_gpu(split, fast):
    sizes = [700, 0, 1, 1283, 64, 129, 1024, 815]
    operands, offs, parts = random_groups(split, sizes, *shape_for(split, 4096, (1100, 2064, 528)))
    assert_groups(scaled_grouped_mm(*operands, offs=offs, use_fast_accum=fast), parts, fast)


@needs_gpu
def test_many_small_experts():
    sizes = torch.randint(0, 7, (256,)).tolist()
    operands, offs, parts = random_groups("m", sizes, sum(sizes), 512, 1024)
    assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)


def test_nan_stays_in_its_group_along_k():
    operands, offs, parts = random_groups("k", [21, 40, 200], 70, 80, 288)
    for matrix in operands[0], operands[1].t():
        poison = torch.tensor(math.nan, device=DEVICE).to(matrix.dtype)
        matrix[:, :21], matrix[:, 261:] = poison, poison
    out = scaled_grouped_mm(*operands, offs=offs)
    assert out[0].isnan().all()
    out[0] = 0
    assert_groups(out, parts[1:])


@pytest.mark.parametrize("split", ["m", "n", "k"])
def test_bad_offsets_are_clamped(split):
    operands, _, parts = random_groups(
        split, [0, 100, 0, 188], *shape_for(split, 288, (70, 80, 144))
    )
    offs = torch.tensor([-5, 100, 60, 2**31 - 1], dtype=torch.int32, device=DEVICE)
    assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)


def grouped_in_float64(x, weight, sizes):
    rows = x.split([*sizes, len(x) - sum(sizes)])
    rest = rows[-1].new_zeros(len(rows[-1]), weight.shape[2])
    return torch.cat([*(part @ w for part, w in zip(rows, weight, strict=False)), rest])


@pytest.mark.parametrize("column_major", [False, True])
@pytest.mark.parametrize("sizes", ["uneven", "short of the end"])
def test_training_gradients(sizes, column_major):
    """Two e4m3 operands put about 3.7% of noise on a product. Groups differ much in size."""
    sizes = SIZES[sizes]
    x = torch.randn(290, 96, device=DEVICE)
    x[: sizes[0]] *= 1e6
    weight = torch.randn(len(sizes), 96, 80, device=DEVICE)
    weight = weight.mT.contiguous().mT if column_major else weight
    grad = torch.randn(290, 80, device=DEVICE).bfloat16()
    ours = [t.bfloat16().requires_grad_() for t in (x, weight)]
    exact = [t.detach().double().requires_grad_() for t in ours]
    out, expected = fp8_grouped_mm(*ours, offsets(sizes)), grouped_in_float64(*exact, sizes)
    out.backward(grad)
    expected.backward(grad.double())

    by_rows = [*sizes, 290 - sum(sizes)]
    pairs = [
        *zip(out.split(by_rows), expected.split(by_rows), strict=True),
        *zip(ours[0].grad.split(by_rows), exact[0].grad.split(by_rows), strict=True),
        *zip(ours[1].grad, exact[1].grad, strict=True),
    ]
    for got, wanted in pairs:
        assert relative_error(got, wanted) < 0.06 if wanted.any() else not got.any()


def test_blockwise_training_keeps_a_large_block_from_the_others():
    """Under one scale for all of K or N, the small values would round to zero."""
    sizes, x, grad = [7, 0, 12], *(torch.randn(20, n, device=DEVICE) for n in (160, 144))
    weight = torch.randn(3, 160, 144, device=DEVICE)
    weight[:, :128], weight[:, :, :128] = 0, 0
    x[:, :128] *= 1e9
    grad[:, :128] *= 1e9
    ours = [t.requires_grad_() for t in (x, weight)]
    exact = [t.detach().double().requires_grad_() for t in ours]
    out = fp8_grouped_mm(*ours, offsets(sizes), recipe="blockwise")
    expected = grouped_in_float64(*exact, sizes)
    results = out, *torch.autograd.grad(out, ours, grad)
    wanted = expected, *torch.autograd.grad(expected, exact, grad.double())
    assert max(map(relative_error, results, wanted)) < 0.06


def test_training_with_a_broadcast_gradient_and_frozen_weights():
    x = torch.randn(64, 48, device=DEVICE, requires_grad=True)
    weight = torch.randn(2, 48, 32, device=DEVICE)
    fp8_grouped_mm(x, weight, offsets([20, 44])).sum().backward()
    expected = weight.double().sum(2).repeat_interleave(torch.tensor([20, 44], device=DEVICE), 0)
    assert relative_error(x.grad, expected) < 0.05
