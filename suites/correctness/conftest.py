import math

import pytest
import torch

from scaledmm import product_plans, products, quantizers, tiles

GUARD = 512
POISON = 0xFF  # all bits set: NaN in every format that has one, but for e4m3fnuz


@pytest.fixture
def poisoned_outputs(monkeypatch):
    """The library's outputs start as NaN, between guard bytes that must survive the test."""
    made = []

    def empty(shape, dtype, device):
        size = math.prod(shape) * dtype.itemsize
        made.append(torch.full((size + 2 * GUARD,), POISON, dtype=torch.uint8, device=device))
        return made[-1][GUARD : GUARD + size].view(dtype).view(shape)

    for module in product_plans, quantizers:
        monkeypatch.setattr(module, "empty", empty)
    yield
    for memory in made:
        guards = torch.cat([memory[:GUARD], memory[-GUARD:]])
        assert (guards == POISON).all(), "a kernel wrote outside its output"


@pytest.fixture
def choose_tile(monkeypatch):
    """Call it with a function of the problem, which then picks the tile in the library's place."""

    def install(choice):
        products.forget_plans()
        monkeypatch.setattr(tiles, "choose", lambda problem, target, processors: choice(problem))

    yield install
    products.forget_plans()
