"""Runs the built-in variants on kernels with planted bugs, and prints which found which.

    python benchmarks/planted_bugs/find.py [--variant A,B] [--keep FOLDER] [GPUMATRIX OPTIONS]

It exits with 0 if plain pytest passes, each bug is found by the variants that its mark names, and
no sound test is blamed. With TRITON_INTERPRET=1 it needs no GPU. It then leaves out plain pytest
and the sanitizers, and runs only poison on the kernels that write out of bounds.
"""

import argparse
import ast
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).parent
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
VARIANTS = "poison,configs" if INTERPRETED else "poison,memcheck,racecheck,configs"
BAD = {"failed", "error", "faulted", "crashed", "timeout"}


def planted():
    """For each test, the variants that should find its bug; None for a sound one."""
    tests = {}
    for file in sorted(HERE.glob("test_*.py")):
        for node in ast.parse(file.read_text()).body:
            if isinstance(node, ast.FunctionDef) and node.name.startswith("test_"):
                marks = [d for d in node.decorator_list if "mark.bug" in ast.unparse(d)]
                tests[node.name] = {arg.value for arg in marks[0].args} if marks else None
    return tests


def line_of_bug(kernel):
    lines = (HERE / "buggy_kernels.py").read_text().splitlines()
    start = next(n for n, line in enumerate(lines) if line.startswith(f"def {kernel}("))
    return next(n + 1 for n in range(start, len(lines)) if "# bug" in lines[n])


def names_its_place(test, result):
    """Sanitizers must name the kernel and the line, and configs that kernel alone."""
    kernel, message = test.removeprefix("test_"), result["message"]
    if result["variant"] == "configs":
        return re.findall(r"buggy_kernels\.(\w+) with", message) == [kernel]
    if result["variant"] == "poison":
        return True
    return f"in {kernel} at buggy_kernels.py:{line_of_bug(kernel)}" in message


def cell(test, expected, result):
    """Its word in the table, in capitals if it is not as it should be."""
    if result is None or result["outcome"] == "skipped":
        return "not tried"
    if result["outcome"] not in {"passed", *BAD}:
        return result["outcome"].upper()
    if result["outcome"] == "passed":
        return "MISSED" if result["variant"] in (expected or ()) else "-"
    if expected is None:
        return "FALSE ALARM"
    if result["variant"] not in expected:
        return "fails too"
    return "found" if names_its_place(test, result) else "WRONG PLACE"


def run_variants(variants, folder, options):
    runs = [[",".join(variants)]]
    if INTERPRETED:
        runs = [[v, *(["test_configs.py"] if v == "configs" else [])] for v in variants]
    results, output = [], ""
    for words in runs:
        report = folder / f"{words[0]}.json"
        command = [sys.executable, "-P", "-m", "gpumatrix", "run", "--variant", *words, *options]
        command += ["--retries", "0", "--autotune", "first"]
        command += ["--store", str(folder / "store"), "--json", str(report)]
        done = subprocess.run(command, cwd=HERE, text=True, capture_output=True)
        output += done.stdout + done.stderr
        if not report.exists():
            sys.exit(output)
        told = json.loads(report.read_text())
        results += told["results"]
        for incident in told["incidents"]:
            if incident["kind"] != "pytest_output":
                print(
                    f"{incident['kind']}: {incident['message']}\n{incident['log'][-600:]}".strip()
                )
    (folder / "output.txt").write_text(output)
    return {(result["test"].rpartition("::")[2], result["variant"]): result for result in results}


def main(folder, variants, options):
    began, plain = time.monotonic(), None
    if not INTERPRETED:
        command = [sys.executable, "-m", "pytest", "-q", "--tb=line", "-p", "no:cacheprovider"]
        plain = subprocess.Popen(command, cwd=HERE, text=True, stdout=subprocess.PIPE)
    results, tests = run_variants(variants, folder, options), planted()
    table = {
        test: [cell(test, expected, results.get((test, v))) for v in variants]
        for test, expected in tests.items()
    }
    for (test, variant), result in sorted(results.items()):
        if result["outcome"] in BAD:
            print(f"{variant} {test}: {result['message'].splitlines()[0][:230]}")
    print("\n" + " " * 34 + "".join(f"{variant:13}" for variant in variants).rstrip())
    for test, cells in table.items():
        print(f"{test:34}" + "".join(f"{word:13}" for word in cells).rstrip())
    seconds = (sum(r["duration"] for (_, v), r in results.items() if v == one) for one in variants)
    print(f"{'seconds in tests':34}" + "".join(f"{total:<13.1f}" for total in seconds).rstrip())
    bugs = [test for test, expected in tests.items() if expected is not None]
    found = sum("found" in table[test] for test in bugs)
    print(f"\n{found} of {len(bugs)} planted bugs found, in {time.monotonic() - began:.0f} s")
    if plain:
        print("plain pytest:", plain.communicate()[0][-1500:].strip())
    wrong = any(word.isupper() for cells in table.values() for word in cells)
    return int(wrong or bool(plain and plain.returncode))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0], allow_abbrev=False)
    parser.add_argument("--variant", default=VARIANTS)
    parser.add_argument("--keep", type=Path, help="a folder for the reports and the store")
    given, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as temporary:
        place = (given.keep or Path(temporary)).resolve()
        place.mkdir(parents=True, exist_ok=True)
        sys.exit(main(place, given.variant.split(","), rest))
