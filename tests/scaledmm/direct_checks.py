"""The direct launch against Triton's own, on the stand-in driver. test_direct.py runs this file.

It leaves out the tests named "other", which each compile a kernel more. To admit a new release of
Triton, add it to ``scaledmm.direct.INTERFACES`` and run them all:

    pytest tests/scaledmm/direct_checks.py
"""

import concurrent.futures
import contextlib
import gc
import weakref
from unittest import mock

import pytest
import torch
from triton import knobs
from triton.compiler.compiler import CompiledKernel

import scaledmm
from scaledmm import direct, product_plans, products, quantizers, tiles
from scaledmm.launch import PLANS_KEPT
from scaledmm.targets import KNOWN
from suites import problems
from suites.reference import SWIZZLED, arguments, random_block_groups, random_groups, random_operand
from tests.scaledmm.stand_in import StandIn, moved, on_gpu

ARCHES = ["sm_90", "sm_90", "sm_100", "sm_89"]
#: That of ``dense()`` on the whole GPU. Keeping to it under a carveout spares a compile.
TILE = tiles.choose(problems.dense("rowwise", 1024, 256, 256), KNOWN["sm_90"], 132)


@pytest.fixture(scope="module")
def gpus(tmp_path_factory):
    return StandIn(tmp_path_factory.mktemp("driver"), ARCHES)


@pytest.fixture(autouse=True)
def outputs(gpus, monkeypatch):
    """Results come from this dictionary, so two calls write to one place until it is cleared."""
    made = {}

    def allocate(shape, dtype, device):
        tensor = on_gpu(torch.empty(shape, dtype=dtype), device.index)
        return made.setdefault((shape, dtype, device), tensor)

    for module in product_plans, quantizers:
        monkeypatch.setattr(module, "empty", allocate)
    return made


@contextlib.contextmanager
def hooked(chain):
    seen = []
    chain.add(seen.append)
    try:
        yield seen
    finally:
        chain.remove(seen.append)


def compared(gpus, call):
    """The launches of ``call``, which must be the same by either way."""
    spy = mock.patch.object(
        direct.Direct, "__call__", autospec=True, side_effect=direct.Direct.__call__
    )
    with spy as taken:
        with gpus.recording() as ordinary, hooked(knobs.runtime.launch_enter_hook) as seen:
            call()
        assert (len(seen), taken.call_count) == (len(ordinary), 0)
        with gpus.recording() as quick:
            call()
        assert taken.call_count == len(quick) > 0
    assert quick == ordinary
    return quick


def dense(recipe="rowwise", m=1024, n=256, k=256, device=0, **options):
    operands = arguments(random_operand(recipe, m, k), random_operand(recipe, n, k))
    operands = moved(operands, device)
    return lambda: scaledmm.scaled_mm(*operands, **options)


def address(parameter):
    return int.from_bytes(parameter[:8], "little")


def test_new_tensors_of_the_same_layout_reach_the_kernel(gpus, outputs):
    kept = []
    for _ in range(2):
        operands = moved(arguments(*(random_operand("rowwise", n, 256) for n in (1024, 256))))
        (launch,) = compared(gpus, lambda: scaledmm.scaled_mm(*operands))  # noqa: B023
        a, b, scale_a, _, scale_b, *_ = operands
        out = outputs.popitem()[1]
        kept.append((operands, out))
        maps = [address(p) for p in launch.parameters if len(p) == 128]
        assert launch.kernel == "hopper_product"
        assert maps == [x.data_ptr() for x in (a, b, out)]
        assert {x.data_ptr() for x in (scale_a, scale_b)} <= set(map(address, launch.parameters))


def test_kernels_without_tensor_maps(gpus):
    x = on_gpu(torch.randn(16, 256))
    launches = compared(gpus, lambda: scaledmm.quantize(x, "tensorwise"))
    assert [launch.kernel for launch in launches] == ["largest_magnitudes", "quantize_blocks"]


def test_the_stream_is_the_calls_own(gpus, monkeypatch):
    call = dense()
    for stream in 0x7000, 0x7F00_0000_9000:
        monkeypatch.setattr(gpus.current, "stream", stream)
        assert compared(gpus, call)[0].stream == stream


def test_each_device_has_its_own_function_and_stream(gpus):
    (first,), (second,) = (compared(gpus, dense(device=index)) for index in (0, 1))
    assert (second.device, second.stream, gpus.current.device) == (1, 1, 0)
    assert first.function != second.function


def test_the_carveout_holds_from_the_next_call(gpus):
    call = dense()
    before = compared(gpus, call)[0].grid
    with mock.patch.object(tiles, "choose", return_value=TILE), scaledmm.sm_carveout(129):
        assert compared(gpus, call)[0].grid == (3, 1, 1) != before
    assert compared(gpus, call)[0].grid == before


def test_threads_do_not_mix_their_arguments(gpus):
    calls = [dense() for _ in range(4)]

    def repeat(index, times=50):
        gpus.current.stream = 100 * index
        for _ in range(times):
            calls[index]()

    with gpus.recording() as alone:
        for index in reversed(range(4)):
            repeat(index, 1)
    with gpus.recording() as together, concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(repeat, range(4)))
    assert [together.count(launch) for launch in alone] == [50] * 4


def test_no_tensor_is_kept(outputs):
    products.forget_plans()
    operands = moved(arguments(*(random_operand("rowwise", n, 256) for n in (1024, 256))))
    tensors = [scaledmm.scaled_mm(*operands), *filter(torch.is_tensor, operands)]
    references = [weakref.ref(x) for x in tensors]
    del operands, tensors
    outputs.clear()
    gc.collect()
    assert [reference() is None for reference in references] == [True] * 5
    assert product_plans.cached_plan.cache_info()[2:] == (PLANS_KEPT, 1)


def test_tools_that_watch_launches_see_each(gpus, monkeypatch):
    call, seen = dense(), []
    expected = compared(gpus, call)
    with hooked(knobs.runtime.launch_exit_hook) as left:
        call()
    with monkeypatch.context() as patch:
        patch.setattr(knobs.runtime, "launch_enter_hook", seen.append)
        call()
    run = CompiledKernel.run.fget

    def wrapped(kernel):
        return lambda *values: seen.append(run(kernel)(*values))

    monkeypatch.setattr(CompiledKernel, "run", property(wrapped))
    with gpus.recording() as launches:
        call()
    assert (len(left), len(seen), launches) == (1, 2, expected)


def test_an_unknown_triton_launches_in_its_own_way(gpus, monkeypatch):
    call = dense()
    expected = compared(gpus, call)
    products.forget_plans()
    monkeypatch.setattr(direct, "INTERFACES", {})
    monkeypatch.setattr(direct, "interface_of", direct.interface_of.__wrapped__)
    monkeypatch.setattr(direct, "Direct", None)
    with gpus.recording() as launches:
        call()
    products.forget_plans()
    assert launches == expected


@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        ("hopper", {"m": 3, "n": 4096, "output_dtype": torch.float32}),
        ("hopper", {"recipe": "1x128", "output_dtype": torch.float16}),
        ("hopper", {"recipe": "tensorwise", "n": 250, "use_fast_accum": True}),
        ("portable", {"m": 33, "n": 1, "k": 50}),
        ("portable", {"device": 3}),
        ("blackwell", {"device": 2}),
        ("blackwell", {"recipe": "nvfp4_two_level", "device": 2}),
    ],
    ids=str,
)
def test_other_products(gpus, kernel, options):
    bias = on_gpu(torch.randn(options.get("n", 256)), options.get("device", 0))
    assert compared(gpus, dense(bias=bias, **options))[0].kernel == f"{kernel}_product"


@pytest.mark.parametrize(
    ("make", "split"), [(random_groups, "m"), (random_groups, "k"), (random_block_groups, "m")]
)
def test_other_groups(gpus, make, split):
    operands, offs, _ = make(split, [100, 0, 156], 256, 256, 256)
    *operands, offs = moved([*operands, offs])
    compared(gpus, lambda: scaledmm.scaled_grouped_mm(*operands, offs=offs))


def test_other_quantiser(gpus):
    x = on_gpu(torch.randn(130, 256).bfloat16())
    compared(gpus, lambda: scaledmm.quantize(x, "nvfp4_two_level", swizzle=SWIZZLED))
