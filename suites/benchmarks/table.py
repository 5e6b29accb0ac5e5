"""Measurements as TritonBench writes them: semicolons, and ``<backend>-<metric>`` columns."""

import csv


def metrics(measurement):
    found = {
        "latency": measurement.seconds * 1e3,  # milliseconds
        "tflops": measurement.tflops,
        "gbps": measurement.gbps,
        **measurement.extra,
    }
    return {f"{measurement.name}-{k}": f"{v:.6g}" for k, v in found.items() if v is not None}


def update(path, key, measurements):
    """Set one row, and keep the others: each test may run in a process of its own."""
    rows = []
    if path.exists():
        with path.open(newline="") as file:
            rows = list(csv.DictReader(file, delimiter=";"))
    rows = [row for row in rows if any(row.get(name) != value for name, value in key.items())]
    rows.append(key | {k: v for m in measurements for k, v in metrics(m).items()})
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(
            file, list(dict.fromkeys(k for r in rows for k in r)), delimiter=";"
        )
        writer.writeheader()
        writer.writerows(rows)
