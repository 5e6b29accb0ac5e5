"""Only a plain call skips the dispatcher, and no call gets the plan of a different one."""

import contextlib
from unittest import mock

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import scaledmm
from scaledmm import ScalingType, products
from scaledmm.eager import is_plain
from scaledmm.launch import Launch
from suites.reference import DEVICE, arguments, assert_product, random_operand

ROWWISE = ScalingType.RowWise
OPS = ["scaledmm.quantize", "scaledmm.scaled_mm"]


@pytest.fixture
def launches(monkeypatch):
    """No kernel runs."""
    seen = []
    monkeypatch.setattr(Launch, "run", lambda launch, tensors, device: seen.append(launch))
    return seen


def square(x):
    a = scaledmm.quantize(x, "rowwise")
    return scaledmm.scaled_mm(*arguments(a, a))


def ours(operations):
    return [name for x in operations if (name := str(x).removesuffix(".default")) in OPS]


@pytest.mark.parametrize(
    "context", [contextlib.nullcontext, torch.no_grad, torch.inference_mode], ids=str
)
def test_a_plain_call_skips_the_dispatcher(context, launches):
    with mock.patch.object(torch.ops, "scaledmm", None), context():
        square(torch.nn.Parameter(torch.ones(4, 32)))
    assert len(launches) == 2


@pytest.mark.parametrize("kind", [TorchDispatchMode, TorchFunctionMode])
def test_a_mode_sees_the_ops(kind, launches):
    seen = []

    def handle(self, function, types, args=(), kwargs=None):
        seen.append(function)
        return function(*args, **(kwargs or {}))

    square(torch.ones(4, 32))
    with type("Mode", (kind,), {"__torch_dispatch__": handle, "__torch_function__": handle})():
        square(torch.ones(4, 32))
    assert ours(seen) == OPS


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_trace_of_real_tensors_holds_the_ops(pre_dispatch, launches):
    graph = make_fx(square, pre_dispatch=pre_dispatch)(torch.ones(4, 32)).graph
    assert ours(node.target for node in graph.nodes) == OPS


def test_a_profile_names_the_ops(launches):
    with torch.autograd.profiler.profile() as profile:
        square(torch.ones(4, 32))
    assert ours(event.name.replace("::", ".") for event in profile.function_events) == OPS


def test_tensors_without_memory_launch_nothing(launches):
    fake = FakeTensorMode().from_tensor(torch.ones(4, 32))
    for x in fake, torch.ones(4, 32, device="meta"):
        out = square(x)
        assert (type(out), out.device, out.shape) == (type(x), x.device, (4, 4))
    assert not launches


def test_transforms_and_tracers_are_not_plain():
    answers = []

    def ask(x):
        answers.append(is_plain([x]))
        return x.sum()

    x = torch.ones(2, 2)
    for transform in torch.vmap, torch.func.grad, torch.func.functionalize:
        transform(ask)(x)
    torch.fx.symbolic_trace(ask)
    torch.compiler.reset()
    torch.compile(torch.compiler.disable(ask, recursive=False), backend="eager")(x)
    ask(x.as_subclass(type("Subclass", (torch.Tensor,), {})))
    ask(x)
    assert answers == [False] * 6 + [True]


def test_a_scale_that_is_negated_lazily():
    a, b = random_operand("rowwise", 4, 32), random_operand("rowwise", 8, 32)
    a = a._replace(scale=torch.complex(a.scale, a.scale).conj().imag)
    assert_product(scaledmm.scaled_mm(*arguments(a, b)), a, b)


def test_each_difference_gets_a_plan_of_its_own(launches):
    memory = torch.zeros(4096, dtype=torch.uint8, device=DEVICE).view(torch.float8_e4m3fn)
    one = torch.ones(1, device=DEVICE)
    first = {
        "mat_a": memory[:32].view(1, 32),
        "mat_b": memory[:64].view(2, 32).t(),
        "scale_a": one,
        "scale_recipe_a": ROWWISE,
        "scale_b": one.expand(2),
        "scale_recipe_b": ROWWISE,
    }
    changes = [
        {},
        {"mat_a": memory[1:33].view(1, 32)},
        {"mat_a": first["mat_a"].view(torch.float8_e5m2)},
        {"mat_b": memory[:128].view(2, 64)[:, :32].t()},
        {"scale_b": one.repeat(2)},
        {"scale_recipe_a": ScalingType.TensorWise},
        {"bias": one.expand(2)},
        {"output_dtype": torch.float16},
        {"use_fast_accum": True},
    ]
    products.forget_plans()
    for change in changes * 2:
        scaledmm.scaled_mm(**first | change)
    numbers = list(map(id, launches))
    assert len(set(numbers)) == len(changes)
    assert numbers[: len(changes)] == numbers[len(changes) :]
    with pytest.raises(ValueError, match="scale_a has 2 tensors"):
        scaledmm.scaled_mm(**first | {"scale_a": [one, first["scale_b"]], "scale_b": []})


def test_a_repeated_call_is_not_taken_for_one_that_the_dispatcher_must_see(launches):
    a, b, scale_a, *rest = arguments(*(random_operand("rowwise", 4, 32) for _ in "ab"))
    passing = {"__torch_dispatch__": lambda self, f, _, args=(), kwargs=None: f(*args)}

    def is_dispatched(scale=scale_a, around=lambda call: call()):
        scaledmm.scaled_mm(a, b, scale_a, *rest)
        with mock.patch.object(torch.ops, "scaledmm") as ops:
            ops.scaled_mm.default.return_value = scale
            around(lambda *_: scaledmm.scaled_mm(a, b, scale, *rest))
        return ops.scaled_mm.default.called

    def in_a_mode(call):
        with type("Mode", (TorchDispatchMode,), passing)():
            call()

    assert not is_dispatched()
    assert is_dispatched(around=in_a_mode)
    assert is_dispatched(around=lambda call: torch.vmap(call)(torch.ones(2)))
    assert is_dispatched(scale_a._neg_view())
    assert is_dispatched(scale_a.clone().requires_grad_())
    assert is_dispatched(scale_a.as_subclass(type("Subclass", (torch.Tensor,), {})))


def test_a_list_that_was_changed_is_read_again(launches):
    a, b, scale_a, recipe_a, *rest = arguments(*(random_operand("rowwise", 4, 32) for _ in "ab"))
    scaledmm.scaled_mm(a, b, scale_a, recipes := [recipe_a], *rest)
    recipes[0] = ScalingType.TensorWise
    with pytest.raises(ValueError, match="for TensorWise"):
        scaledmm.scaled_mm(a, b, scale_a, recipes, *rest)
