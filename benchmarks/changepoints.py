"""The change point detector on real series, beside asv's if that is installed.

    python benchmarks/changepoints.py FOLDER

FOLDER holds NAME.csv (timestamp,value) for each series, and labels.json, which maps each NAME to
{"indices": [...]}. docs/history.md says where Mozilla's Talos series come from.
"""

import argparse
import csv
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from gpumatrix.analysis.changepoints import segment

Detector = Callable[[Sequence[float]], list[int]]
TOLERANCE = 5  # points between a label and a report that count as the same change
WINDOW = 60  # two months of nightlies


def detectors() -> dict[str, Detector]:
    found: dict[str, Detector] = {"gpumatrix": lambda values: segment(values).change_points}
    try:
        from asv.step_detect import detect_steps
    except ImportError:
        print("asv is not installed: no peer")
    else:
        found["asv"] = lambda values: [step[0] for step in detect_steps(list(values))[1:]]
    return found


def read_series(path: Path) -> list[float]:
    with path.open(newline="") as file:
        return [float(row["value"]) for row in csv.DictReader(file)]


def near(index: int, others: Sequence[int]) -> bool:
    return any(abs(index - other) <= TOLERANCE for other in others)


def recall(detect: Detector, series: dict[str, list[float]], labels: dict[str, list[int]]) -> None:
    found = reported = 0
    started = time.perf_counter()
    for name, values in series.items():
        points = detect(values)
        found += sum(near(label, points) for label in labels[name])
        reported += len(points)
        print(f"  {name:8} labelled {labels[name]}, reported {points}")
    seconds = time.perf_counter() - started
    total = sum(map(len, labels.values()))
    print(f"  found {found} of {total} labelled changes with {reported} points in {seconds:.2f} s")


def quiet_windows(series: dict[str, list[float]], labels: dict[str, list[int]]) -> list[np.ndarray]:
    """Stretches without a label. They may hold changes that nobody labelled."""
    return [
        np.array(values[start : start + WINDOW])
        for name, values in series.items()
        for start in range(0, len(values) - WINDOW, WINDOW)
        if not any(start - TOLERANCE <= at <= start + WINDOW + TOLERANCE for at in labels[name])
    ]


def injected(detect: Detector, windows: Sequence[np.ndarray]) -> None:
    at = WINDOW * 3 // 4
    alarms = sum(bool(detect(list(window))) for window in windows)
    print(f"  {alarms} of {len(windows)} unlabelled stretches of {WINDOW} points get a report")
    for size in (0.03, 0.05, 0.1, 0.2):
        step = np.where(np.arange(WINDOW) >= at, 1 + size, 1)
        caught = sum(near(at, detect(list(window * step))) for window in windows)
        print(f"  a step of {size:.0%} put into them is found in {caught}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    entries = json.loads((folder / "labels.json").read_text())
    labels = {name: entry["indices"] for name, entry in entries.items()}
    series = {name: read_series(folder / f"{name}.csv") for name in labels}
    for name, detect in detectors().items():
        print(name)
        recall(detect, series, labels)
        injected(detect, quiet_windows(series, labels))


if __name__ == "__main__":
    main()
