import math

import pytest
import torch

from scaledmm import ScalingType, scaled_mm
from suites.reference import (
    DEVICE,
    E4M3,
    E5M2,
    FNUZ,
    MICRO,
    ON_GPU,
    PLAIN,
    SWIZZLED,
    arguments,
    assert_product,
    dequantized,
    native_fp8,
    needs_gpu,
    random_operand,
    relative_error,
)

pytestmark = pytest.mark.usefixtures("poisoned_outputs")

FLOAT_PAIRS = [
    "tensorwise",
    "rowwise",
    "1x128 by 128x128",
    "1x128",
    "128x128 by 1x128",
]
PAIRS = [*FLOAT_PAIRS, *MICRO]
# M, N, K: one row; ragged in every direction; a K that PyTorch gets wrong; nothing aligned.
SHAPES = [(1, 48, 32), (77, 144, 416), (130, 80, 640), (33, 37, 50)]
LARGE_SHAPES = [(16, 7168, 2048), (2100, 4112, 1168)]


def operands(pair, m, n, k, dtypes=(None, None), swizzle=SWIZZLED):
    first, _, second = pair.partition(" by ")
    a = random_operand(first, m, k, dtypes[0], swizzle)
    return a, random_operand(second or first, n, k, dtypes[1], swizzle)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("pair", PAIRS)
def test_recipe(pair, shape):
    a, b = operands(pair, *shape)
    out = scaled_mm(*arguments(a, b))
    assert out.dtype == torch.bfloat16
    assert_product(out, a, b)


@needs_gpu
@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
@pytest.mark.parametrize("pair", PAIRS)
def test_recipe_on_the_whole_gpu(pair, shape):
    a, b = operands(pair, *shape)
    assert_product(scaled_mm(*arguments(a, b)), a, b)


@pytest.mark.parametrize("shape", SHAPES + LARGE_SHAPES * ON_GPU, ids=str)
@pytest.mark.parametrize("pair", ["tensorwise", "rowwise"])
def test_fast_accumulation(pair, shape):
    a, b = operands(pair, *shape)
    assert_product(scaled_mm(*arguments(a, b), use_fast_accum=True), a, b, fast=True)


@needs_gpu
@pytest.mark.parametrize("m", [16, 2048])
def test_precise_accumulation_holds_over_a_long_sum(m):
    """Terms of one sign are the worst case of a short accumulator, which loses some percent."""
    a, b = (
        x._replace(data=x.data.float().abs().to(x.data.dtype))
        for x in operands("rowwise", m, 2048, 16384)
    )
    out = scaled_mm(*arguments(a, b), output_dtype=torch.float32)
    assert relative_error(out, dequantized(a) @ dequantized(b).T) < 1e-3


@pytest.mark.parametrize("pair", ["tensorwise by rowwise", "rowwise by tensorwise", "128x128"])
def test_pairs_that_pytorch_lacks(pair):
    a, b = operands(pair, 150, 144, 272)
    assert_product(scaled_mm(*arguments(a, b)), a, b)


@pytest.mark.parametrize("recipe", MICRO)
def test_unswizzled_scales(recipe):
    a, b = operands(recipe, 77, 144, 416, swizzle=PLAIN)
    assert_product(scaled_mm(*arguments(a, b)), a, b)


@pytest.mark.parametrize(
    "dtypes", [(E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2), (FNUZ, FNUZ)], ids=str
)
@pytest.mark.parametrize("pair", ["rowwise", "1x128 by 128x128", "mxfp8"])
def test_formats(pair, dtypes):
    a, b = operands(pair, 77, 144, 416, dtypes)
    assert_product(scaled_mm(*arguments(a, b)), a, b)


@pytest.mark.parametrize("dtype", [E4M3, E5M2, FNUZ], ids=str)
def test_every_code_has_its_value(dtype):
    """Subnormals, infinities and NaN included."""
    codes = torch.zeros(256, 32, dtype=torch.uint8, device=DEVICE)
    codes[:, 0] = torch.arange(256)
    a, ones = codes.view(dtype), torch.ones(16, 32, device=DEVICE).to(dtype)
    one = (torch.ones((), device=DEVICE), ScalingType.TensorWise)
    out = scaled_mm(a, ones.t(), *one, *one, output_dtype=torch.float32)
    torch.testing.assert_close(out[:, 0], a[:, 0].float(), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    ("pair", "m", "out_dtype", "bias_dtype"),
    [
        ("rowwise", 5, torch.bfloat16, torch.bfloat16),
        ("rowwise", 200, torch.bfloat16, torch.bfloat16),
        ("rowwise", 200, torch.float32, torch.bfloat16),
        ("tensorwise", 200, torch.float16, torch.float16),
        ("1x128 by 128x128", 200, torch.float32, torch.float32),
        ("1x128 by 128x128", 5, torch.float16, torch.float32),
        ("mxfp4", 70, torch.float16, torch.float16),
        ("nvfp4_two_level", 70, torch.float32, torch.bfloat16),
    ],
    ids=str,
)
@pytest.mark.parametrize("bias_shape", [(-1,), (1, -1)], ids=str)
def test_bias_and_output_types(pair, m, out_dtype, bias_dtype, bias_shape):
    a, b = operands(pair, m, 144, 288)
    bias = (torch.randn(144, device=DEVICE) * 50).to(bias_dtype).view(bias_shape)
    out = scaled_mm(*arguments(a, b), bias=bias, output_dtype=out_dtype)
    assert out.dtype == out_dtype
    assert_product(out, a, b, bias)


def test_an_odd_number_of_columns():
    a, b = operands("rowwise", 200, 131, 256)
    assert_product(scaled_mm(*arguments(a, b)), a, b)


@pytest.mark.parametrize("offset", [16, 3])
def test_views_of_larger_tensors(offset):
    """The values around the operands are NaN, and scales and bias have gaps."""

    def inside_nan(x):
        around = torch.full((len(x.data) + 2, 320), math.nan, device=DEVICE).to(native_fp8())
        data = around[1:-1, offset : offset + 208].copy_(x.data)
        return x._replace(data=data, scale=x.scale.repeat(1, 3)[:, 1:2])

    a, b = map(inside_nan, operands("rowwise", 70, 96, 208))
    bias = torch.randn(96, 2, device=DEVICE)[:, 1]
    assert_product(scaled_mm(*arguments(a, b), bias=bias), a, b, bias)


def test_block_scales_in_row_major_order_and_without_padding():
    a, b = operands("1x128 by 128x128", 77, 272, 640)
    a, b = a._replace(scale=a.scale.contiguous()), b._replace(scale=b.scale[:5].contiguous())
    assert_product(scaled_mm(*arguments(a, b)), a, b)


@pytest.mark.parametrize("shape", [(0, 16, 32), (16, 0, 32), (16, 16, 0)], ids=str)
@pytest.mark.parametrize("pair", ["rowwise", "1x128", "mxfp8"])
def test_empty_sides(pair, shape):
    a, b = operands(pair, *shape)
    bias = torch.randn(shape[1], device=DEVICE)
    assert_product(scaled_mm(*arguments(a, b), bias=bias), a, b, bias)


@pytest.mark.parametrize("pair", PAIRS)
def test_one_wrong_scale_is_noticed(pair):
    """The check of the other tests is tight enough, even at the tolerance of fast accumulation."""
    a, b = operands(pair, 77, 144, 416)
    out = scaled_mm(*arguments(a, b))
    scale = a.scale[0] if isinstance(a.scale, list) else a.scale
    first = (0,) * scale.dim()
    if scale.dtype == torch.float32:
        scale[first] *= 1.1
    else:
        scale.view(torch.uint8)[first] += 1 if MICRO[pair] == 32 else 8
    with pytest.raises(AssertionError, match="wrong product"):
        assert_product(out, a, b, fast=True)
