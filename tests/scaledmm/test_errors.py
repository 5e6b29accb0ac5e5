"""A wrong argument gets an error that names it, never a wrong answer."""

import pytest
import torch

import scaledmm
from scaledmm import ScalingType, SwizzleType

E4M3, E8M0, FP4 = torch.float8_e4m3fn, torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
M, N, K = 8, 24, 256


def zeros(*shape, dtype=torch.float32):
    return torch.zeros(*shape, dtype.itemsize, dtype=torch.uint8).view(dtype).squeeze(-1)


def scaled(recipe, scale_a, scale_b, **more):
    recipes = {"scale_recipe_a": recipe, "scale_recipe_b": recipe}
    return {"scale_a": scale_a, "scale_b": scale_b, **recipes, **more}


def swizzles(swizzle):
    return {"swizzle_a": swizzle, "swizzle_b": swizzle}


MATRICES = {"mat_a": zeros(M, K, dtype=E4M3), "mat_b": zeros(N, K, dtype=E4M3).t()}
DENSE = MATRICES | scaled(ScalingType.RowWise, zeros(M, 1), zeros(1, N))
MX = scaled(ScalingType.BlockWise1x32, zeros(M, 8, dtype=E8M0), zeros(N, 8, dtype=E8M0))
PLAIN_MX = MX | swizzles(SwizzleType.NO_SWIZZLE)
GROUPED = DENSE | {
    "mat_b": zeros(2, N, K, dtype=E4M3).mT,
    "scale_a": zeros(M),
    "scale_b": zeros(2, N),
    "offs": torch.tensor([3, M], dtype=torch.int32),
}
BLOCKWISE = {
    "scale_a": zeros(M, 2),
    "scale_recipe_a": ScalingType.BlockWise1x128,
    "scale_b": zeros(2, 2, 1),
    "scale_recipe_b": ScalingType.BlockWise128x128,
}


def test_the_arguments_that_the_others_spoil_are_sound():
    assert scaledmm.scaled_mm(**DENSE).shape == (M, N)
    assert scaledmm.scaled_mm(**DENSE | PLAIN_MX, contraction_dim=(1, 0)).shape == (M, N)
    assert scaledmm.scaled_grouped_mm(**GROUPED).shape == (M, N)
    assert scaledmm.scaled_grouped_mm(**GROUPED | BLOCKWISE).shape == (M, N)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mat_a": zeros(M, K)}, "mat_a is torch.float32"),
        ({"mat_a": zeros(K, dtype=E4M3)}, "mat_a .* must have 2 dimensions"),
        ({"mat_a": zeros(M, K + 16, dtype=E4M3)}, "differ in K"),
        ({"mat_a": zeros(K, M, dtype=E4M3).t()}, "mat_a .* must be row-major"),
        ({"mat_b": zeros(K, N, dtype=E4M3)}, "mat_b .* must be column-major"),
        ({"mat_a": zeros(M, K, dtype=FP4)}, "both or neither must be FP4"),
        ({"mat_a": zeros(1, K, dtype=E4M3).expand(2**31, K)}, "mat_a has a side of"),
        ({"scale_a": zeros(1, M)}, r"scale_a has shape \(1, 8\).* must be \(8, 1\)"),
        ({"scale_b": zeros(N, 1)}, r"scale_b has shape \(24, 1\).* must be \(1, 24\)"),
        ({"scale_b": zeros(1, N, dtype=torch.bfloat16)}, "scale_b is torch.bfloat16"),
        ({"scale_a": [zeros(M, 1)] * 2}, "scale_a has 2 tensors and scale_recipe_a 1"),
        ({"scale_a": []}, "scale_a has 0 tensors"),
        ({"scale_recipe_a": ScalingType.TensorWise}, "scale_a has shape .* TensorWise"),
        ({"scale_recipe_a": ScalingType.BlockWise1x16}, "scale_recipe_a is BlockWise1x16; for"),
        ({"scale_recipe_a": ScalingType.BlockWise1x128, "scale_a": zeros(M, 2)}, "go together"),
        (scaled(ScalingType.BlockWise1x128, zeros(M, 2), zeros(2, N)), r"must be \(24, 2\)"),
        (scaled(ScalingType.BlockWise128x128, zeros(1, 2), zeros(4, 1)), r"must be \(4, 1\) or"),
        ({"swizzle_a": SwizzleType.SWIZZLE_32_4_4}, "swizzle_a: only"),
        (MX, "swizzle_a must be given"),
        (MX | swizzles(SwizzleType.SWIZZLE_32_4_4), r"swizzled it must be \(1024,\)"),
        (PLAIN_MX | {"scale_b": zeros(8, N, dtype=E8M0).t()}, "scale_b .* must be contiguous"),
        (PLAIN_MX | {"scale_a": zeros(M, 8, dtype=E4M3)}, "must be torch.float8_e8m0fnu"),
        ({"bias": zeros(N, 1)}, r"bias has shape \(24, 1\)"),
        ({"bias": zeros(M, N)}, r"bias has shape \(8, 24\)"),
        ({"bias": zeros(N, dtype=torch.int32)}, "bias is torch.int32"),
        ({"bias": zeros(N).to("meta")}, "one device"),
        ({"output_dtype": E4M3}, "output_dtype is"),
        ({"contraction_dim": (0, 1)}, "contraction_dim is"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_product(change, message):
    with pytest.raises(ValueError, match=message):
        scaledmm.scaled_mm(**DENSE | change)


def test_a_recipe_given_as_text():
    with pytest.raises(TypeError, match=r"scale_recipe_b is a str; .*ScalingType"):
        scaledmm.scaled_mm(**DENSE | {"scale_recipe_b": "rowwise"})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offs": None}, "offs must be given"),
        ({"offs": torch.tensor([3, M])}, "offs is torch.int64"),
        ({"offs": zeros(3, dtype=torch.int32)}, "mat_b has 2 and offs has 3"),
        ({"mat_a": zeros(2, M, K, dtype=E4M3)}, "offs must be given if .* and only then"),
        ({"mat_b": zeros(2, K, N, dtype=E4M3)}, "column-major"),
        ({"scale_b": zeros(N)}, r"scale_b has shape \(24,\).* must be \(2, 24\)"),
        ({"mat_b": MATRICES["mat_b"]}, r"scale_a has shape \(8,\).* must be \(16,\)"),
        ({"scale_recipe_a": ScalingType.TensorWise}, "one RowWise scale"),
        ({"bias": zeros(N)}, "takes no bias"),
        (BLOCKWISE | {"scale_b": zeros(2, 1, 2)}, r"must be \(2, 4, 1\) or \(2, 2, 1\)"),
        (BLOCKWISE | {"scale_b": zeros(2, 1)}, r"scale_b has shape \(2, 1\)"),
        (BLOCKWISE | {"scale_a": zeros(M)}, r"scale_a has shape .* must be \(8, 2\)"),
        (BLOCKWISE | {"mat_b": MATRICES["mat_b"]}, "offs divides K, so a block"),
        (BLOCKWISE | {"scale_recipe_a": ScalingType.BlockWise128x128}, "offs divides M, so a"),
        (BLOCKWISE | {"scale_a": zeros(M), "scale_recipe_a": ScalingType.RowWise}, "go together"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_grouped_product(change, message):
    with pytest.raises(ValueError, match=message):
        scaledmm.scaled_grouped_mm(**GROUPED | change)


@pytest.mark.parametrize(
    ("x", "recipe", "options", "message"),
    [
        (zeros(4, 32), "rowise", {}, "unknown recipe 'rowise'"),
        (zeros(32), "rowwise", {}, "must have 2 dimensions"),
        (zeros(2, 4, 32), "tensorwise", {}, "must have 2 dimensions"),
        (zeros(4, 32, dtype=torch.float64), "rowwise", {}, "x is torch.float64"),
        (zeros(4, 32), "rowwise", {"dtype": FP4}, "for rowwise it must be"),
        (zeros(4, 32), "mxfp8", {}, "needs a swizzle"),
        (zeros(4, 32), "mxfp8", {"swizzle": SwizzleType.NO_SWIZZLE, "dtype": E8M0}, "dtype is"),
        (zeros(4, 33), "mxfp4", {"swizzle": SwizzleType.NO_SWIZZLE}, "must be even"),
        (zeros(4, 32), "1x128", {"swizzle": SwizzleType.SWIZZLE_32_4_4}, "cannot be swizzled"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_quantiser(x, recipe, options, message):
    with pytest.raises(ValueError, match=message):
        scaledmm.quantize(x, recipe, **options)


def test_swizzle():
    with pytest.raises(ValueError, match="one byte a value"):
        scaledmm.swizzle_scales(zeros(4, 4))


def test_training_product():
    with pytest.raises(ValueError, match=r"must be \(M, K\) and \(groups, K, N\)"):
        scaledmm.fp8_grouped_mm(zeros(M, K), zeros(2, N, K), GROUPED["offs"])
    with pytest.raises(ValueError, match="unknown recipe '1x128'"):
        scaledmm.fp8_grouped_mm(zeros(M, K), zeros(2, K, N), GROUPED["offs"], recipe="1x128")


def test_a_gradient_through_the_plain_product_is_refused_not_dropped():
    out = scaledmm.scaled_mm(**DENSE, bias=torch.zeros(N, requires_grad=True))
    with pytest.raises(RuntimeError, match="autograd formula"):
        out.sum().backward()
