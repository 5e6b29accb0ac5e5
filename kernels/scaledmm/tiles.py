"""Which kernel and tile a problem gets. Nothing is timed at run time."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator
from importlib import resources
from typing import Any, NamedTuple

from scaledmm.problem import FP4, Operand, Problem, cdiv
from scaledmm.targets import Target


class Tile(NamedTuple):
    kernel: str  # "portable", "hopper" or "blackwell"
    m: int
    n: int
    k: int  # bytes
    warps: int  # that multiply
    stages: int  # on Hopper, at most: as many as fit
    swap: bool = False  # compute the transpose, so that a small M is the instruction's narrow side
    per_processor: int = 1  # programs resident on one SM
    store_n: int = 64
    store_buffers: int = 2
    band: int = 8
    ahead: bool = False  # precise sums fetch a stage while the one before is multiplied
    turns: bool = False  # their two consumers use the matrix unit strictly in turn

    def __str__(self) -> str:
        return " ".join(str(int(x) if isinstance(x, bool) else x) for x in self)

    @classmethod
    def parse(cls, text: str) -> Tile:
        kernel, *numbers = text.split()
        fields: list[Any] = [
            bool(int(number)) if name in ("swap", "ahead", "turns") else int(number)
            for name, number in zip(cls._fields[1:], numbers, strict=False)
        ]
        return cls(kernel, *fields)


def choose(problem: Problem, target: Target, processors: int) -> Tile:
    if target.is_hopper and hopper_takes_scales(problem) and suits_tma(problem, target):
        return _hopper(problem, processors)
    if target.has_tensor_memory and suits_blackwell(problem, target):
        return blackwell(problem)
    return portable(problem, target)


def hopper_takes_scales(problem: Problem) -> bool:
    """That kernel has no MX or NVFP4."""
    return problem.scaling != "micro"


def suits_tma(problem: Problem, target: Target) -> bool:
    """TMA reads rows at multiples of 16 bytes, and addresses them with 32 bits."""

    def fits(x: Operand, rows: int) -> bool:
        scale = x.scale
        last_scale = rows * scale.row_stride + cdiv(problem.k, 128) * scale.k_stride
        return (
            (target.has_format(x.slot.dtype) or x.slot.dtype == FP4)
            and x.slot.aligned
            and x.row_stride >= problem.k
            and x.row_stride % 16 == 0
            and x.group_stride % x.row_stride == 0
            and x.group_stride // x.row_stride * problem.groups + rows < 2**31
            and (scale.kind != "block" or last_scale < 2**31)
        )

    sizes = problem.m, problem.n, problem.k, problem.groups
    return min(sizes) > 0 and fits(problem.a, problem.m) and fits(problem.b, problem.n)


def suits_blackwell(problem: Problem, target: Target) -> bool:
    whole_rows = problem.n * problem.out_dtype.itemsize % 16 == 0
    return problem.split == "dense" and whole_rows and suits_tma(problem, target)


def group_shape(problem: Problem) -> tuple[int, int, int]:
    """M, N and K of an average group. The real sizes are on the device."""
    sizes = {"m": problem.m, "n": problem.n, "k": problem.k}
    if problem.split in sizes:
        sizes[problem.split] = cdiv(sizes[problem.split], max(problem.groups, 1))
    return sizes["m"], sizes["n"], sizes["k"]


def portable(problem: Problem, target: Target) -> Tile:
    m, n, _ = group_shape(problem)
    if target.backend == "cpu":
        return Tile("portable", 64, 128, 128, 4, 1, band=2)
    stages = 2 if target.backend == "hip" else 3
    native = all(target.has_format(x.slot.dtype) for x in (problem.a, problem.b))
    # A block scale spans one step. Values that are widened in registers take twice the room.
    k = 128 if problem.scaling == "block" or (native and problem.scaling == "outer") else 64
    if m <= 32 and target.capability >= 90:
        # These matrix units take 64 rows or none, but as few as 16 columns.
        return Tile("portable", 64, 16 if m <= 16 else 32, k, 4, stages + 1, swap=True)
    if m <= 32:
        return Tile("portable", 16 if m <= 16 else 32, 64, k, 4, stages)
    if cdiv(m, 128) * cdiv(n, 128) * problem.groups < target.processors or (k > 64 and not native):
        return Tile("portable", 64, 64, k, 4, stages)
    return Tile("portable", 128, 128, k, 8, stages)


def blackwell(problem: Problem) -> Tile:
    wide = problem.scaling != "block" and cdiv(problem.m, 128) * cdiv(problem.n, 256) >= 128
    deep = problem.scaling == "outer" and problem.out_dtype.itemsize == 2
    return Tile("blackwell", 128, 256 if wide else 128, 128, 8, 4 if deep or not wide else 3)


def family(problem: Problem) -> str:
    """Problems of one family run the same inner loop, so they share a table."""
    if problem.scaling == "block":
        if problem.b.scale.rows == 1:
            return "block_by_column"
        return "block" if problem.split == "dense" else "grouped_block"
    return ("" if problem.split == "dense" else "grouped_") + (
        "fast" if problem.fast else "precise"
    )


def shape_key(problem: Problem) -> str:
    return f"{problem.split} {problem.groups} {problem.m} {problem.n} {problem.k}"


def halved(problem: Problem, tile: Tile, programs: int) -> int:
    """How many tiles the Hopper kernel cuts in two: a last wave that leaves half the SMs idle."""
    if problem.split != "dense" or (tile.kernel, tile.warps, tile.swap) != ("hopper", 8, False):
        return 0
    last_wave = cdiv(problem.m, tile.m) * cdiv(problem.n, tile.n) % programs
    return last_wave if 2 * last_wave <= programs else 0


def cost_terms(problem: Problem, tile: Tile, processors: int) -> tuple[list[float], list[float]]:
    """What a tile's time grows with, when the SMs are the limit and when memory is."""
    m, n, k = group_shape(problem)
    tile_m, tile_n = (tile.n, tile.m) if tile.swap else (tile.m, tile.n)
    # Groups are uneven, so on average half of a group's last tile is empty.
    down = max(m / tile_m + 0.5, min(m, 1)) if problem.split == "m" else cdiv(m, tile_m)
    across = max(n / tile_n + 0.5, min(n, 1)) if problem.split == "n" else cdiv(n, tile_n)
    tiles = down * across * problem.groups
    waves, steps = float(cdiv(round(tiles), processors)), cdiv(k, tile.k) * tile.k / 128
    if waves > 1 and halved(problem, tile, processors):
        waves -= 0.35
    megabytes = problem.groups * ((m + n) * k + 2 * m * n) / 1e6
    return [1.0, waves, waves * steps, tiles / processors * steps], [1.0, megabytes]


def predicted(terms: tuple[list[float], list[float]], weights: list[list[float]]) -> float:
    """Microseconds: a smooth maximum of the two limits."""
    limits = (
        sum(term * weight for term, weight in zip(*pair, strict=True))
        for pair in zip(terms, weights, strict=True)
    )
    return float(sum(limit**4 for limit in limits) ** 0.25)


def _hopper(problem: Problem, processors: int) -> Tile:
    table = _table()["families"][family(problem)]
    if processors == _table()["processors"] and (best := table["best"].get(shape_key(problem))):
        return Tile.parse(best)
    return min(_estimates(problem, processors))[1]


def _estimates(problem: Problem, processors: int) -> Iterator[tuple[float, Tile]]:
    for text, weights in _table()["families"][family(problem)]["model"].items():
        tile = Tile.parse(text)
        if worth_trying(problem, tile):
            yield predicted(cost_terms(problem, tile, processors), weights), tile


def worth_trying(problem: Problem, tile: Tile) -> bool:
    """The tuner times a tile only on such problems, so its model knows no others."""
    m, n, k = group_shape(problem)
    if tile.swap:
        return m <= (2 * tile.n if problem.split == "dense" else 4 * tile.n) and tile.n < 4 * m + 16
    small = tile.m * tile.n < 128 * 128
    return not (small and m * n * problem.groups > 8 << 20 and m > 128 and k > 0)


@functools.cache
def _table() -> dict[str, Any]:
    table: dict[str, Any] = json.loads(
        resources.files("scaledmm").joinpath("tuned/sm_90.json").read_text()
    )
    return table


def tuned() -> list[tuple[str, Tile]]:
    """Each family's tiles in the table."""
    families = _table()["families"].items()
    return [(name, Tile.parse(text)) for name, table in families for text in table["model"]]
