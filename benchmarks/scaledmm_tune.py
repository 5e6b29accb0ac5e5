"""Times scaledmm's candidate tiles on a Hopper GPU, and makes the table that it ships.

python -m benchmarks.scaledmm_tune measure times.json     on the GPU
python -m benchmarks.scaledmm_tune fit times.json         anywhere; writes tuned/sm_90.json
python -m benchmarks.scaledmm_tune sweep times.json       on the GPU; the transposing quantiser
"""

import argparse
import itertools
import json
import math
import random
import statistics
import sys
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import least_squares

from benchmarks.scaledmm_timing import in_parallel, microseconds, print_table
from scaledmm import quantizer_plan, tiles
from scaledmm.launch import Spec
from scaledmm.plan import plan
from scaledmm.quantizer_plan import Shape
from scaledmm.targets import KNOWN, target_of
from scaledmm.tiles import Tile
from suites import problems
from suites.benchmarks import shapes
from suites.benchmarks.cases import Dense, Grouped, Quantiser

TABLE = Path(tiles.__file__).with_name("tuned") / "sm_90.json"
ROUNDS = 3
WORTH_KEEPING = 0.0003  # a tile stays if it takes this share off the mean time


def hopper(m, n, k=128, warps=8, stages=8, store=(128, 1), **more):
    return Tile("hopper", m, n, k, warps, stages, store_n=store[0], store_buffers=store[1], **more)


NARROW = [
    *(hopper(64, n, k, 4, swap=True) for n in (16, 32) for k in (256, 512)),
    hopper(64, 64, 256, 4, swap=True),
    *(hopper(128, n, 256, swap=True) for n in (16, 32, 64)),
]
SMALL = [
    *(hopper(64, n, 256, 4) for n in (32, 64, 128)),
    *(hopper(64, n, 128, 4) for n in (64, 128)),
    hopper(128, 32, 256),
    hopper(128, 64),
    hopper(128, 64, 256),
]
SQUARE = [hopper(128, 128), hopper(192, 128, warps=12)]
LARGE = [
    hopper(128, 256, band=16),
    hopper(256, 128),
    hopper(256, 128, stages=3, store=(128, 2)),
]
# Many models have sides that are multiples of 7 times 512.
SEVENTHS = [
    hopper(128, 224, store=(32, 4), band=16),
    hopper(128, 224, stages=3, store=(32, 7), band=16),
]
LARGE_PRECISE = [
    *(tile._replace(ahead=True) for tile in (hopper(128, 128), LARGE[0], SEVENTHS[0])),
    hopper(128, 128, 256, store=(64, 2)),
]
# Block scales take shared memory too, so the store gets less.
LARGE_BLOCK = [
    hopper(128, 256, store=(64, 1), band=16, ahead=True, turns=True),
    hopper(128, 128, ahead=True, turns=True),
    hopper(128, 128, 256, store=(64, 1)),
    hopper(128, 128, 256, store=(64, 1), turns=True),
]
FAST_ONLY = [
    hopper(128, 128, warps=4, store=(64, 1), per_processor=2),
    hopper(128, 256, stages=3, store=(256, 1), band=16),
    hopper(64, 256, warps=4),
]
GROUPED = [
    *SQUARE,
    hopper(64, 128, 256, 4),
    *(hopper(128, n, 256, swap=True) for n in (16, 32, 64)),
]
CANDIDATES = {
    "fast": NARROW + SMALL + SQUARE + LARGE + SEVENTHS + FAST_ONLY,
    "precise": NARROW + SMALL + SQUARE + LARGE_PRECISE,
    "block": NARROW + SMALL + SQUARE + LARGE_BLOCK,
    "block_by_column": [hopper(64, 64, 256, 4), hopper(128, 64), hopper(128, 128)],
    "grouped_fast": GROUPED + LARGE[:2] + FAST_ONLY,
    "grouped_precise": GROUPED + LARGE_PRECISE[:2],
    "grouped_block": GROUPED + LARGE_BLOCK[:3],
}
RECIPES = {
    "fast": "rowwise",
    "precise": "rowwise",
    "block": "blockwise",
    "block_by_column": "1x128",
    "grouped_fast": "rowwise",
    "grouped_precise": "rowwise",
    "grouped_block": "blockwise",
}
#: Tiles for the rowwise quantiser on a transposed input.
TRANSPOSING = [Shape(*x) for x in ((32, 256, 4), (64, 128, 4), (64, 256, 8), (128, 128, 8))]


def training_shapes(family):
    """The speed table's, and a seeded spread for the model to learn from."""
    chance, sides = random.Random(0), [1024, 1536, 2048, 3072, 4096, 5120, 7168, 8192, 12288, 16384]
    if family.startswith("grouped"):
        spread = itertools.product([4, 16, 48], [16, 32, 64, 160, 400, 1200])
        drawn = [(g, g * m, *chance.choices(sides[:7], k=2), False) for g, m in spread]
        return shapes.GROUPED + drawn
    rows = [2, 12, 16, 20, 32, 40, 64, 80, 128, 160, 256, 320, 512, 768, 1024, 1536, 2048, 4096]
    drawn = [(m, chance.choice(sides), chance.choice([512, *sides])) for m in rows * 4]
    drawn += [(m, n, k) for m in (8, 96, 256) for n, k in ((256, 512), (512, 4096))]
    return [shape for kind in shapes.DENSE.values() for shape in kind] + drawn


def problem_for(family, shape):
    recipe, fast = RECIPES[family], family.endswith("fast")
    if family.startswith("grouped"):
        return problems.grouped("m", *shape[:4], fast=fast, recipe=recipe)
    return problems.dense(recipe, *shape, fast=fast)


def case_for(family, shape):
    recipe, fast = RECIPES[family], family.endswith("fast")
    if family.startswith("grouped"):
        return Grouped(shape, fast, recipe)
    return Dense(recipe, shape, fast)


def runner(family, shape, case, tile):
    problem, (a, b, scale_a, _, scale_b, *_) = problem_for(family, shape), case.arguments
    launch = plan(problem, target_of(a.device), tile=tile)
    if not hasattr(case, "out"):
        case.out = torch.empty(problem.out_shape, dtype=problem.out_dtype, device=a.device)
    tensors = {"a": a, "b": b, "scale_a": scale_a, "scale_b": scale_b, "out": case.out}
    tensors["offsets"] = getattr(case, "offs", None)
    return lambda: launch.run(tensors, a.device)


def is_right(job):
    """Compiles the tile, and tries it on a ragged shape."""
    family, tile = job
    shape = (3, 1008, 1040, 1168, False) if family.startswith("grouped") else (1000, 4112, 1168)
    case = case_for(family, shape)
    try:
        run = runner(family, shape, case, tile)
        case.out.fill_(math.nan)
        run()
    except Exception as error:
        print(f"{family}, {tile}: {str(error)[-300:]}", flush=True)
        return False
    if not (right := case.error(case.out) < 0.003 and bool(case.out.isfinite().all())):
        print(f"{family}, {tile}: wrong result", flush=True)
    return right


def measure(path, families):
    jobs = [(family, tile) for family in families for tile in CANDIDATES[family]]
    sound = list(itertools.compress(jobs, in_parallel(is_right, jobs)))
    times = {}
    for family in families:
        for shape in training_shapes(family):
            case, problem = case_for(family, shape), problem_for(family, shape)
            contenders = {
                str(tile): runner(family, shape, case, tile)
                for owner, tile in sound
                if owner == family and tiles.worth_trying(problem, tile)
            }
            times.setdefault(family, []).append([shape, microseconds(contenders, ROUNDS)])
        path.write_text(json.dumps(times))


def transposer(case, shape):
    """Quantises ``case``'s input with tiles of ``shape``, and checks the result once."""
    x, expected = case.x, case.ours()
    dtype, target = expected.data.dtype, target_of(x.device)
    (launch,) = quantizer_plan.plan(Spec.of(x), "rowwise", dtype, False, target, shape)
    data, scale = torch.zeros_like(expected.data), torch.zeros_like(expected.scale)
    size = quantizer_plan.shared_size(launch)

    def run():
        shared = torch.zeros(size, dtype=torch.int32, device=x.device)
        launch.run({"x": x, "data": data, "scale": scale, "shared": shared}, x.device)

    run()
    if not (
        torch.equal(data.float(), expected.data.float()) and torch.equal(scale, expected.scale)
    ):
        sys.exit(f"{shape} gives a wrong result")
    return run


def sweep(path):
    """Prints each tile's time for each shape, beside a copy's, and writes them to ``path``."""
    rows = []
    for shape in shapes.QUANTISED:
        case = Quantiser("rowwise", shape, transposed=True)
        contenders = {str(tile): transposer(case, tile) for tile in TRANSPOSING}
        rows.append([shape, microseconds({"copy": case.copy()[0], **contenders}, ROUNDS)])
    path.write_text(json.dumps(rows))
    lines = [[name, *(f"{times[name]:.1f} µs" for _, times in rows)] for name in rows[0][1]]
    print_table(["tile", *map(str, shapes.QUANTISED)], lines)


def useful_tiles(rows):
    """Drops tiles one by one while that costs next to nothing: each is a compile for users."""

    def mean_time(kept):
        return statistics.fmean(
            math.log(min((t for name, t in times.items() if name in kept), default=math.inf))
            for _, times in rows
        )

    kept = {name for _, times in rows for name in times}
    while len(kept) > 1:
        weakest = min(sorted(kept), key=lambda name: mean_time(kept - {name}))
        if mean_time(kept - {weakest}) - mean_time(kept) > WORTH_KEEPING:
            break
        kept.remove(weakest)
    return sorted(kept)


def fitted_weights(family, name, rows):
    processors, tile = KNOWN["sm_90"].processors, Tile.parse(name)
    seen = [
        (tiles.cost_terms(problem_for(family, shape), tile, processors), times[name])
        for shape, times in rows
        if name in times
    ]
    count = len(seen[0][0][0])

    def residuals(x):
        return [math.log(tiles.predicted(t, [x[:count], x[count:]]) / time) for t, time in seen]

    start = np.array([5.0] + [0.2] * (count - 1) + [5.0, 0.35])
    # No tile reads faster than the memory, whether or not a measured shape came close to that.
    least = np.array([0.0] * (count + 1) + [0.21])
    x = least_squares(residuals, start, bounds=(least, np.inf), loss="soft_l1", f_scale=0.05).x
    return [[round(value, 4) for value in part] for part in (x[:count], x[count:])]


def fit(path):
    table = json.loads(TABLE.read_text())
    for family, rows in json.loads(path.read_text()).items():
        names = useful_tiles(rows)
        best = {
            tiles.shape_key(problem_for(family, shape)): min(set(names) & set(times), key=times.get)
            for shape, times in rows
        }
        model = {name: fitted_weights(family, name, rows) for name in names}
        table["families"][family] = {"model": model, "best": best}
    TABLE.write_text(json.dumps(table, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["measure", "fit", "sweep"])
    parser.add_argument("times", type=Path)
    parser.add_argument("--family", action="append", choices=CANDIDATES, help="default: all")
    options = parser.parse_args()
    if options.step == "fit":
        fit(options.times)
    elif not torch.cuda.is_available():
        parser.error("no GPU")
    elif options.step == "sweep":
        sweep(options.times)
    else:
        measure(options.times, options.family or list(CANDIDATES))


if __name__ == "__main__":
    main()
