"""Whether `gpumatrix compile --base` blames planted changes on just the cards that they break.

    python benchmarks/other_cards.py FLA STORE [--only NAME ...]

FLA is a git checkout of flash-linear-attention 0.5.2, and STORE has a run of its tests on an H100,
such as `gpu_minutes.py` makes. The checkout is cloned, and not changed. No GPU is needed: all is
compiled, not run. It exits with 1 if a change's findings are not exactly the expected ones.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from harness import GPUMATRIX, timed

CARDS = ("L4", "B200", "MI300")
NORM, CHUNK = "fla/modules/l2norm.py", "fla/ops/common/chunk_o.py"
RSTD = "    b_rstd = 1 / tl.sqrt(tl.sum(b_x * b_x, 1) + eps)\n"
SQUARES = "tl.sum(b_x * b_x, 1) + eps"


class Change(NamedTuple):
    file: str
    old: str
    new: str
    expected: set[tuple[str, str | None]]  # the kinds of remark, with their hardware


CHANGES = {
    "harmless": Change(NORM, RSTD, f"    b_rstd = tl.rsqrt({SQUARES})\n", set()),
    "dependent-launch": Change(
        NORM,
        RSTD,
        f"    if tl.target_info.is_cuda():\n        tl.extra.cuda.gdc_wait()\n{RSTD}",
        {("no_longer_compiles", "L4")},
    ),
    "inline-ptx": Change(
        NORM,
        RSTD,
        '    b_rstd = tl.inline_asm_elementwise("rsqrt.approx.f32 $0, $1;", "=f,f", '
        f"[{SQUARES}], tl.float32, True, 1)\n",
        {("no_longer_compiles", "MI300")},
    ),
    "long-rows": Change(
        NORM,
        'num_warps in [1, 2, 4, 8, 16] for BT in BT_LIST],\n    key=["D", "NB"]',
        'num_warps in [1] for BT in [256]],\n    key=["D", "NB"]',
        {("now_spills", "L4"), ("now_spills", "B200")},  # an MI300 has the registers for it
    ),
    "large-blocks": Change(
        CHUNK,
        "        triton.Config({'BK': 128, 'BV': 128}, num_warps=8, num_stages=3),\n"
        "        triton.Config({'BK': 64, 'BV': 64}, num_warps=4, num_stages=3),\n"
        "        triton.Config({'BK': 32, 'BV': 32}, num_warps=2, num_stages=3),\n",
        "        triton.Config({'BK': 128, 'BV': 128}, num_warps=8, num_stages=3),\n",
        {("no_longer_fits", "L4"), ("no_longer_fits", "MI300")},
    ),
    "launcher": Change(
        NORM, "65536 // x.element_size()", "32768 // x.element_size()", {("not_checked", None)}
    ),
}


def is_caught(name: str, tree: Path, store: Path) -> bool:
    change, report = CHANGES[name], tree.parent / "report.json"
    file = tree / change.file
    original = file.read_text()
    if change.old not in original:
        sys.exit(f"{change.file} is not that of flash-linear-attention 0.5.2")
    file.write_text(original.replace(change.old, change.new, 1))
    options = ["--hardware", ",".join(CARDS), "--base", "HEAD", "--store", store, "--json", report]
    before = sum(os.times()[2:4])
    done = timed([*GPUMATRIX, "compile", *options], tree)
    seconds = sum(os.times()[2:4]) - before
    file.write_text(original)
    if not report.exists():
        sys.exit(done.output)
    remarks = json.loads(report.read_text())["remarks"]
    report.unlink()
    found = {(each["kind"], each["hardware"]) for each in remarks if each["kind"] != "advice"}
    word = "as expected" if found == change.expected else "NOT AS EXPECTED"
    print(f"== {name}: {word}, exit {done.code}, {seconds:.0f} CPU seconds", done.output, sep="\n")
    return found == change.expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fla", type=Path)
    parser.add_argument("store", type=Path)
    parser.add_argument("--only", nargs="+", choices=CHANGES, default=list(CHANGES))
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "fla")
        subprocess.run(["git", "clone", "--quiet", given.fla, tree], check=True)
        caught = [is_caught(name, tree, given.store.resolve()) for name in given.only]
    sys.exit(not all(caught))


if __name__ == "__main__":
    main()
