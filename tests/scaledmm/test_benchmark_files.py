import csv
import json

import pytest

from gpumatrix.model import Measurement
from suites.benchmarks import table
from suites.benchmarks.cases import group_sizes
from suites.benchmarks.shapes import GROUPED, read_tritonbench


def entry(m, n, k):
    return {"count": 1, "inputs": repr(((), {"M": m, "N": n, "K": k}))}


def test_tritonbench_shapes(tmp_path):
    entries = [entry("64", "4096", "7168"), entry(1, 16, 32), entry("64", "4096", "7168")]
    path = tmp_path / "shapes.json"
    path.write_text(json.dumps({"metadata": {"x": 1}, "fp8_gemm": entries}), encoding="utf-8-sig")
    assert read_tritonbench(path) == [(64, 4096, 7168), (1, 16, 32)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "Expecting"),
        ("[]", "expected an object"),
        ("{}", "no shapes"),
        (json.dumps({"op": [entry(1, 2, 3), entry("0", 2, 3)]}), "op, entry 2"),
        (json.dumps({"op": [entry(1.5, 2, 3)]}), "op, entry 1"),
        (json.dumps({"op": [{"inputs": "print('run')"}]}), "op, entry 1"),
        (json.dumps({"op": [7]}), "op, entry 1"),
    ],
)
def test_a_bad_shape_file_is_named(tmp_path, text, message):
    path = tmp_path / "shapes.json"
    path.write_text(text)
    with pytest.raises(ValueError, match=rf"shapes\.json: .*{message}"):
        read_tritonbench(path)


def test_csv_gains_columns_and_replaces_a_repeated_row(tmp_path):
    path = tmp_path / "speed.csv"
    table.update(path, {"x_val": "a;1"}, [Measurement(1.0, "ours")])
    table.update(
        path, {"x_val": "b"}, [Measurement(0.002, "torch", flops=4e9, extra={"error": 0.5})]
    )
    table.update(path, {"x_val": "a;1"}, [Measurement(0.003, "ours")])
    with path.open(newline="") as file:
        rows = [{k: v for k, v in row.items() if v} for row in csv.DictReader(file, delimiter=";")]
    assert rows == [
        {"x_val": "b", "torch-latency": "2", "torch-tflops": "2", "torch-error": "0.5"},
        {"x_val": "a;1", "ours-latency": "3"},
    ]


def test_group_sizes_use_every_row():
    for groups, total, _, _, equal in GROUPED:
        sizes = group_sizes(groups, total, equal)
        assert (len(sizes), sum(sizes), len(set(sizes)) == 1) == (groups, total, equal)
