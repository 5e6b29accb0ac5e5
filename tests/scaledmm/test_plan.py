"""Planning for GPUs that are not here."""

import random

import pytest
import torch

import scaledmm
from scaledmm import tiles
from scaledmm.plan import plan
from scaledmm.targets import KNOWN
from suites import problems
from suites.benchmarks import shapes
from suites.reference import E4M3, FNUZ

HOPPER = KNOWN["sm_90"]
CUBE = (4096, 4096, 4096)


def random_problems(arch, count):
    chance = random.Random(count)
    for _ in range(count):
        m, n, k = (int(2 ** chance.uniform(0, 15)) * chance.choice([1, 16, 16]) for _ in range(3))
        options = {
            "fast": chance.random() < 0.5,
            "dtype": FNUZ if arch == "gfx942" else E4M3,
            "out": chance.choice([torch.bfloat16, torch.float32]),
        }
        kind = chance.choice(["rowwise", "blockwise", "1x128", "mxfp8", "m", "n", "k", "batch"])
        if kind in ("m", "n", "k", "batch"):
            yield problems.grouped(kind, chance.randint(1, 64), m, n, k, **options)
        else:
            yield problems.dense(kind, m, n, k, bias=chance.random() < 0.5, **options)


@pytest.mark.parametrize("arch", KNOWN)
def test_every_problem_gets_a_launch_that_honours_the_carveout(arch):
    target = KNOWN[arch]
    for problem in random_problems(arch, 300):
        assert plan(problem, target).programs >= 1
        launch = plan(problem, target, carveout=20)
        assert 1 <= launch.programs <= target.processors - 20
        if launch.kernel.is_gluon():
            assert launch.arguments["V"].stages >= 2  # with one, the pipeline would never move


@pytest.mark.parametrize(
    ("arch", "kernel"),
    [("sm_89", "portable"), ("sm_90", "hopper"), ("sm_100", "blackwell"), ("gfx942", "portable")],
)
def test_each_gpu_gets_its_kernel(arch, kernel):
    problem = problems.dense("rowwise", *CUBE, dtype=FNUZ if arch == "gfx942" else E4M3)
    assert plan(problem, KNOWN[arch]).kernel.__name__ == f"{kernel}_product"


@pytest.mark.parametrize(
    ("recipe", "columns", "cause"),
    [
        ("mxfp8", 128, "does not take these scales"),
        ("blockwise", 224, "cannot be cut into pieces"),
        ("rowwise", 240, "cannot be cut into pieces"),
        ("rowwise", 136, "cannot be cut into pieces"),
    ],
)
def test_tiles_that_the_hopper_kernel_cannot_run(recipe, columns, cause):
    with pytest.raises(ValueError, match=cause):
        plan(
            problems.dense(recipe, *CUBE),
            HOPPER,
            tile=tiles.Tile("hopper", 128, columns, 128, 8, 4),
        )


def test_the_table_holds_the_speed_tables_shapes_and_not_the_untuned_ones():
    for family, table in tiles._table()["families"].items():
        if family.startswith("grouped"):
            tuned, untuned = shapes.GROUPED, shapes.GROUPED_UNTUNED
            keys = {s: tiles.shape_key(problems.grouped("m", *s[:4])) for s in tuned + untuned}
        else:
            tuned, untuned = (
                [s for kind in shapes.DENSE.values() for s in kind],
                shapes.DENSE_UNTUNED,
            )
            keys = {s: tiles.shape_key(problems.dense("rowwise", *s)) for s in tuned + untuned}
        assert {shape for shape, key in keys.items() if key in table["best"]} == set(tuned)
        assert set(table["best"].values()) <= set(table["model"])


def test_decoding_compiles_few_kernels():
    """Each distinct tile is a compile of a second or two at some user's first call."""
    chosen = {
        tiles.choose(problems.dense("rowwise", m, 7168, 4096), HOPPER, 132) for m in range(1, 257)
    }
    assert len(chosen) <= 8


def test_a_carveout_of_the_whole_gpu_is_refused():
    with pytest.raises(ValueError, match="carveout is 132, and this GPU has 132 SMs"):
        plan(problems.dense("rowwise", *CUBE), HOPPER, carveout=132)


@pytest.mark.parametrize("count", [-1, 1.5, "8", True])
def test_a_carveout_is_a_count(count):
    with pytest.raises(ValueError, match="must be None, or an int"):
        scaledmm.set_sm_carveout(count)


def test_the_carveout_nests_and_falls_back_on_pytorchs():
    torch._C._set_sm_carveout_experimental(7)
    try:
        with scaledmm.sm_carveout(20):
            with pytest.raises(KeyError), scaledmm.sm_carveout(0):
                assert scaledmm.get_sm_carveout() == 0
                raise KeyError
            assert scaledmm.get_sm_carveout() == 20
        assert scaledmm.get_sm_carveout() == 7
    finally:
        torch._C._set_sm_carveout_experimental(None)
