"""The ops inside PyTorch: opcheck, torch.compile and CUDA graphs."""

import pytest
import torch
from triton import knobs

from scaledmm import (
    ScalingType,
    fp8_grouped_mm,
    quantize,
    scaled_grouped_mm,
    scaled_mm,
    swizzle_scales,
)
from suites.reference import (
    DEVICE,
    E4M3,
    FP4,
    MICRO,
    ON_GPU,
    RECIPES,
    SWIZZLED,
    arguments,
    assert_groups,
    assert_product,
    needs_gpu,
    offsets,
    random_block_groups,
    random_groups,
    random_operand,
)

OPS = torch.ops.scaledmm
ROWWISE = ScalingType.RowWise
# On the CPU, Inductor would spend most of the suite's time in a C++ compiler.
BACKEND = "inductor" if ON_GPU else "aot_eager"


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.fixture
def _comparable_narrow_floats(monkeypatch):
    """opcheck looks for changed inputs with torch.allclose, which has no FP8 or FP4 kernel."""
    allclose = torch.allclose

    def by_bytes_if_narrow(x, y, **options):
        if x.dtype.itemsize == 1:
            return torch.equal(x.view(torch.uint8), y.view(torch.uint8))
        return allclose(x, y, **options)

    monkeypatch.setattr(torch, "allclose", by_bytes_if_narrow)


def wide(*shape, grad=False):
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16, requires_grad=grad)


def op_arguments(x):
    listed = [v if isinstance(v, list) else [v] for v in (x.scale, x.recipe, x.swizzle)]
    return listed[0], [r.value for r in listed[1]], [s.value for s in listed[2]]


@pytest.mark.usefixtures("_comparable_narrow_floats")
@pytest.mark.parametrize("recipe", ["rowwise", "1x128", "mxfp8", "nvfp4_two_level"])
def test_opcheck_product(recipe):
    a, b = random_operand(recipe, 77, 416), random_operand(recipe, 144, 416).t()
    scaling = (*op_arguments(a), *op_arguments(b))
    torch.library.opcheck(OPS.scaled_mm, (a.data, b.data, *scaling, None, torch.bfloat16, False))


@pytest.mark.usefixtures("_comparable_narrow_floats")
@pytest.mark.parametrize("split", ["m", "n", "k", "batch"])
def test_opcheck_grouped_product(split):
    (a, b, scale_a, _, scale_b, _), offs, _ = random_groups(split, [20, 0, 44], 70, 80, 144)
    scaling = ([scale_a], [ROWWISE.value], [], [scale_b], [ROWWISE.value], [])
    torch.library.opcheck(OPS.scaled_grouped_mm, (a, b, *scaling, offs, torch.bfloat16, False))


@pytest.mark.usefixtures("_comparable_narrow_floats")
def test_opcheck_blockwise_experts():
    (a, b, scale_a, first, scale_b, second), offs, _ = random_block_groups("m", [9, 7], 16, 32, 48)
    scaling = ([scale_a], [first.value], [], [scale_b.nan_to_num()], [second.value], [])
    torch.library.opcheck(OPS.scaled_grouped_mm, (a, b, *scaling, offs, torch.bfloat16, False))
    torch.library.opcheck(OPS.quantize, (wide(2, 20, 48), "1x128", E4M3, False))


@pytest.mark.parametrize("recipe", ["rowwise", "128x128", "mxfp8", "nvfp4_two_level"])
def test_opcheck_quantiser(recipe):
    dtype = FP4 if "fp4" in recipe else E4M3
    torch.library.opcheck(OPS.quantize, (wide(20, 656), recipe, dtype, recipe in MICRO))


def test_opcheck_swizzle():
    codes = torch.randint(0, 99, (200, 7), dtype=torch.uint8, device=DEVICE)
    torch.library.opcheck(OPS.swizzle_scales, (codes,))


def test_opcheck_training():
    offs = offsets([20, 0, 44])
    torch.library.opcheck(OPS.quantize_groups, (wide(70, 48).t(), offs, E4M3))
    inputs = (wide(70, 48, grad=True), wide(3, 48, 32, grad=True), offs, False)
    torch.library.opcheck(OPS.fp8_grouped_mm, inputs)


def linear(x, w, recipe):
    swizzle = SWIZZLED if recipe in MICRO else None
    a, b = quantize(x, recipe, swizzle=swizzle), quantize(w, recipe, swizzle=swizzle).t()
    return scaled_mm(a.data, b.data, a.scale, a.recipe, b.scale, b.recipe, a.swizzle, b.swizzle)


@pytest.mark.parametrize("recipe", RECIPES if ON_GPU else ["1x128", "mxfp4"])
def test_compiled_with_dynamic_sizes(recipe):
    compiled = torch.compile(linear, fullgraph=True, dynamic=True, backend=BACKEND)
    w = wide(144, 416)
    for m in 77, 70:
        x = wide(m, 416)
        assert torch.equal(compiled(x, w, recipe), linear(x, w, recipe))


def test_compiled_with_b_made_column_major_in_the_graph():
    def product(a, b, scale_a, scale_b, bias):
        return scaled_mm(a, b.t().contiguous().t(), scale_a, ROWWISE, scale_b, ROWWISE, bias=bias)

    a, b, bias = random_operand("rowwise", 200, 288), random_operand("rowwise", 144, 288), wide(144)
    compiled = torch.compile(product, fullgraph=True, backend=BACKEND)
    out = compiled(a.data, b.data.t().contiguous(), a.scale, b.scale.t(), bias)
    assert_product(out, a, b, bias)


def test_compiled_grouped_with_b_made_column_major_in_the_graph():
    def product(a, b, scale_a, scale_b, offs):
        b = b.mT.contiguous().mT
        return scaled_grouped_mm(a, b, scale_a, ROWWISE, scale_b, ROWWISE, offs=offs)

    (a, b, scale_a, _, scale_b, _), offs, parts = random_groups("m", [96, 0, 192], 288, 80, 144)
    compiled = torch.compile(product, fullgraph=True, backend=BACKEND)
    assert_groups(compiled(a, b.contiguous(), scale_a, scale_b, offs), parts)


def test_compiled_inference_with_a_trainable_bias():
    a, b = random_operand("rowwise", 200, 288), random_operand("rowwise", 144, 288)
    bias = wide(144, grad=True)
    with torch.no_grad():
        out = torch.compile(scaled_mm, fullgraph=True, backend=BACKEND)(*arguments(a, b), bias)
    assert_product(out, a, b, bias.detach())


def test_compiled_swizzle():
    codes = torch.randint(0, 99, (200, 7), dtype=torch.uint8, device=DEVICE)
    compiled = torch.compile(swizzle_scales, fullgraph=True, backend=BACKEND)
    assert torch.equal(compiled(codes), swizzle_scales(codes))


def training_step(product, x, weight, offs, grad):
    out = product(x, weight, offs)
    return out, *torch.autograd.grad(out, (x, weight), grad)


@pytest.mark.parametrize("recipe", ["rowwise", "blockwise"])
def test_compiled_training(recipe):
    def product(x, weight, offs):
        return fp8_grouped_mm(x, weight, offs, recipe=recipe)

    inputs = wide(70, 48, grad=True), wide(3, 48, 32, grad=True), offsets([20, 0, 44]), wide(70, 32)
    compiled = torch.compile(product, fullgraph=True, backend=BACKEND)
    torch.testing.assert_close(
        training_step(compiled, *inputs), training_step(product, *inputs), rtol=0, atol=0
    )


def captured(function):
    """Capturing fails if anything makes the host wait for the device."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    with torch.cuda.graph(graph, stream=stream):
        result = function()
    return graph, result


@needs_gpu
@pytest.mark.parametrize("recipe", RECIPES)
def test_cuda_graph(recipe):
    x, w = wide(77, 416), wide(144, 416)
    graph, out = captured(lambda: linear(x, w, recipe))
    x.normal_(std=3)
    graph.replay()
    assert torch.equal(out, linear(x, w, recipe))


@needs_gpu
def test_cuda_graph_of_training_follows_new_offsets():
    offs = offsets([20, 0, 44])
    inputs = wide(70, 48, grad=True), wide(3, 48, 32, grad=True), offs, wide(70, 32)
    graph, results = captured(lambda: training_step(fp8_grouped_mm, *inputs))
    offs.copy_(offsets([0, 69, 1]))
    graph.replay()
    torch.testing.assert_close(results, training_step(fp8_grouped_mm, *inputs), rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("recipe", ["rowwise", "1x128", "mxfp8"])
def test_the_direct_launch_gives_what_tritons_own_does(recipe):
    x, w, seen = wide(77, 416), wide(144, 416), []
    direct = linear(x, w, recipe)
    knobs.runtime.launch_enter_hook.add(seen.append)
    try:
        assert torch.equal(linear(x, w, recipe), direct)
    finally:
        knobs.runtime.launch_enter_hook.remove(seen.append)
    assert len(seen) == 3


def test_operands_on_a_device_that_is_not_the_current_one():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with torch.cuda.device(1):
        a, b = random_operand("rowwise", 77, 416), random_operand("rowwise", 144, 416)
    assert_product(scaled_mm(*arguments(a, b)), a, b)
