"""Kernels and tiles that the library would pick only for other shapes, or on another GPU."""

import pytest
import torch

from scaledmm import scaled_grouped_mm, scaled_mm, sm_carveout, tiles
from scaledmm.targets import target_of
from suites.reference import (
    DEVICE,
    MICRO,
    ON_GPU,
    PLAIN,
    SWIZZLED,
    arguments,
    assert_groups,
    assert_product,
    random_block_groups,
    random_groups,
    random_operand,
)

pytestmark = pytest.mark.usefixtures("poisoned_outputs")


def target():
    return target_of(torch.empty(0, device=DEVICE).device)


@pytest.mark.parametrize(("family", "tile"), tiles.tuned(), ids=str)
def test_tuned_hopper_tile(family, tile, choose_tile):
    if not target().is_hopper:
        pytest.skip("needs a Hopper GPU")
    choose_tile(lambda problem: tile)
    fast = family.endswith("fast")
    # On few SMs every program takes many tiles, and goes round its ring of stages.
    with sm_carveout(0 if tile.per_processor > 1 else target().processors - 5):
        if family.startswith("grouped"):
            make = random_block_groups if family == "grouped_block" else random_groups
            operands, offs, parts = make("m", [300, 0, 1, 417], 730, 528, 1168)
            assert_groups(scaled_grouped_mm(*operands, offs=offs, use_fast_accum=fast), parts, fast)
            return
        recipes = {"block": ("1x128", "128x128"), "block_by_column": ("1x128", "1x128")}
        first, second = recipes.get(family, ("rowwise", "rowwise"))
        if tile.swap:
            first, second = second, first
        a, b = random_operand(first, 730, 1168), random_operand(second, 528, 1168)
        assert_product(scaled_mm(*arguments(a, b), use_fast_accum=fast), a, b, fast=fast)


@pytest.mark.parametrize("out", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("fast", "columns"), [(True, 496), (False, 499)])
def test_hopper_tile_of_uneven_pieces(fast, columns, out, choose_tile):
    if not target().is_hopper:
        pytest.skip("needs a Hopper GPU")
    tile = tiles.Tile("hopper", 128, 224, 128, 8, 4, store_n=32, store_buffers=4, ahead=True)
    choose_tile(lambda problem: tile)
    a, b = random_operand("rowwise", 730, 400), random_operand("rowwise", columns, 400)
    bias = torch.randn(columns, device=DEVICE) * 50
    with sm_carveout(target().processors - 4):
        product = scaled_mm(*arguments(a, b), bias=bias, output_dtype=out, use_fast_accum=fast)
    assert_product(product, a, b, bias, fast=fast)


@pytest.mark.parametrize(
    ("make", "split"),
    [(random_groups, split) for split in "mnk"] + [(random_block_groups, "m")],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_hopper_consumers_in_turn(make, split, choose_tile):
    """Also where one of them has no rows, and in groups without K."""
    if not target().is_hopper:
        pytest.skip("needs a Hopper GPU")
    tile = tiles.Tile("hopper", 128, 256, 128, 8, 4, store_buffers=1, ahead=True, turns=True)
    choose_tile(lambda problem: tile)
    operands, offs, parts = make(split, [300, 0, 1, 200], 528, 528, 528)
    with sm_carveout(target().processors - 3):
        assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)


@pytest.mark.parametrize(
    ("recipe", "swizzle"),
    [(r, SWIZZLED) for r in ("rowwise", "1x128", "128x128", *MICRO)] + [("mxfp8", PLAIN)],
    ids=lambda value: getattr(value, "name", value),
)
def test_blackwell_kernel(recipe, swizzle, choose_tile, record_property):
    """Its indexing and epilogue, wherever there is TMA or the interpreter."""
    if ON_GPU and target().capability not in range(90, 120):
        pytest.skip("needs TMA and 227 KiB of shared memory")
    if ON_GPU and recipe.startswith("nv") and not target().has_tensor_memory:
        pytest.skip("needs Blackwell's NVFP4 instruction")
    if not target().has_tensor_memory:
        record_property("label", f"Blackwell's kernel, run on {target().arch}")
    choose_tile(lambda problem: tiles.blackwell(problem)._replace(stages=2))
    a, b = (random_operand(recipe, rows, 416, swizzle=swizzle) for rows in (150, 272))
    bias = torch.randn(272, device=DEVICE) * 50
    assert_product(scaled_mm(*arguments(a, b), bias=bias), a, b, bias)


@pytest.mark.parametrize("swap", [False, True])
def test_portable_kernel(swap, choose_tile):
    """What an L4 or an MI300 runs, on aligned operands too."""
    choose_tile(lambda problem: tiles.Tile("portable", 64, 64, 128, 4, 2, swap=swap))
    a, b = random_operand("rowwise", 150, 416), random_operand("rowwise", 272, 416)
    bias = torch.randn(272, device=DEVICE) * 50
    assert_product(scaled_mm(*arguments(a, b), bias=bias), a, b, bias)
    for split in "mk":
        operands, offs, parts = random_groups(split, [21, 0, 250], 288, 80, 288)
        assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)
    operands, offs, parts = random_block_groups("m", [21, 0, 9], 33, 144, 160)
    assert_groups(scaled_grouped_mm(*operands, offs=offs), parts)
