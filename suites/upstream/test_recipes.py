"""PyTorch's scaled products, recipe by recipe, against float64."""

import pytest
import torch
import torch.nn.functional as F

from suites.upstream.common import BF16, assert_close, exact, fp8, needs_gpu, rowwise, scales

pytestmark = needs_gpu
needs_recipes = pytest.mark.skipif(
    not hasattr(F, "scaled_mm"), reason="this torch has no scaled_mm"
)


def test_tensorwise():
    operands = fp8(256, 512), fp8(384, 512).t(), scales(), scales()
    assert_close(torch._scaled_mm(*operands, out_dtype=BF16), exact(*operands))


@pytest.mark.parametrize("fast", [False, True])
def test_rowwise(fast):
    operands = rowwise(256, 384, 512)
    assert_close(torch._scaled_mm(*operands, out_dtype=BF16, use_fast_accum=fast), exact(*operands))


def blockwise(m, n, k):
    """1x128 by 128x128 operands, and their product."""
    a, b, blocks = fp8(m, k), fp8(n, k).t(), k // 128
    scale_a = scales(blocks, m).t()
    # Room behind B's scales keeps a kernel that expects padding from reading past the memory.
    scale_b = scales(n // 128 * (blocks + 3))[: n // 128 * blocks].view(-1, blocks).t()
    by_value = scale_b.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return (a, b, scale_a, scale_b), exact(a, b, scale_a.repeat_interleave(128, 1), by_value)


@pytest.mark.parametrize("k", [512, 640, 768, 1024])
def test_blockwise_with_inferred_recipes(k):
    operands, expected = blockwise(256, 512, k)
    assert_close(torch._scaled_mm(*operands, out_dtype=BF16), expected)


@needs_recipes
@pytest.mark.parametrize("k", [512, 640])
def test_blockwise_with_padded_scales(k):
    (a, b, scale_a, scale_b), expected = blockwise(256, 512, k)
    padded = F.pad(scale_b.t(), (0, -len(scale_b) % 4)).t()
    by_row, by_block = F.ScalingType.BlockWise1x128, F.ScalingType.BlockWise128x128
    assert_close(F.scaled_mm(a, b, scale_a, by_row, padded, by_block), expected)


def micro(recipe, m, n, k):
    """``scaled_mm``'s arguments and their product. Only releases with ``F.scaled_mm`` get here."""
    from suites import reference

    swizzle = reference.PLAIN if torch.version.hip else reference.SWIZZLED
    a, b = (reference.random_operand(recipe, r, k, reference.E4M3, swizzle) for r in (m, n))
    return reference.arguments(a, b), reference.dequantized(a) @ reference.dequantized(b).T


@needs_recipes
@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4"])
def test_microscaling(recipe):
    arguments, expected = micro(recipe, 256, 384, 512)
    assert_close(F.scaled_mm(*arguments), expected)


@pytest.mark.skipif(not hasattr(torch, "float8_e8m0fnu"), reason="this torch has no MX scales")
def test_mxfp8_is_not_taken_for_fp4():
    """At M, K, N = 31, 1024, 64 swizzled MXFP8 has 4096 scales, as many as plain NVFP4's B."""
    a, b = (torch.randn(rows, 1024, device="cuda").to(torch.float8_e4m3fn) for rows in (31, 64))
    # Equal scales read the same in any layout, so that only the choice of recipe is tested.
    # ROCm does not swizzle them, but counts them as padded all the same.
    scale_a, scale_b = (
        torch.full((4096,), code, dtype=torch.uint8, device="cuda") for code in (128, 129)
    )
    e8m0 = torch.float8_e8m0fnu
    out = torch._scaled_mm(a, b.t(), scale_a.view(e8m0), scale_b.view(e8m0), out_dtype=BF16)
    assert_close(out, 8 * a.double() @ b.double().T)
