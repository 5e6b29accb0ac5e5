"""scaledmm beside PyTorch's faster entry point, as Markdown tables. Needs a GPU.

python -m benchmarks.scaledmm_speed [--json FILE]
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import torch
import triton

from benchmarks.scaledmm_timing import in_parallel, microseconds
from suites.benchmarks import shapes
from suites.benchmarks.cases import Dense, Grouped, Quantiser
from suites.reference import RECIPES

ROUNDS = 7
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


def cases(shape):
    if len(shape) == 3:
        for name, (recipe, fast) in DENSE_COLUMNS.items():
            yield name, Dense(recipe, shape, fast)
    else:
        yield "grouped fast", Grouped(shape, fast=True)
        yield "grouped precise", Grouped(shape)


def compile_kernels(job):
    if job in RECIPES:
        Quantiser(job, shapes.QUANTISED[0])
    else:
        for _, case in cases(job):
            case.ours()
    torch.cuda.empty_cache()


def quantiser_row(recipe):
    row = {}
    for shape in shapes.QUANTISED:
        case = Quantiser(recipe, shape)
        copy, copied = case.copy()
        times = microseconds({"ours": case.ours, "copy": copy}, ROUNDS)
        rate, copy_rate = case.bytes / times["ours"] / 1e3, copied / times["copy"] / 1e3
        row[str(shape)] = {"ours": times["ours"], "gbps": rate, "copy_gbps": copy_rate}
        row[str(shape)]["error"] = case.error(case.ours())
    return row


def host_microseconds():
    """What a call costs the host, outside a CUDA graph."""
    case, costs = Dense("rowwise", (16, 256, 256)), {}
    for name, function in {"scaledmm": case.ours, **case.torch_entry_points()}.items():
        function()
        start = time.perf_counter()
        for _ in range(500):
            function()
        costs[name] = round((time.perf_counter() - start) / 500 * 1e6, 1)
    return costs


def print_table(head, rows):
    for cells in head, ["---"] * len(head), *rows:
        print("| " + " | ".join(cells) + " |")
    print(flush=True)


def print_products(title, rows):
    def cell(x):
        speed = f"{x['torch'] / x['ours']:.2f}x" if x["torch"] else "torch refuses"
        return f"{x['ours']:.1f} µs, {speed}"

    names = list(next(iter(rows.values())))
    ratios = [[r[n]["torch"] / r[n]["ours"] for r in rows.values() if r[n]["torch"]] for n in names]
    lines = [[shape.strip("()"), *map(cell, row.values())] for shape, row in rows.items()]
    for label, summary in ("geometric mean", statistics.geometric_mean), ("least", min):
        lines.append([f"**{label}**", *(f"**{summary(r):.3f}x**" if r else "" for r in ratios)])
    for label, key, form in ("most TFLOP/s", "tflops", ".0f"), ("largest error", "error", ".4f"):
        lines.append([label, *(format(max(r[n][key] for r in rows.values()), form) for n in names)])
    print_table([title, *names], lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="also write every figure to this file")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("no GPU")
    in_parallel(compile_kernels, [*(s for listed in TABLES.values() for s in listed), *RECIPES])
    print(
        f"{torch.cuda.get_device_name()}, torch {torch.__version__}, triton {triton.__version__}\n"
    )
    figures = {}
    for title, listed in TABLES.items():
        figures[title] = {
            str(shape): {name: race(case) for name, case in cases(shape)} for shape in listed
        }
        print_products(title, figures[title])
    rows = figures["quantisers"] = {recipe: quantiser_row(recipe) for recipe in RECIPES}
    print_table(
        ["quantiser", *(str(shape).strip("()") for shape in shapes.QUANTISED)],
        [
            [name, *(f"{x['gbps']:.0f} GB/s, {x['gbps'] / x['copy_gbps']:.0%}" for x in r.values())]
            for name, r in rows.items()
        ],
    )
    figures["host"] = host_microseconds()
    print("host µs a call:", figures["host"])
    if options.json:
        options.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
