import random

import pytest

from gpumatrix.analysis.kernel_shapes import FUNCTION, MEASUREMENT, Kernel, Layout, Timed
from gpumatrix.analysis.reference_implementation import by_name, companions
from gpumatrix.model import Measurement, Target
from gpumatrix.plugin.benchmark import GpuBenchmark

H100, B200 = (Target("speed", "default", name) for name in ("H100", "B200"))


def timed(seconds=1.0, name="", target=H100, function="test_mm", ids=None, extra=(), **params):
    params = {key: str(value) for key, value in params.items()}
    ids = "-".join(params.values()) if ids is None else ids
    test = f"b.py::{function}" + f"[{ids}]" * bool(ids)
    return Timed(test, target, params, Measurement(seconds, name, extra=dict(extra)))


def laid_out(times):
    kernel = Kernel(times)
    return Layout(kernel, kernel.stated_reference() or kernel.named_reference(), kernel.points)


@pytest.mark.parametrize(
    ("names", "reference"),
    [
        ("scaledmm torch.compile torch._scaled_mm F.scaled_mm", "torch._scaled_mm"),
        ("ours torch.compile", "torch.compile"),
        ("torch_compile torch_eager", "torch_eager"),
        ("Triton cuBLAS", "cuBLAS"),
        ("TritonSoftmax TorchSoftmax", "TorchSoftmax"),
        ("Impl.OURS Impl.PYTORCH", "Impl.PYTORCH"),
        ("torch mm_ref", "mm_ref"),
        ("scaledmm copy", None),
        ("prefill refine torchao", None),
        ("None torch.bfloat16 torch.float8_e4m3fn torch.int8", None),
        ("torch.add torch.mul", None),
    ],
)
def test_a_reference_is_known_by_its_name(names, reference):
    found = by_name({"provider": names.split()})
    assert (found and found.value) == reference


def test_a_switch_can_name_the_reference():
    assert by_name({"causal": ["True", "False"], "use_torch": ["False", "True"]}) == (
        "use_torch",
        "True",
    )


def test_functions_go_together_only_beside_a_reference():
    names = ["mm", "mm_torch", "triton_mm", "mm_backward", "add", "add_fused"]
    among = [f"b.py::test_{name}" for name in names] + ["c.py::test_mm_ref"]
    assert companions("b.py::test_mm", among) == set(among[:3])
    assert companions("b.py::test_add", among) == {"b.py::test_add"}


@pytest.mark.parametrize(
    ("dimension", "ours", "theirs"),
    [
        (MEASUREMENT, {"name": "ours"}, {"name": "torch"}),
        ("provider", {"provider": "triton"}, {"provider": "torch"}),
        (FUNCTION, {"function": "test_mm"}, {"function": "test_mm_torch"}),
        (MEASUREMENT, {"name": "torch"}, {"name": "old", "extra": {"reference": 1}}),
        ("version", {"version": 3}, {"version": 2, "extra": {"reference": 1}}),
    ],
)
def test_each_convention_gives_the_same_mean(dimension, ours, theirs):
    times = [timed(1, m=m, **ours) for m in (1024, 64, 128)]
    times += [timed(8, m=64, **theirs), timed(0.5, m=1024, **theirs)]
    times += [timed(1, m=64, target=B200, **ours)]
    kernel, layout = Kernel(times), laid_out(times)
    assert (kernel.stated_reference() or kernel.named_reference()).dimension == dimension
    assert layout.shapes == [("64",), ("128",), ("1024",)]
    (implementation,) = layout.against
    means = layout.means()
    assert means[H100, implementation] == (pytest.approx(2), 2, 1, (0.5, ("1024",)), (8, ("64",)))
    assert means[B200, implementation] is None


def test_the_fixture_marks_a_reference():
    measure = GpuBenchmark([])
    assert measure(int, reference=True).is_reference
    assert not measure(int, extra={"error": 1}).is_reference


def test_an_id_names_what_its_value_does_not():
    ours, theirs = timed(1, fn="lambda:3", n=-1, ids="ours--1"), {"n": -1, "ids": "torch--1"}
    layout = laid_out([ours, timed(2, fn="matmul", **theirs)])
    assert layout.against == {("ours",): ("torch",)}


def test_a_pruned_run_has_the_ids_to_go_by():
    times = [timed(ids=f"{name}-(-1, {n})-1e-05") for name in ("ours", "torch") for n in (10, 9)]
    layout = laid_out(times)
    assert layout.against == {("ours",): ("torch",)}
    assert layout.shapes == [("(-1, 9)", "1e-05"), ("(-1, 10)", "1e-05")]


def test_each_pass_is_held_against_the_same_pass():
    seconds = {("triton", "fwd"): 1, ("triton", "bwd"): 2, ("torch", "fwd"): 3, ("torch", "bwd"): 8}
    means = laid_out(timed(s, name, provider=p) for (p, name), s in seconds.items()).means()
    found = {one: round(mean.speedup) for (_, one), mean in means.items()}
    assert found == {("fwd", "triton"): 3, ("bwd", "triton"): 4}


def test_words_come_first_and_numbers_are_in_order():
    times = [timed(eps=eps, dtype=dtype) for eps in (0.5, 1e-05, -2) for dtype in ("fp16", "fp8")]
    layout = laid_out(times)
    assert layout.dimensions == ["dtype", "eps"]
    assert layout.shapes[:4] == [("fp8", "-2"), ("fp8", "1e-05"), ("fp8", "0.5"), ("fp16", "-2")]


@pytest.mark.parametrize("seed", range(20))
def test_no_time_is_lost_or_shown_twice(seed):
    rng = random.Random(seed)
    names = ["", "torch", *map(str, range(rng.choice([1, 30])))]
    times = [
        timed(
            number + 1,
            rng.choice(names),
            rng.choice([H100, B200]),
            ids=f"case{number}",
            **{key: rng.choice([1, "ref", ""]) for key in rng.sample("mnk", rng.randrange(3))},
        )
        for number in range(60)
    ]
    cells = [cell for row in laid_out(times).cells.values() for cell in row.values()]
    assert sorted(cell.timed.measurement.seconds for cell in cells) == list(range(1, 61))
