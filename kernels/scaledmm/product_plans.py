"""From a product's tensors to its launch, which is kept for later calls of the same layouts."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from scaledmm import problem
from scaledmm.launch import PLANS_KEPT, Launch, Layout, Spec, empty, layout_of, one_device
from scaledmm.plan import plan
from scaledmm.problem import Given
from scaledmm.targets import get_sm_carveout, target_of

#: The number of an operand's scales, and the numbers of its recipes and of its swizzles.
Scaling = tuple[int, tuple[int, ...], tuple[int, ...]]


class Plan(NamedTuple):
    launch: Launch
    names: list[str]  # the launch's, for the inputs
    shape: tuple[int, ...]  # of the result
    device: torch.device


def in_order(
    a: Tensor,
    b: Tensor,
    scales_a: Sequence[Tensor],
    scales_b: Sequence[Tensor],
    extra: Tensor | None,
) -> list[Tensor]:
    return [a, b, *scales_a, *scales_b] if extra is None else [a, b, *scales_a, *scales_b, extra]


def names_of(count_a: int, count_b: int, role: str) -> list[str]:
    """Of the tensors of :func:`in_order`. Scales past the second are there only to be refused."""
    names = ["a", "b"]
    for side, count in ("a", count_a), ("b", count_b):
        names += [f"second_{side}" if index else f"scale_{side}" for index in range(count)]
    return [*names, role]


def plan_for(
    role: str,
    inputs: Sequence[Tensor],
    scalings: tuple[Scaling, Scaling],
    out_dtype: torch.dtype,
    fast: bool,
) -> Plan:
    return cached_plan(role, scalings, out_dtype, fast, get_sm_carveout(), *map(layout_of, inputs))


def launch_plan(found: Plan, inputs: Sequence[Tensor], out_dtype: torch.dtype) -> Tensor:
    launch, names, shape, device = found
    tensors = dict(zip(names, inputs))  # noqa: B905 (the keyword would cost a fifth of a µs)
    out = tensors["out"] = empty(shape, out_dtype, device)
    launch.run(tensors, device)
    return out


@functools.lru_cache(PLANS_KEPT)
def cached_plan(
    role: str,
    scalings: tuple[Scaling, Scaling],
    out_dtype: torch.dtype,
    fast: bool,
    carveout: int,
    *layouts: Layout,
) -> Plan:
    (count_a, *numbers_a), (count_b, *numbers_b) = scalings
    names = names_of(count_a, count_b, role)
    device = one_device({name: layout[0] for name, layout in zip(names, layouts, strict=False)})
    a, b, *rest = (Spec(*layout[1:]) for layout in layouts)
    left = Given(a, tuple(rest[:count_a]), *numbers_a)
    right = Given(b, tuple(rest[count_a : count_a + count_b]), *numbers_b)
    extra = rest[-1] if len(rest) > count_a + count_b else None
    describe = problem.dense if role == "bias" else problem.grouped
    described = describe(left, right, extra, out_dtype, fast)
    return Plan(plan(described, target_of(device), carveout), names, described.out_shape, device)
