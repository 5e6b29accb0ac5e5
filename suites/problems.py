"""Products described without tensors, in the layouts of the library's own quantisers."""

import torch

from scaledmm import problem, quantize
from scaledmm.launch import Spec
from suites.reference import E4M3, FP4, MICRO, SWIZZLED, recipe_pair


def spec(tensor):
    return Spec(tensor.shape, tensor.stride(), tensor.dtype)


def meta(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="meta")


def given(x):
    scales, recipes = (v if isinstance(v, list) else [v] for v in (x.scale, x.recipe))
    numbers = tuple(recipe.value for recipe in recipes)
    return problem.Given(spec(x.data), tuple(map(spec, scales)), numbers, (x.swizzle.value,))


def dense(
    recipe, m, n, k, *, fast=False, dtype=E4M3, out=torch.bfloat16, bias=False, swizzle=SWIZZLED
):
    first, second = recipe_pair(recipe)
    options = {"dtype": FP4 if "fp4" in recipe else dtype}
    if recipe in MICRO:
        options["swizzle"] = swizzle
    a, b = quantize(meta(m, k), first, **options), quantize(meta(n, k), second, **options)
    return problem.dense(given(a), given(b.t()), spec(meta(n)) if bias else None, out, fast)


def grouped(
    split, groups, m, n, k, *, fast=False, dtype=E4M3, out=torch.bfloat16, recipe="rowwise"
):
    sides, stacks = [], (split in ("n", "batch"), split in ("m", "batch"))
    for rows, stacked, own in zip((m, n), stacks, recipe_pair(recipe), strict=True):
        x = quantize(meta(*[groups] * stacked, rows, k), own, dtype=dtype)
        if own == "rowwise":
            shape = (groups, rows) if stacked or split == "k" else (rows,)
            x = x._replace(scale=meta(*shape, dtype=torch.float32))
        sides.append(given(x._replace(data=x.data.mT) if sides else x))
    offs = None if split == "batch" else spec(meta(groups, dtype=torch.int32))
    return problem.grouped(*sides, offs, out, fast)
