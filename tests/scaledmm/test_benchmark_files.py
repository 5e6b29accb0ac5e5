import csv
import json

import pytest
import torch

from gpumatrix.model import Measurement
from suites.benchmarks import table
from suites.benchmarks.cases import Grouped, group_sizes
from suites.benchmarks.shapes import GROUPED, read_tritonbench


def entry(m, n, k, **more):
    return {"count": 1, "inputs": repr(((), {"M": m, "N": n, "K": k, **more}))}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_tritonbench_shapes(tmp_path, encoding):
    entries = [entry("64", "4096", "7168"), entry(1, 16, 32, B="1"), entry("64", "4096", "7168")]
    path = tmp_path / "shapes.json"
    path.write_text(json.dumps({"metadata": {"x": 1}, "fp8_gemm": entries}), encoding=encoding)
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
        (json.dumps({"bmm": [entry(1, 2, 3, B="8")]}), "bmm, entry 1: cannot honour B='8'"),
        (json.dumps({"op": [entry(1, 2, 3)], "bmm": entry(1, 2, 3, B=8)}), "cannot honour B=8"),
        (json.dumps({"op": [entry(1, 2, 3, strides="[]", bias=1)]}), "strides='..', bias=1"),
        (json.dumps({"op": [{"inputs": "((8,), {'M': 1, 'N': 2, 'K': 3})"}]}), "the arguments"),
        (json.dumps({"op": [{"inputs": "((), {'M': 1, 'M': 4, 'N': 2, 'K': 3})"}]}), "'M' stands"),
        ('{"op": [], "op": []}', "'op' stands twice"),
        ('{"metadata": "caf\xe9"}', "not UTF-8"),
        pytest.param("[" * 100_000, "recursion|Expecting", id="deep"),
    ],
)
def test_a_bad_shape_file_is_named(tmp_path, text, message):
    path = tmp_path / "shapes.json"
    path.write_text(text, encoding="cp1252")
    with pytest.raises(ValueError, match=rf"shapes\.json: .*({message})"):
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


CLEAN = "x_val;hardware;ours-latency\r\na(1, 2);H200;0.5\r\nb;H200;1.234\r\n"
KEY = {"x_val": "c", "hardware": "H200"}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        "sep=;\n" + CLEAN,
        CLEAN.replace(".", ","),
        CLEAN.replace(";", "\t"),
        CLEAN.replace(";", " ; ").replace("\r\n", "\r"),
        CLEAN.replace("\r\n", ";;\n;;;;\n\n"),
        'x_val,hardware,ours-latency\n"a(1, 2)",H200,0.5\nb,H200,1.234',
        '"X_val","Hardware","Ours-Latency"\n"a(1, 2)","H200","0,5"\n"b","H200","1,234"',
        # Split at its commas, not its semicolons, and so padded to two columns.
        "x_val;hardware;ours-latency,\na(1, 2);H200;0.5\nb;H200;1.234,\n",
    ],
)
def test_csv_that_a_spreadsheet_saved_again(tmp_path, saved):
    path = tmp_path / "speed.csv"
    path.write_bytes(saved.encode())
    table.update(path, KEY, [Measurement(0.003, "ours")])
    assert path.read_bytes().decode() == CLEAN + "c;H200;3\r\n"


@pytest.mark.parametrize(
    ("saved", "plain"),
    [
        ("1.357,63;3.948;1,7E-05", "1357.63;3948;1.7E-05"),
        ("1\xa0357,63;3\xa0948;1,234", "1357.63;3948;1.234"),
        ("1,357.63;3,948;1.234", "1357.63;3948;1.234"),
        ("1.357;3948;n/a", "1.357;3948;n/a"),
    ],
)
def test_csv_numbers_as_a_spreadsheet_formats_them(tmp_path, saved, plain):
    path = tmp_path / "speed.csv"
    path.write_bytes(f"x_val;a-x;a-y;a-z\nb;{saved}".encode())
    assert [";".join(row.values()) for row in table.read(path)] == [f"b;{plain}"]


def test_csv_keeps_a_column_of_notes(tmp_path):
    path = tmp_path / "speed.csv"
    path.write_bytes('x_val;Note\r\na;"caf\xe9; 1,5"\r\nb;1,5\r\n'.encode())
    table.update(path, {"x_val": "c"}, [])
    assert [row["Note"] for row in table.read(path)] == ["caf\xe9; 1,5", "1,5", ""]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("b;", "\xe9;").encode("cp1252"), "not UTF-8"),
        (b"Speed in May\n" + CLEAN.encode(), "no heading 'x_val'"),
        (b"x_val;a;A\n", "line 1: the heading 'a' stands twice"),
        (b"x_val;a\nb;1;note\n", "line 2: 'note' stands under no heading"),
        (b'x_val;a\n"b;1\nc;2\n', "line 3: unexpected end"),
        (b"x_val;a-tflops\nb;1,345\n", "b, a-tflops: the mark in '1,345'"),
        (b"x_val;a-tflops\nb;0,5\nc;0.5\nd;1.345\n", "d, a-tflops: the mark in '1.345'"),
    ],
)
def test_a_bad_csv_is_named_and_left_alone(tmp_path, saved, message):
    path = tmp_path / "speed.csv"
    path.write_bytes(saved)
    with pytest.raises(ValueError, match=rf"speed\.csv: .*{message}"):
        table.update(path, KEY, [Measurement(0.003, "ours")])
    assert path.read_bytes() == saved


@pytest.mark.parametrize(("capability", "calls"), [((9, 0), 2), ((10, 0), 0), ((10, 3), 0)])
def test_the_benchmarks_stay_clear_of_the_grouped_kernel_that_traps(monkeypatch, capability, calls):
    called = []
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch, "_scaled_grouped_mm", lambda *a, **k: called.append(1))
    monkeypatch.setattr(torch.nn.functional, "scaled_grouped_mm", lambda *a, **k: called.append(1))
    case = object.__new__(Grouped)
    case.arguments, case.offs, case.fast = [None] * 6, None, False
    assert len(case.torch_entry_points()) == len(called) == calls


def test_group_sizes_use_every_row():
    for groups, total, _, _, equal in GROUPED:
        sizes = group_sizes(groups, total, equal)
        assert (len(sizes), sum(sizes), len(set(sizes)) == 1) == (groups, total, equal)
