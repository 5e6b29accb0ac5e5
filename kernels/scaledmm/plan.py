"""Turns a problem and a tile into the launch of a kernel."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from triton.tools.tensor_descriptor import TensorDescriptor

from scaledmm import tiles
from scaledmm.device.blackwell import blackwell_product
from scaledmm.device.portable import portable_product
from scaledmm.device.variant import Variant
from scaledmm.launch import Launch, Slot
from scaledmm.problem import FORMATS, FP4, Operand, Problem, cdiv
from scaledmm.targets import Target
from scaledmm.tiles import Tile

# Registers of a Hopper thread that may hold sums, by the number of consumers.
_SUM_REGISTERS = {1: 192, 2: 192, 3: 128}


def plan(problem: Problem, target: Target, carveout: int = 0, tile: Tile | None = None) -> Launch:
    """``tile`` is for the tuner and the tests; without it the library chooses."""
    processors = target.processors - carveout
    if processors < 1:
        if target.backend != "cpu":
            raise ValueError(
                f"the SM carveout is {carveout}, and this GPU has {target.processors} SMs\n"
                "hint: leave at least one for the products"
            )
        processors = 1
    tile = tile or tiles.choose(problem, target, processors)
    out_m, out_n = problem.n, 1
    if tile.swap:
        problem, out_m, out_n = _transposed(problem), 1, problem.n
    arguments = _arguments(problem, tile, target) | {"out_m": out_m, "out_n": out_n}
    if carveout or target.backend == "cpu":
        most = processors
    else:
        # Without TMA's long pipeline, the hardware's own scheduler does as well as a loop.
        most = 2**20 if tile.kernel == "portable" else processors * tile.per_processor
    programs = min(_most_tiles(problem, tile), most)
    if tile.kernel == "hopper":
        if not tiles.hopper_takes_scales(problem):
            raise ValueError(f"the tile '{tile}' is of a kernel that does not take these scales")
        arguments["halved"] = tiles.halved(problem, tile, programs)
        if problem.split == "dense" and not (arguments["halved"] or carveout):
            # The fewest SMs that need no more waves: equal waves share more of the cache.
            count = _most_tiles(problem, tile)
            programs = cdiv(count, cdiv(count, programs))
        return _hopper(problem, tile, target, programs, arguments)
    options = {"num_warps": tile.warps, "num_stages": tile.stages}
    if tile.kernel == "blackwell":
        return Launch(blackwell_product, programs, _blackwell(problem, tile, arguments), options)
    return Launch(portable_product, programs, arguments, options)


def _transposed(problem: Problem) -> Problem:
    split = {"m": "n", "n": "m"}.get(problem.split, problem.split)
    return problem._replace(m=problem.n, n=problem.m, a=problem.b, b=problem.a, split=split)


def _most_tiles(problem: Problem, tile: Tile) -> int:
    """However the offsets fall, each group wastes less than one row or column of tiles."""
    down, across = cdiv(problem.m, tile.m), cdiv(problem.n, tile.n)
    if problem.split == "m":
        return min(down + problem.groups, problem.m) * across
    if problem.split == "n":
        return down * min(across + problem.groups, problem.n)
    return down * across * problem.groups


def _arguments(problem: Problem, tile: Tile, target: Target) -> dict[str, Any]:
    """Those of the portable kernel. The other kernels take a selection, and descriptors."""
    a, b = problem.a, problem.b
    native = target.has_format(a.slot.dtype) and target.has_format(b.slot.dtype)
    # Only Ada's and Hopper's FP8 instructions sum in less than float32.
    sums_coarsely = target.capability in (89, 90) and not problem.fast
    variant = Variant(
        tile.m,
        tile.n,
        tile.k,
        problem.split,
        problem.scaling,
        promote=problem.scaling == "outer" and sums_coarsely,
        bias="" if problem.bias is None else "m" if tile.swap else "n",
        a_scale_rows=a.scale.rows,
        b_scale_rows=b.scale.rows,
        a_format=FORMATS[a.slot.dtype],
        b_format=FORMATS[b.slot.dtype],
        native=native,
        interpreted=target.backend == "cpu",
        scale_width=a.scale.width,
        a_swizzled=a.scale.swizzled,
        b_swizzled=b.scale.swizzled,
    )
    has_offsets = problem.split in ("m", "n", "k")
    return {
        **_operand_arguments("a", a, native),
        **_operand_arguments("b", b, native),
        "out": Slot("out", problem.out_dtype),
        "out_group": problem.m * problem.n if problem.split in ("batch", "k") else 0,
        "bias": problem.bias,
        "bias_stride": problem.bias_stride,
        "offsets": Slot("offsets", torch.int32, aligned=False) if has_offsets else None,
        "offsets_stride": problem.offsets_stride,
        "M": problem.m,
        "N": problem.n,
        "K": problem.k,
        "groups": problem.groups,
        "visits": problem.groups + (problem.split in ("m", "n")),
        "band": tile.band,
        "V": variant,
    }


def _operand_arguments(side: str, x: Operand, native: bool) -> dict[str, Any]:
    return {
        side: x.slot if native else _as_codes(x.slot),
        f"{side}_row": x.row_stride,
        f"{side}_group": x.group_stride,
        f"scale_{side}": _as_codes(x.scale.slot) if x.scale.kind == "micro" else x.scale.slot,
        f"scale_{side}_group": x.scale.group_stride,
        f"scale_{side}_row": x.scale.row_stride,
        f"scale_{side}_k": x.scale.k_stride,
        f"second_{side}": x.second_level,
    }


def _as_codes(slot: Slot) -> Slot:
    return dataclasses.replace(slot, dtype=torch.uint8)


def _blackwell(problem: Problem, tile: Tile, arguments: dict[str, Any]) -> dict[str, Any]:
    described: dict[str, Any] = {}
    for side, x, rows, block in (
        ("a", problem.a, problem.m, tile.m),
        ("b", problem.b, problem.n, tile.n),
    ):
        described[side] = TensorDescriptor(
            arguments[side], [rows, problem.k], [x.row_stride, 1], [block, tile.k]
        )
        atoms = None
        if x.scale.swizzled and x.scale.slot.aligned:
            high, wide = cdiv(rows, 128), x.scale.row_stride // 4
            step = tile.k * (2 if x.slot.dtype == FP4 else 1) // x.scale.width // 4
            atoms = TensorDescriptor(
                arguments[f"scale_{side}"],
                [1, high, wide, 2, 256],
                [high * wide * 512, wide * 512, 512, 256, 1],
                [1, block // 128, step, 2, 256],
            )
        described[f"scale_{side}_atoms"] = atoms
    described["out"] = TensorDescriptor(
        arguments["out"], [problem.m, problem.n], [problem.n, 1], [tile.m, tile.n // 2]
    )
    return arguments | described


def _hopper(
    problem: Problem, tile: Tile, target: Target, programs: int, arguments: dict[str, Any]
) -> Launch:
    from triton.experimental.gluon.language import NVMMASharedLayout
    from triton.experimental.gluon.nvidia.hopper import TensorDescriptor as GluonDescriptor

    from scaledmm.device.hopper import hopper_product
    from scaledmm.device.hopper_pieces import widths

    def describe(slot: Slot, shape: list[int], stride: int, block: list[int]) -> Any:
        size = slot.dtype.itemsize
        layout = NVMMASharedLayout(min(128, block[1] * size), 8 * size, rank=2)
        return GluonDescriptor(slot, shape, [stride, 1], block, layout)

    variant = _hopper_variant(problem, tile, target, arguments["V"])
    described: dict[str, Any] = dict.fromkeys(("b_narrow", "b_narrowest", "out_tiles"))
    described["V"] = variant
    of_b = dict.fromkeys(widths(tile.n, variant.piece_n))
    for side, x, rows, blocks in (
        ("a", problem.a, problem.m, [tile.m // variant.consumers]),
        ("b", problem.b, problem.n, of_b),
    ):
        # A stack of matrices is read as one tall matrix.
        group_rows = described[f"{side}_group_rows"] = x.group_stride // x.row_stride
        shape = [group_rows * (problem.groups - 1) + rows, problem.k]
        for suffix, block in zip(("", "_narrow", "_narrowest"), blocks, strict=False):
            described[side + suffix] = describe(x.slot, shape, x.row_stride, [block, tile.k])
    if variant.store_buffers:
        shape = [problem.m * (problem.groups if arguments["out_group"] else 1), problem.n]
        described["out_tiles"] = describe(arguments["out"], shape, problem.n, [64, variant.store_n])
    options = {"num_warps": 4}
    if tile.per_processor > 1:
        options["maxnreg"] = 512 // (variant.consumers + 1) // tile.per_processor // 8 * 8
    return Launch(hopper_product, programs, arguments | described, options)


def _hopper_variant(problem: Problem, tile: Tile, target: Target, base: Variant) -> Variant:
    consumers, size = tile.warps // 4, problem.out_dtype.itemsize
    promote = base.promote or problem.scaling == "block"
    piece_n = min(1 << tile.n.bit_length() - 1, 128 if promote else 256)
    narrowest = min(tile.n & -tile.n, piece_n)
    if narrowest < 16 or tile.n.bit_count() > (1 if problem.scaling == "block" else 3):
        raise ValueError(f"the tile '{tile}' cannot be cut into pieces for these scales")
    sums = tile.m // consumers * tile.n // 128 + promote * piece_n // 2
    if sums > _SUM_REGISTERS[consumers]:
        raise ValueError(f"the tile '{tile}' needs {sums} registers a thread for its sums")
    store_n = min(tile.store_n * 2 // size, narrowest)
    stores = tile.m // consumers // 64 * (tile.n // store_n)
    rows = problem.m * (problem.groups if problem.split in ("batch", "k") else 1)
    staged = not tile.swap and problem.n * size % 16 == 0 and rows < 2**31
    buffers = min(tile.store_buffers, stores) if staged else 0

    stage = (tile.m + tile.n) * tile.k + 16
    if problem.scaling == "block":
        stage += (tile.m + (tile.n if base.b_scale_rows == 1 else 2)) * 4 * (tile.k // 128)
    # Each resident program costs 1 KiB more. The last term holds the partitions' arguments.
    room = (target.shared_memory + 1024) // tile.per_processor - 1024
    scratch = 4 * piece_n if problem.scaling == "outer" or problem.bias else 0
    room -= consumers * (buffers * 64 * store_n * size + scratch) + 768
    direct = not buffers or problem.split != "dense"
    return dataclasses.replace(
        base,
        promote=promote,
        stages=min(tile.stages, room // stage),
        consumers=consumers,
        piece_n=piece_n,
        ahead=tile.ahead and promote and problem.split != "k",
        turns=tile.turns and promote and consumers == 2,
        store_n=store_n,
        store_buffers=buffers,
        direct_store=direct,
        paired=direct and not tile.swap and problem.split != "n" and problem.n % 2 == 0,
    )
