"""Random operands, and what their product must be: float64 arithmetic on dequantised values.

Nothing here calls the library's kernels or PyTorch's scaled products.
"""

import math

import pytest
import torch

from scaledmm import Quantized, ScalingType, SwizzleType

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")

E4M3, E5M2, FNUZ = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz
E8M0, FP4 = torch.float8_e8m0fnu, torch.float4_e2m1fn_x2
PLAIN, SWIZZLED = SwizzleType.NO_SWIZZLE, SwizzleType.SWIZZLE_32_4_4
FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
MICRO = {"mxfp8": 32, "mxfp4": 32, "nvfp4": 16, "nvfp4_two_level": 16}
RECIPES = ["tensorwise", "rowwise", "1x128", "128x128", *MICRO]

# What summing may add, as a share of the root of the sum of the squared terms. FP8 matrix units
# keep about 14 bits of a sum: for 128 terms when precise, for all of K when fast.
PRECISE, FAST = (2e-3, 1e-2) if ON_GPU else (1e-5, 1e-5)


def native_fp8():
    is_mi300 = ON_GPU and "gfx942" in getattr(
        torch.cuda.get_device_properties(0), "gcnArchName", ""
    )
    return FNUZ if is_mi300 else E4M3


def cdiv(a, b):
    return -(-a // b)


def recipe_pair(recipe):
    """The quantisers of A and B. ``recipe`` is one of them, or "blockwise" for 1x128 by 128x128."""
    return ("1x128", "128x128") if recipe == "blockwise" else (recipe, recipe)


def random_fp8(*shape, dtype=None):
    return (torch.randn(shape, device=DEVICE) * 4).to(dtype or native_fp8())


def random_scales(*shape):
    return 0.25 * 4 ** torch.rand(shape, device=DEVICE)


def random_operand(recipe, rows, k, dtype=None, swizzle=SWIZZLED):
    """A first operand of ``rows`` by ``k`` values; its ``t()`` is a second one."""
    if "fp4" in recipe:
        data = _random_codes(0, 256, rows, k // 2).view(FP4)
    else:
        data = random_fp8(rows, k, dtype=dtype)
    if recipe in MICRO:
        return _with_micro_scales(data, recipe, cdiv(k, MICRO[recipe]), swizzle)
    blocks = cdiv(k, 128)
    if recipe == "tensorwise":
        return Quantized(data, random_scales(), ScalingType.TensorWise, PLAIN)
    if recipe == "rowwise":
        return Quantized(data, random_scales(rows, 1), ScalingType.RowWise, PLAIN)
    if recipe == "1x128":
        return Quantized(data, random_scales(blocks, rows).t(), ScalingType.BlockWise1x128, PLAIN)
    scale = random_scales(cdiv(rows, 128), cdiv(blocks, 4) * 4)
    scale[:, blocks:] = math.nan  # padding, which nothing may read
    return Quantized(data, scale.t(), ScalingType.BlockWise128x128, PLAIN)


def _random_codes(low, high, *shape):
    return torch.randint(low, high, shape, dtype=torch.uint8, device=DEVICE)


def _with_micro_scales(data, recipe, blocks, swizzle):
    if MICRO[recipe] == 32:
        low, high, dtype, scaling = 125, 129, E8M0, ScalingType.BlockWise1x32
    else:
        low, high, dtype, scaling = 0x28, 0x40, E4M3, ScalingType.BlockWise1x16
    codes = _random_codes(low, high, len(data), blocks)
    scale = (swizzled(codes) if swizzle == SWIZZLED else codes).view(dtype)
    if recipe == "nvfp4_two_level":
        return Quantized(data, [scale, random_scales()], [scaling, ScalingType.TensorWise], swizzle)
    return Quantized(data, scale, scaling, swizzle)


def swizzle_places(rows, blocks, device):
    r, c = torch.arange(rows, device=device)[:, None], torch.arange(blocks, device=device)
    return (r // 128 * cdiv(blocks, 4) + c // 4) * 512 + r % 32 * 16 + r % 128 // 32 * 4 + c % 4


def swizzled(codes):
    rows, blocks = codes.shape
    flat = codes.new_zeros(cdiv(rows, 128) * cdiv(blocks, 4) * 512)
    flat[swizzle_places(rows, blocks, codes.device)] = codes
    return flat


def values_of(data):
    if data.dtype != FP4:
        return data.float().double()
    codes = data.view(torch.uint8).long()
    table = torch.tensor(FP4_VALUES, dtype=torch.float64, device=data.device)
    return torch.stack([table[codes & 15], table[codes >> 4]], -1).flatten(-2)


def scales_of(x):
    """The factor of each value of a first operand, in a shape that broadcasts."""
    rows, k = x.data.shape[-2], x.data.shape[-1] * (2 if x.data.dtype == FP4 else 1)
    scale, recipe, whole = x.scale, x.recipe, 1.0
    if isinstance(scale, list):
        scale, recipe, whole = scale[0], recipe[0], scale[1].double()
    if recipe == ScalingType.TensorWise:
        return scale.double()
    if recipe == ScalingType.RowWise:
        return scale.double().reshape(*x.data.shape[:-1], 1)
    if recipe == ScalingType.BlockWise128x128:
        return scale.t().double().repeat_interleave(128, 0).repeat_interleave(128, 1)[:rows, :k]
    if recipe == ScalingType.BlockWise1x128:
        return scale.double().repeat_interleave(128, 1)[:, :k]
    width = 32 if recipe == ScalingType.BlockWise1x32 else 16
    codes = scale.view(torch.uint8)
    if x.swizzle == SWIZZLED:
        codes = codes.flatten()[swizzle_places(rows, cdiv(k, width), codes.device)]
    if width == 32:
        powers = ((codes.long() + 1023 - 127) << 52).view(torch.float64)  # pow() is not exact
        factors = torch.where(codes == 255, math.nan, powers)
    else:
        factors = values_of(codes.view(E4M3))
    return factors.repeat_interleave(width, 1)[:, :k] * whole


def dequantized(x):
    return values_of(x.data) * scales_of(x)


def arguments(a, b):
    """The leading arguments of a scaled product of ``a`` and the transpose of ``b``."""
    b = b.t()
    return a.data, b.data, a.scale, a.recipe, b.scale, b.recipe, a.swizzle, b.swizzle


def assert_product(out, a, b, bias=None, fast=False):
    """Each element of ``out`` is that of ``a @ b.mT + bias``, but for rounding."""
    a, b = (dequantized(x) if isinstance(x, Quantized) else x for x in (a, b))
    expected = a @ b.mT + (0 if bias is None else bias.double())
    assert out.shape == expected.shape
    summing = (FAST if fast else PRECISE) * (a.square() @ b.mT.square()).sqrt()
    limits = torch.finfo(out.dtype)
    rounding = limits.eps * (0.51 * expected.abs() + limits.smallest_normal)
    error = (out.double() - expected).abs()
    wrong = ~(error <= summing + rounding)
    if wrong.any():
        first = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"wrong product: {int(wrong.sum())} of {wrong.numel()} elements, relative error "
            f"{relative_error(out, expected):.2g}; at {first} {out[first].item():.6g} "
            f"instead of {expected[first].item():.6g}"
        )


def relative_error(out, expected):
    return ((out.double() - expected).norm() / expected.norm()).item()


def random_groups(split, sizes, m, n, k):
    """Operands and offsets of a grouped product, and each group's (index, A, B) in float64.

    ``split`` is the dimension that ``sizes`` divide, or "batch".
    """
    groups = len(sizes)
    a = random_fp8(*([groups] if split in ("n", "batch") else []), m, k)
    b = random_fp8(*([groups] if split in ("m", "batch") else []), n, k)
    scale_a = random_scales(m) if split == "m" else random_scales(groups, m)
    scale_b = random_scales(n) if split == "n" else random_scales(groups, n)
    parts, end, wide_a, wide_b = [], 0, values_of(a), values_of(b)
    for g, size in enumerate(sizes):
        own, end = slice(end, end + size), end + size
        index, left, right = {
            "m": (own, (own, own), (g, g)),
            "n": ((..., own), (g, g), (own, own)),
            "k": (g, ((..., own), g), ((..., own), g)),
            "batch": (g, (g, g), (g, g)),
        }[split]
        x = wide_a[left[0]] * scale_a[left[1]][:, None]
        parts.append((index, x, wide_b[right[0]] * scale_b[right[1]][:, None]))
    if split == "k":
        scale_a, scale_b = scale_a.flatten(), scale_b.flatten()
    offs = None if split == "batch" else offsets(sizes)
    return (a, b.mT, scale_a, ScalingType.RowWise, scale_b, ScalingType.RowWise), offs, parts


def random_block_groups(split, sizes, m, n, k, recipes=("1x128", "128x128")):
    """The same with block scales. The operand that ``sizes`` divide must have 1x128."""
    operands, wide = [], []
    for name, rows, recipe in zip("mn", (m, n), recipes, strict=True):
        matrices = [random_operand(recipe, rows, k) for _ in ([0] if split == name else sizes)]
        x = matrices[0]
        if split == name:
            wide.append(dequantized(x).split([*sizes, rows - sum(sizes)]))
        else:
            wide.append([dequantized(matrix) for matrix in matrices])
            data = torch.stack([matrix.data.view(torch.uint8) for matrix in matrices])
            scale = torch.stack([matrix.scale for matrix in matrices])
            x = x._replace(data=data.view(x.data.dtype), scale=scale)
        operands.append(x)
    parts, end = [], 0
    for g, size in enumerate(sizes):
        own, end = slice(end, end + size), end + size
        parts.append(({"m": own, "n": (..., own), "batch": g}[split], wide[0][g], wide[1][g]))
    return arguments(*operands)[:6], None if split == "batch" else offsets(sizes), parts


def matrix_of(stack, index):
    return stack._replace(data=stack.data[index], scale=stack.scale[index])


def offsets(sizes):
    return torch.tensor(sizes, dtype=torch.int32, device=DEVICE).cumsum(0, dtype=torch.int32)


def assert_groups(out, parts, fast=False):
    """Each group is right, and what belongs to no group is zero."""
    rest = out.clone()
    for index, a, b in parts:
        assert_product(out[index], a, b, fast=fast)
        rest[index] = 0
    assert (rest == 0).all(), "what lies past the last group is not zero"
