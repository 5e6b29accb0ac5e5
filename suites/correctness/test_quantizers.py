import math

import pytest
import torch

from scaledmm import quantize, quantizer_plan, quantizers, scaled_mm, swizzle_scales
from suites.reference import (
    DEVICE,
    E4M3,
    E5M2,
    E8M0,
    FNUZ,
    FP4,
    FP4_VALUES,
    MICRO,
    ON_GPU,
    PLAIN,
    RECIPES,
    SWIZZLED,
    arguments,
    assert_product,
    cdiv,
    dequantized,
    matrix_of,
    relative_error,
    scales_of,
    swizzled,
    values_of,
)

pytestmark = pytest.mark.usefixtures("poisoned_outputs")

BLOCKS = {"1x128": (1, 128), "128x128": (128, 128), **{r: (1, w) for r, w in MICRO.items()}}


def quantized(x, recipe, **options):
    return quantize(x, recipe, **{"swizzle": SWIZZLED if recipe in MICRO else None, **options})


def varied(rows, k, dtype=torch.bfloat16):
    by_row, by_column = (4 ** torch.randn(n, device=DEVICE).clamp(-1, 1) for n in (rows, k))
    return (torch.randn(rows, k, device=DEVICE) * by_row[:, None] * by_column).to(dtype)


def grid_of(dtype):
    """The format's finite values, in order."""
    if dtype == FP4:
        return torch.tensor(FP4_VALUES, dtype=torch.float64, device=DEVICE).unique()
    values = values_of(torch.arange(256, device=DEVICE).to(torch.uint8).view(dtype))
    return values[values.isfinite()].unique()


def largest_in_block(x, recipe):
    rows, k = x.shape
    high, wide = BLOCKS.get(recipe, (1 if recipe == "rowwise" else rows, k))
    padded = torch.nn.functional.pad(x.double().abs(), (0, -k % wide, 0, -rows % high))
    largest = padded.reshape(cdiv(rows, high), high, cdiv(k, wide), wide).amax((1, 3))
    return largest.repeat_interleave(high, 0).repeat_interleave(wide, 1)[:rows, :k]


def assert_quantized(q, x, recipe):
    """Each scale is the recipe's, and each value the nearest that the format has."""
    grid, scales = grid_of(q.data.dtype), scales_of(q).expand(x.shape)
    ideal = largest_in_block(x, recipe) / grid[-1]
    if recipe.startswith("mx"):
        assert ((scales >= ideal) & (scales < 2 * ideal)).all()
    elif recipe.startswith("nv"):
        whole = q.scale[1].item() if recipe == "nvfp4_two_level" else 1
        torch.testing.assert_close(scales, ideal, rtol=2**-4, atol=whole * 2**-9)
    else:
        torch.testing.assert_close(scales, ideal, rtol=1e-6, atol=0)
    wanted = (x.double() / scales).contiguous()
    above = torch.bucketize(wanted, grid).clamp(1, len(grid) - 1)
    least = torch.minimum((grid[above] - wanted).abs(), (grid[above - 1] - wanted).abs())
    # Next to a tie either neighbour will do. NVFP4 may be rounded by way of float16.
    slack = 1e-3 if recipe.startswith("nv") else 2e-6
    assert ((values_of(q.data) - wanted).abs() <= least + slack * wanted.abs()).all()


@pytest.mark.parametrize(
    "shape", [(130, 656), (3, 50)] + [(2100, 4112), (256, 2048)] * ON_GPU, ids=str
)
@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe(recipe, shape):
    x = varied(*shape)
    assert_quantized(quantized(x, recipe), x, recipe)


@pytest.mark.parametrize("recipe", MICRO)
def test_the_swizzle_only_moves_scales_and_pads_with_zeros(recipe):
    x = varied(130, 656)
    plain, moved = (quantize(x, recipe, swizzle=s).scale for s in (PLAIN, SWIZZLED))
    if recipe == "nvfp4_two_level":
        plain, moved = plain[0], moved[0]
    assert torch.equal(moved.view(torch.uint8), swizzled(plain.view(torch.uint8)))


@pytest.mark.parametrize("shape", [(1, 1), (128, 4), (200, 7)], ids=str)
def test_swizzle_scales(shape):
    codes = torch.randint(1, 255, shape[::-1], dtype=torch.uint8, device=DEVICE).t()
    out = swizzle_scales(codes.view(E8M0))
    assert out.dtype == E8M0
    assert torch.equal(out.view(torch.uint8), swizzled(codes))


@pytest.mark.parametrize(
    ("recipe", "source", "dtype"),
    [
        ("rowwise", torch.float32, E5M2),
        ("rowwise", torch.float16, FNUZ),
        ("1x128", torch.float32, FNUZ),
        ("mxfp8", torch.float16, E5M2),
        ("mxfp4", torch.float32, FP4),
        ("nvfp4", torch.float16, FP4),
    ],
    ids=str,
)
def test_formats(recipe, source, dtype):
    x = varied(20, 272, source)
    q = quantized(x, recipe, dtype=dtype)
    assert q.data.dtype == dtype
    assert_quantized(q, x, recipe)


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("dtype", [E4M3, E5M2, FNUZ, FP4], ids=str)
def test_ties_go_to_even(dtype, source):
    grid = grid_of(dtype)
    ties = (grid[1:] + grid[:-1]) / 2
    x = torch.zeros(len(ties), 32, device=DEVICE, dtype=source)
    x[:, 0], x[:, 1] = ties, grid[-1]  # which makes the scale 1
    q = quantized(x, "mxfp4" if dtype == FP4 else "mxfp8", dtype=dtype)
    assert not (q.data.view(torch.uint8)[:, 0] & 1).any()
    assert torch.equal((dequantized(q)[:, 0] - ties).abs(), grid[1:] - ties)


@pytest.mark.parametrize("recipe", ["rowwise", "1x128", "nvfp4_two_level"])
def test_transposed_input(recipe):
    x = varied(300, 70).t()
    assert_quantized(quantized(x, recipe), x, recipe)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("recipe", ["rowwise", "1x128", "128x128"])
def test_a_stack(recipe, transposed):
    x = varied(2 * 140, 144).view(2, 140, 144)[:, :130]
    x = x.mT if transposed else x
    q = quantize(x, recipe)
    for index, matrix in enumerate(x):
        assert_quantized(matrix_of(q, index), matrix, recipe)


def test_rows_too_long_for_registers():
    x = varied(2, 40000)
    assert_quantized(quantize(x, "rowwise"), x, "rowwise")


@pytest.mark.parametrize("recipe", RECIPES)
def test_zeros_stay_zeros(recipe):
    x = torch.zeros(130, 656, device=DEVICE, dtype=torch.bfloat16)
    assert (dequantized(quantized(x, recipe)) == 0).all()


@pytest.mark.parametrize("value", [math.nan, -math.inf])
@pytest.mark.parametrize("recipe", RECIPES)
def test_what_is_not_finite_stays_so(recipe, value):
    x = varied(130, 656)
    x[2, 40] = value
    assert not dequantized(quantized(x, recipe))[2, 40].isfinite()


@pytest.mark.parametrize("shape", [(0, 656), (16, 0)], ids=str)
@pytest.mark.parametrize("recipe", RECIPES)
def test_empty_input(recipe, shape):
    q = quantized(torch.zeros(shape, device=DEVICE, dtype=torch.bfloat16), recipe)
    assert dequantized(q).shape == shape
    assert scales_of(q).isfinite().all()


@pytest.mark.parametrize("recipe", RECIPES)
def test_the_product_takes_what_the_quantiser_gives(recipe):
    x, w = (torch.randn(rows, 416, device=DEVICE).bfloat16() for rows in (77, 144))
    a, b = quantized(x, recipe), quantized(w, recipe)
    out = scaled_mm(*arguments(a, b))
    assert_product(out, a, b)
    assert relative_error(out, x.double() @ w.double().T) < (0.2 if "fp4" in recipe else 0.05)


@pytest.mark.parametrize("k", [300, 1000, 40000] if ON_GPU else [300, 1000])
@pytest.mark.parametrize("patience", [0, 256])
def test_transposed_input_of_many_tiles(k, patience, monkeypatch):
    """Without patience, programs do not wait for each other, and read their rows again."""
    monkeypatch.setattr(quantizer_plan, "_PATIENCE", patience)
    monkeypatch.setattr(quantizers, "_plan", quantizers._plan.__wrapped__)
    x = varied(2 * k, 144).view(2, k, 144)[..., :130].mT
    q = quantize(x, "rowwise")
    for index, matrix in enumerate(x):
        assert_quantized(matrix_of(q, index), matrix, "rowwise")
