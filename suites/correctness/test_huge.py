"""Tensors of more than 2^31 elements, checked at both ends."""

import pytest
import torch

from scaledmm import Quantized, ScalingType, quantize, scaled_grouped_mm, scaled_mm, tiles
from suites.reference import (
    PLAIN,
    arguments,
    assert_product,
    dequantized,
    native_fp8,
    needs_gpu,
    offsets,
    random_operand,
    random_scales,
    relative_error,
)

ROWWISE = ScalingType.RowWise
ENDS = slice(0, 200), slice(-200, None)
# One at a time, they need 7 GiB.
pytestmark = [needs_gpu, pytest.mark.xdist_group("huge")]


@pytest.fixture(autouse=True)
def _give_memory_back():
    yield
    torch.cuda.empty_cache()


def huge_operand(*shape):
    codes = torch.empty(shape, dtype=torch.uint8, device="cuda").random_()
    codes.bitwise_and_(0xBF).bitwise_or_(0x20)  # no NaN, in any format
    scale = random_scales(*shape[:-1], 1)
    return Quantized(codes.view(native_fp8()), scale, ROWWISE, PLAIN)


def part(x, index):
    return x._replace(data=x.data[index], scale=x.scale[index])


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("huge", ["a", "b", "out"])
def test_product(huge, portable, choose_tile):
    if portable:
        choose_tile(lambda problem: tiles.Tile("portable", 64, 64, 128, 4, 2))
    long = 2**21 + 400
    m, n, k = {"a": (long, 208, 1024), "b": (208, long, 1024), "out": (long, 1024, 64)}[huge]
    a, b = huge_operand(m, k), huge_operand(n, k)
    out = scaled_mm(*arguments(a, b))
    for end in ENDS:
        assert_product(out[end, end], part(a, end), part(b, end))


def test_stack_of_experts():
    a, b = random_operand("rowwise", 130 * 4, 4096), huge_operand(130, 4096, 4096)
    scales = (a.scale, ROWWISE, b.scale[..., 0], ROWWISE)
    out = scaled_grouped_mm(a.data, b.data.mT, *scales, offs=offsets([4] * 130))
    assert_product(out[-4:], part(a, slice(-4, None)), part(b, -1))


@pytest.mark.parametrize("recipe", ["rowwise", "tensorwise", "1x128"])
def test_quantiser(recipe):
    x = torch.randn(2**19 + 400, 4096, dtype=torch.bfloat16, device="cuda")
    q = quantize(x, recipe)
    for end in ENDS:
        rows = q._replace(data=q.data[end]) if recipe == "tensorwise" else part(q, end)
        assert relative_error(dequantized(rows), x[end].double()) < 0.03
