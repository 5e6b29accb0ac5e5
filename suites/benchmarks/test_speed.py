"""Ours beside PyTorch's. A benchmark fails if its result is wrong, never for its time."""

import os

import pytest

from suites.benchmarks import shapes
from suites.benchmarks.cases import Dense, Grouped, Quantiser
from suites.reference import ON_GPU, RECIPES

CHOICE = os.environ.get("SCALEDMM_SHAPES", "")
COMPILE_MODE = os.environ.get("SCALEDMM_COMPILE", "")
CUBE = (4096, 4096, 4096)
LOOPS = [
    ("rowwise", "fast"),
    ("rowwise", "precise"),
    ("tensorwise", "fast"),
    ("tensorwise", "precise"),
    ("blockwise", "precise"),
]


def dense_cases():
    if CHOICE not in ("", "all"):
        return [(*loop, shape) for shape in shapes.read_tritonbench(CHOICE) for loop in LOOPS]
    if not ON_GPU:
        return [(recipe, "precise", (32, 64, 256)) for recipe in ("rowwise", "blockwise")]
    if CHOICE == "all":
        every = [shape for kind in shapes.DENSE.values() for shape in kind]
        others = [(recipe, "precise", CUBE) for recipe in ("mxfp8", "mxfp4", "nvfp4")]
        return [(*loop, shape) for shape in every for loop in LOOPS] + others
    return [(*loop, CUBE) for loop in LOOPS] + [("rowwise", "precise", (16, 7168, 8192))]


def grouped_shapes():
    if not ON_GPU:
        return [(2, 64, 64, 128, False)]
    return shapes.GROUPED if CHOICE == "all" else shapes.GROUPED[:1]


def compare(measure, case, peers):
    for name, function in {"scaledmm": case.ours, **peers}.items():
        error = case.error(function())
        assert name != "scaledmm" or error < (0.01 if case.fast else 0.002)
        # The interpreter's time says nothing about a GPU, so it gets no rate.
        work = {"flops": case.flops, "bytes": case.bytes, "dtype": "fp8"} if ON_GPU else {}
        measure(function, name=name, extra={"relative_error": error}, **work)


@pytest.mark.parametrize(("recipe", "accumulation", "shape"), dense_cases(), ids=str)
def test_product(recipe, accumulation, shape, measure):
    if not ON_GPU and shape[0] * shape[1] * shape[2] > 2**26:
        pytest.skip("too large for the interpreter")
    case = Dense(recipe, shape, fast=accumulation == "fast")
    peers = case.torch_entry_points() if ON_GPU else {}
    by_default = (recipe, accumulation, shape) == ("rowwise", "fast", CUBE)
    if "torch._scaled_mm" in peers and (COMPILE_MODE or by_default):
        peers["torch.compile"] = case.torch_compiled(COMPILE_MODE or None)
    compare(measure, case, peers)


@pytest.mark.parametrize("accumulation", ["fast", "precise"])
@pytest.mark.parametrize("shape", grouped_shapes(), ids=str)
def test_grouped(shape, accumulation, measure):
    case = Grouped(shape, fast=accumulation == "fast")
    compare(measure, case, case.torch_entry_points() if ON_GPU else {})


@pytest.mark.parametrize("shape", grouped_shapes(), ids=str)
def test_grouped_blockwise(shape, measure):
    case = Grouped(shape, recipe="blockwise")
    compare(measure, case, case.torch_entry_points() if ON_GPU else {})


@pytest.mark.parametrize("recipe", RECIPES if CHOICE == "all" else ["rowwise", "1x128", "mxfp8"])
def test_quantiser(recipe, measure):
    case = Quantiser(recipe, shapes.QUANTISED[0] if ON_GPU else (16, 256))
    error = case.error(case.ours())
    assert error < (0.13 if "fp4" in recipe else 0.03)
    moved = case.bytes if ON_GPU else None
    measure(case.ours, bytes=moved, name="scaledmm", extra={"relative_error": error})
    if ON_GPU:
        copy, copied = case.copy()
        measure(copy, bytes=copied, name="copy")
