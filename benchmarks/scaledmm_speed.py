"""scaledmm beside PyTorch's faster entry point, as Markdown tables. Needs a GPU.

python -m benchmarks.scaledmm_speed [--json FILE]
"""

import argparse
import json
import statistics
from pathlib import Path

import torch
import triton

from benchmarks.scaledmm_timing import eager_microseconds, in_parallel, microseconds, print_table
from suites.benchmarks import shapes
from suites.benchmarks.cases import Dense, Grouped, Quantiser
from suites.reference import RECIPES

ROUNDS = 7
EAGER_ROUNDS, EAGER_CALLS = 3, 30
TRANSPOSING = "rowwise, transposed"
QUANTISERS = [*RECIPES, TRANSPOSING]
DENSE_COLUMNS = {
    "rowwise fast": ("rowwise", True),
    "rowwise precise": ("rowwise", False),
    "tensorwise fast": ("tensorwise", True),
    "tensorwise precise": ("tensorwise", False),
    "1x128 by 128x128": ("blockwise", False),
}
TABLES = {
    "M, N, K": [shape for kind in shapes.DENSE.values() for shape in kind],
    "untuned M, N, K": shapes.DENSE_UNTUNED,
    "groups, M, N, K, equal": shapes.GROUPED,
    "untuned groups, M, N, K, equal": shapes.GROUPED_UNTUNED,
}


def race(case):
    times = microseconds({"ours": case.ours, **case.torch_entry_points()}, ROUNDS)
    ours = times.pop("ours")
    return {
        "ours": ours,
        "torch": min(times.values(), default=None),
        "tflops": case.flops / ours / 1e6,
        "error": case.error(case.ours()),
    }


def race_eagerly(case):
    contenders = {"ours": case.ours, **case.torch_entry_points()}
    times = eager_microseconds(contenders, EAGER_ROUNDS, EAGER_CALLS)
    return {"ours_eager": times.pop("ours"), "torch_eager": min(times.values(), default=None)}


def cases(shape):
    if len(shape) == 3:
        for name, (recipe, fast) in DENSE_COLUMNS.items():
            yield name, Dense(recipe, shape, fast)
    else:
        yield "grouped fast", Grouped(shape, fast=True)
        yield "grouped precise", Grouped(shape)
        yield "grouped 1x128 by 128x128", Grouped(shape, recipe="blockwise")


def quantiser(name, shape):
    return Quantiser("rowwise", shape, True) if name == TRANSPOSING else Quantiser(name, shape)


def compile_kernels(job):
    if job in QUANTISERS:
        quantiser(job, shapes.QUANTISED[0])
    else:
        for _, case in cases(job):
            case.ours()
    torch.cuda.empty_cache()


def quantiser_row(name):
    row = {}
    for shape in shapes.QUANTISED:
        case = quantiser(name, shape)
        copy, copied = case.copy()
        times = microseconds({"ours": case.ours, "copy": copy}, ROUNDS)
        rate, copy_rate = case.bytes / times["ours"] / 1e3, copied / times["copy"] / 1e3
        row[str(shape)] = {"ours": times["ours"], "gbps": rate, "copy_gbps": copy_rate}
        row[str(shape)]["error"] = case.error(case.ours())
    return row


def host_microseconds():
    """What a call costs the host, outside a CUDA graph."""
    case = Dense("rowwise", (16, 256, 256))
    contenders = {"scaledmm": case.ours, **case.torch_entry_points()}
    return eager_microseconds(contenders, ROUNDS, 500, wait=False)


def speeds(cells, suffix=""):
    """Ours over PyTorch's, wherever that has the product."""
    return [x[f"torch{suffix}"] / x[f"ours{suffix}"] for x in cells if x["torch"]]


def print_products(title, rows):
    def cell(x):
        if not x["torch"]:
            return f"{x['ours']:.1f} µs (eager {x['ours_eager']:.1f} µs), torch refuses"
        (device,), (eager,) = speeds([x]), speeds([x], "_eager")
        return f"{x['ours']:.1f} µs, {device:.2f}x (eager {x['ours_eager']:.1f} µs, {eager:.2f}x)"

    def summed_up(summary, name):
        device, eager = (speeds([r[name] for r in rows.values()], s) for s in ("", "_eager"))
        return f"**{summary(device):.3f}x** (eager {summary(eager):.3f}x)" if device else ""

    names = list(next(iter(rows.values())))
    lines = [[shape.strip("()"), *map(cell, row.values())] for shape, row in rows.items()]
    for label, summary in ("geometric mean", statistics.geometric_mean), ("least", min):
        lines.append([f"**{label}**", *(summed_up(summary, name) for name in names)])
    for label, key, form in ("most TFLOP/s", "tflops", ".0f"), ("largest error", "error", ".4f"):
        lines.append([label, *(format(max(r[n][key] for r in rows.values()), form) for n in names)])
    print_table([title, *names], lines)


def print_targets(figures):
    """The five figures that the library has goals for."""
    tuned = figures["M, N, K"]
    tensorwise = speeds(x for row in tuned.values() for n, x in row.items() if "tensorwise" in n)
    worst = min(
        (speed, f"{shape} {name}")
        for title in TABLES
        for shape, row in figures[title].items()
        for name, x in row.items()
        for speed in speeds([x])
    )
    large = tuned[str(shapes.LARGE_BLOCKWISE)]["1x128 by 128x128"]
    shares = [x["gbps"] / x["copy_gbps"] for x in figures["quantisers"][TRANSPOSING].values()]
    host = "; ".join(f"{name} {time:.1f} µs" for name, time in figures["host"].items())
    mean = f"{statistics.geometric_mean(tensorwise):.3f}x" if tensorwise else "torch refuses"
    rows = [
        ["host time of an eager call", host, "at most torch's"],
        [f"blockwise at {shapes.LARGE_BLOCKWISE}", f"{large['tflops']:.0f} TFLOP/s", "1400"],
        ["tensorwise, geometric mean", mean, "1.05x"],
        ["worst shape, tuned or not", f"{worst[0]:.3f}x, {worst[1]}", "0.95x"],
        ["the transposing quantiser", f"{min(shares):.0%} to {max(shares):.0%} of a copy", "80%"],
    ]
    print_table(["", "measured", "goal"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("no GPU")
    in_parallel(compile_kernels, [*(s for listed in TABLES.values() for s in listed), *QUANTISERS])
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, triton {triton.__version__}\n"
    )
    figures = {}
    for title, listed in TABLES.items():
        figures[title] = {
            str(shape): {name: race(case) for name, case in cases(shape)} for shape in listed
        }
    rows = figures["quantisers"] = {name: quantiser_row(name) for name in QUANTISERS}
    # Last, since a loop without pauses takes the card to its power limit, and slows what follows.
    for title, listed in TABLES.items():
        for shape in listed:
            for name, case in cases(shape):
                figures[title][str(shape)][name] |= race_eagerly(case)
        print_products(title, figures[title])
    print_table(
        ["quantiser", *(str(shape).strip("()") for shape in shapes.QUANTISED)],
        [
            [name, *(f"{x['gbps']:.0f} GB/s, {x['gbps'] / x['copy_gbps']:.0%}" for x in r.values())]
            for name, r in rows.items()
        ],
    )
    figures["host"] = host_microseconds()
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))
    print_targets(figures)


if __name__ == "__main__":
    main()
