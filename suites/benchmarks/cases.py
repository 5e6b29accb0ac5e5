"""One product or quantiser as each contender would run it, on the same inputs."""

import random

import torch
import torch.nn.functional as F

import scaledmm
from suites.reference import (
    DEVICE,
    MICRO,
    SWIZZLED,
    arguments,
    dequantized,
    matrix_of,
    offsets,
    recipe_pair,
    relative_error,
)

BF16 = torch.bfloat16
CHECKED_ROWS = 32


def normal(*shape):
    return torch.randn(shape, dtype=BF16, device=DEVICE)


def quantized(x, recipe):
    return scaledmm.quantize(x, recipe, swizzle=SWIZZLED if recipe in MICRO else None)


def accepted(contenders):
    """Those that run on this GPU and shape."""
    working = {}
    for name, function in contenders.items():
        try:
            function()
        except (RuntimeError, ValueError):
            continue
        working[name] = function
    return working


class Dense:
    """``recipe`` is a quantiser's, or "blockwise" for 1x128 by 128x128."""

    def __init__(self, recipe, shape, fast=False):
        m, n, k = shape
        first, second = recipe_pair(recipe)
        self.a, self.b = quantized(normal(m, k), first), quantized(normal(n, k), second)
        self.fast, self.arguments = fast, arguments(self.a, self.b)
        self.flops = 2 * m * n * k
        self.bytes = self.a.data.numel() + self.b.data.numel() + 2 * m * n

    def ours(self):
        return scaledmm.scaled_mm(*self.arguments, use_fast_accum=self.fast)

    def torch_entry_points(self):
        a, b, scale_a, recipe_a, scale_b, recipe_b, *swizzles = self.arguments
        swizzles = swizzles if SWIZZLED in swizzles else []
        fast = {"use_fast_accum": self.fast}
        return accepted(
            {
                "torch._scaled_mm": lambda: torch._scaled_mm(
                    a, b, scale_a, scale_b, out_dtype=BF16, **fast
                ),
                "F.scaled_mm": lambda: F.scaled_mm(
                    a, b, scale_a, recipe_a, scale_b, recipe_b, *swizzles, **fast
                ),
            }
        )

    def torch_compiled(self, mode=None):
        a, b, scale_a, _, scale_b, *_ = self.arguments

        def product(a, b, scale_a, scale_b, fast):
            return torch._scaled_mm(a, b, scale_a, scale_b, out_dtype=BF16, use_fast_accum=fast)

        torch.compiler.reset()
        compiled = torch.compile(product, fullgraph=True, dynamic=False, mode=mode)
        return lambda: compiled(a, b, scale_a, scale_b, self.fast)

    def error(self, out):
        """Relative to float64, over the last rows."""
        if not hasattr(self, "_expected"):
            self._expected = dequantized(self.a)[-CHECKED_ROWS:] @ dequantized(self.b).T
        return relative_error(out[-CHECKED_ROWS:], self._expected)


def group_sizes(groups, total, equal):
    """Multiples of 16, for PyTorch's sake. Uneven groups are 0.25 to 1.75 times the mean."""
    if equal:
        return [total // groups] * groups
    chance = random.Random(groups + total)
    weights = [chance.uniform(0.25, 1.75) for _ in range(groups)]
    picks = chance.choices(range(groups), weights, k=total // 16 - groups)
    return [16 * (1 + picks.count(group)) for group in range(groups)]


class Grouped:
    def __init__(self, shape, fast=False, recipe="rowwise"):
        groups, m, n, k, equal = shape
        first, second = recipe_pair(recipe)
        self.sizes = group_sizes(groups, m, equal)
        self.a, self.b = quantized(normal(m, k), first), quantized(normal(groups, n, k), second)
        self.fast, self.offs = fast, offsets(self.sizes)
        a, b = self.a, self.b
        scale_a = a.scale.flatten() if recipe == "rowwise" else a.scale
        self.arguments = a.data, b.data.mT, scale_a, a.recipe, b.scale, b.recipe
        self.flops, self.bytes = 2 * m * n * k, m * k + groups * n * k + 2 * m * n

    def ours(self):
        return scaledmm.scaled_grouped_mm(*self.arguments, offs=self.offs, use_fast_accum=self.fast)

    def torch_entry_points(self):
        # On sm_100 and sm_103 PyTorch accepts the call and its kernel traps, which would end the
        # process's use of the GPU. The upstream suite shows when that is mended.
        if not torch.version.hip and torch.cuda.get_device_capability()[0] == 10:
            return {}
        a, b, scale_a, _, scale_b, _ = self.arguments
        options = {"offs": self.offs, "use_fast_accum": self.fast}
        return accepted(
            {
                "torch._scaled_grouped_mm": lambda: torch._scaled_grouped_mm(
                    a, b, scale_a, scale_b, out_dtype=BF16, **options
                ),
                "F.scaled_grouped_mm": lambda: F.scaled_grouped_mm(*self.arguments, **options),
            }
        )

    def error(self, out):
        rows = slice(-min(self.sizes[-1], CHECKED_ROWS), None)
        a = self.a._replace(data=self.a.data[rows], scale=self.a.scale[rows])
        b = matrix_of(self.b, -1)
        return relative_error(out[rows], dequantized(a) @ dequantized(b).T)


class Quantiser:
    """``transposed``: the input's rows lie across memory, as in a backward pass."""

    def __init__(self, recipe, shape, transposed=False):
        self.x, self.recipe = normal(*shape[::-1]).t() if transposed else normal(*shape), recipe
        q = self.ours()
        scales = q.scale if isinstance(q.scale, list) else [q.scale]
        # A scale for the whole tensor must be known before the first value is written.
        self.passes = 2 if recipe in ("tensorwise", "nvfp4_two_level") else 1
        self.bytes = self.passes * self.x.nbytes + sum(t.nbytes for t in (q.data, *scales))

    def ours(self):
        return quantized(self.x, self.recipe)

    def copy(self):
        """A device-to-device copy of the input, and the bytes that it moves."""
        destination = torch.empty_like(self.x)
        return lambda: destination.copy_(self.x), 2 * self.x.nbytes

    def error(self, q):
        return relative_error(dequantized(q), self.x.double())
