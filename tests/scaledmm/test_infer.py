import pytest
import torch

from scaledmm import ScalingType, SwizzleType, infer_scaling, scaled_mm
from suites.reference import PLAIN, SWIZZLED, assert_product, random_operand


def old_style(x, second):
    """The scale as ``torch._scaled_mm`` takes it: in the shape of its matrix, block by block."""
    scale = x.scale
    if x.recipe == ScalingType.BlockWise128x128:
        scale = scale.t()[:, : -(-x.data.shape[1] // 128)]
    return scale.t() if second and scale.dtype == torch.float32 else scale


def inferred(a, b, **options):
    return infer_scaling(a.data, b.data.t(), old_style(a, False), old_style(b, True), **options)


@pytest.mark.parametrize(
    "shape", [(31, 64, 1024), (140, 130, 288), (1, 1, 64), (2, 2, 256)], ids=str
)
@pytest.mark.parametrize(
    ("first", "second", "swizzle"),
    [
        ("tensorwise", "tensorwise", None),
        ("rowwise", "rowwise", None),
        ("1x128", "128x128", None),
        ("128x128", "1x128", None),
        ("1x128", "1x128", None),
        ("mxfp8", "mxfp8", SWIZZLED),
        ("mxfp4", "mxfp4", SWIZZLED),
        ("nvfp4", "nvfp4", PLAIN),
    ],
)
def test_what_is_inferred_gives_the_right_product(first, second, swizzle, shape):
    torch.manual_seed(0)
    m, n, k = shape
    a, b = (
        random_operand(first, m, k, swizzle=swizzle),
        random_operand(second, n, k, swizzle=swizzle),
    )
    assert_product(scaled_mm(a.data, b.data.t(), **inferred(a, b)), a, b)


def test_dtypes_tell_apart_recipes_with_equally_many_scales():
    mx = [random_operand("mxfp8", rows, 1024, swizzle=SWIZZLED) for rows in (31, 64)]
    nv = [random_operand("nvfp4", rows, 1024, swizzle=PLAIN) for rows in (31, 64)]
    assert mx[1].scale.numel() == nv[1].scale.numel() == 4096
    for operands, recipe in (mx, ScalingType.BlockWise1x32), (nv, ScalingType.BlockWise1x16):
        found = inferred(*operands)
        assert (found["scale_recipe_b"], found["swizzle_b"]) == (recipe, operands[1].swizzle)
        with pytest.raises(ValueError, match="sizes alone cannot tell"):
            inferred(*(x._replace(scale=x.scale.view(torch.uint8)) for x in operands))


def test_a_layout_that_the_size_does_not_show_must_be_named():
    a, b = (random_operand("mxfp8", 128, 256) for _ in range(2))
    with pytest.raises(ValueError, match="ambiguous"):
        inferred(a, b)
    for swizzle in SwizzleType.__members__.values():
        assert inferred(a, b, swizzle=swizzle)["swizzle_a"] == swizzle


def test_scales_that_fit_no_recipe():
    a, b = random_operand("rowwise", 8, 256), random_operand("rowwise", 16, 256)
    with pytest.raises(ValueError, match=r"no recipe has scales of shapes \(8, 1\) and \(16, 1\)"):
        infer_scaling(a.data, b.data.t(), a.scale, b.scale)
