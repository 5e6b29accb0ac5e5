"""Times scaledmm's candidate tiles on a Hopper GPU, and makes the table that it ships.

python -m benchmarks.scaledmm_tune measure times.json     on the GPU
python -m benchmarks.scaledmm_tune fit times.json         anywhere; writes tuned/sm_90.json
python -m benchmarks.scaledmm_tune sweep times.json       on the GPU; prints, and changes nothing
"""

import argparse
import itertools
import json
import math
import random
import statistics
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
WORTH_KEEPING = 0.0007  # a tile stays if it takes this share off the mean time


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
    hopper(256, 128, band=4),
    hopper(256, 128, stages=3, store=(128, 2)),
]
# Block scales take shared memory too, so the store gets less, or a stage goes.
LARGE_BLOCK = [
    hopper(128, 256, store=(64, 1), band=16),
    hopper(128, 256, stages=3, store=(128, 2), band=16),
    hopper(256, 128, store=(64, 1)),
]
FAST_ONLY = [
    hopper(128, 128, warps=4, store=(64, 1), per_processor=2),
    hopper(128, 256, stages=3, store=(256, 1), band=16),
    hopper(64, 256, warps=4),
]
GROUPED = [
    *SQUARE,
    *LARGE[:2],
    hopper(64, 128, 256, 4),
    *(hopper(128, n, 256, swap=True) for n in (16, 32, 64)),
]
CANDIDATES = {
    "fast": NARROW + SMALL + SQUARE + LARGE + FAST_ONLY,
    "precise": NARROW + SMALL + SQUARE + LARGE,
    "block": NARROW + SMALL + SQUARE + LARGE_BLOCK,
    "block_by_column": [hopper(64, 64, 256, 4), hopper(128, 64), hopper(128, 128)],
    "grouped_fast": GROUPED + FAST_ONLY,
    "grouped_precise": GROUPED,
}
RECIPES = {
    "fast": "rowwise",
    "precise": "rowwise",
    "block": "blockwise",
    "block_by_column": "1x128",
    "grouped_fast": "rowwise",
    "grouped_precise": "rowwise",
    "grouped_block": "blockwise",
    "tensorwise_fast": "tensorwise",
    "tensorwise_precise": "tensorwise",
}


def in_bands(candidates):
    """The band is no constant of the kernel, so these cost no more compiles."""
    return list({tile._replace(band=band): 0 for tile in candidates for band in (4, 8, 16, 32)})


#: Where tensorwise products are furthest behind PyTorch's, and two large shapes.
TENSORWISE_SHAPES = [
    *((512, 7168, 2048), (1024, 1024, 512), (1024, 14336, 4096), (900, 3584, 3584)),
    *((6000, 5120, 13824), (4096, 4096, 4096)),
]
#: For each family, tiles and shapes to try beside the library's own choice.
SWEEPS = {
    "block": (
        in_bands([*LARGE_BLOCK, *SQUARE, hopper(128, 128, 256), hopper(256, 128, stages=3)]),
        [shapes.LARGE_BLOCKWISE, (1024, 14336, 4096), (4096, 4096, 4096), (360, 5120, 5120)],
    ),
    "tensorwise_fast": (in_bands(SMALL[-2:] + SQUARE + LARGE + FAST_ONLY), TENSORWISE_SHAPES),
    "tensorwise_precise": (in_bands(SMALL[-2:] + SQUARE + LARGE), TENSORWISE_SHAPES),
    "grouped_block": (
        [
            *(Tile("portable", m, 128, 128, m // 16, s) for m in (64, 128) for s in (3, 4)),
            *(Tile("portable", 64, n, 128, 4, 4, swap=True) for n in (16, 32, 64)),
        ],
        shapes.GROUPED[:4],
    ),
}
#: With fewer rows there are more programs, and those at work may find their second read in L2.
TRANSPOSING = [
    Shape(rows, values // rows, warps)
    for rows in (16, 32, 64, 128)
    for values, warps in ((4096, 4), (8192, 8), (16384, 8), (32768, 16))
]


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
    """Quantises ``case``'s input with tiles of ``shape``. Also the result that it writes to."""
    q, x = case.ours(), case.x
    (launch,) = quantizer_plan.plan(
        Spec.of(x), "rowwise", q.data.dtype, False, target_of(x.device), shape
    )
    tensors = {"x": x, "data": q.data, "scale": q.scale}
    return lambda: launch.run(tensors, x.device), q


def transposes_right(shape):
    case = Quantiser("rowwise", (1008, 1168), transposed=True)
    run, q = transposer(case, shape)
    q.data.view(torch.uint8).fill_(0xFF)
    q.scale.fill_(math.nan)
    run()
    if not (right := case.error(q) < 0.03):
        print(f"transposing, {shape}: wrong result", flush=True)
    return right


def sweep(path, families):
    """Prints the fastest candidates for each shape, and writes every time to ``path``."""
    # One of each tile is compiled and checked; the others differ only in the order of the tiles.
    jobs = [(f, t._replace(band=8)) for f in families if f in SWEEPS for t in SWEEPS[f][0]]
    jobs, tried = list(dict.fromkeys(jobs)), TRANSPOSING * ("transposing" in families)
    sound = set(itertools.compress(jobs, in_parallel(is_right, jobs)))
    tried = list(itertools.compress(tried, in_parallel(transposes_right, tried)))
    times = {}
    for family in families:
        rows = times[family] = []
        for shape in SWEEPS[family][1] if family in SWEEPS else shapes.QUANTISED:
            if family in SWEEPS:
                case = case_for(family, shape)
                peers = case.torch_entry_points()
                own = [t for t in SWEEPS[family][0] if (family, t._replace(band=8)) in sound]
                candidates = {str(tile): runner(family, shape, case, tile) for tile in own}
            else:
                case = Quantiser("rowwise", shape, transposed=True)
                peers = {"copy": case.copy()[0]}
                candidates = {str(tile): transposer(case, tile)[0] for tile in tried}
            rows.append(
                [shape, microseconds({"default": case.ours, **peers, **candidates}, ROUNDS)]
            )
        path.write_text(json.dumps(times))
        print_table([family, "default", "first", "second", "third"], map(fastest, rows))


def fastest(row):
    shape, times = row
    best = sorted(times.keys() - {"default"}, key=times.get)[:3]
    return [str(shape), f"{times['default']:.1f} µs", *(f"{n}: {times[n]:.1f} µs" for n in best)]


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
    parser.add_argument("--family", action="append", help="default: all that the step has")
    options = parser.parse_args()
    if options.step == "fit":
        return fit(options.times)
    known = [*SWEEPS, "transposing"] if options.step == "sweep" else list(CANDIDATES)
    if not set(options.family or ()) <= set(known):
        parser.error(f"--family: {options.step} has {', '.join(known)}")
    if not torch.cuda.is_available():
        parser.error("no GPU")
    (sweep if options.step == "sweep" else measure)(options.times, options.family or known)


if __name__ == "__main__":
    main()
