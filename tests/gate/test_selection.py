import pytest

from gpumatrix.engine.nearness import Ranking
from gpumatrix.matrix import Suite
from gpumatrix.workflows.gate.selection import unaffected

SUITES = [Suite("mm", ("tests/mm",)), Suite("io", ("tests/io/",)), Suite("always", ("tests/x",))]
AFFECTED = {"mm": ("src/mm/**/*.py", "third/cutlass/*.h"), "io": ("src/io",)}


@pytest.mark.parametrize(
    ("changed", "left_out"),
    [
        ("README.md", ["mm", "io"]),
        ("src/mm/a.py", ["io"]),
        ("src/mm/deep/a.py", ["io"]),
        ("src/io/a.c", ["mm"]),
        ("src/iota.py", ["mm", "io"]),
        ("tests/io/test_a.py", ["mm"]),
        ("tests/conftest.py", []),
        ("pyproject.toml", []),
        ("docs/conftest.py", ["mm", "io"]),
        ("third/cutlass", ["io"]),
    ],
)
def test_suites_that_a_path_cannot_affect(changed, left_out):
    assert unaffected(SUITES, AFFECTED, [changed]) == left_out


def test_the_likeliest_failures_rank_first(tmp_path):
    (tmp_path / "test_uses.py").write_text("from lib import (\n    a,\n    row_scale,\n)\n")
    (tmp_path / "test_package.py").write_text("import lib\n")
    rank = Ranking(tmp_path, ["lib/row_scale.py", "t/test_edited.py"], {"test_old.py::t[1]"})
    order = [
        "test_old.py::t[1]",
        "t/test_edited.py::t",
        "test_row_scale_fp8.py::t",
        "test_uses.py::t",
        "test_package.py::t",
        "test_old.py::t[2]",
    ]
    assert [rank(test) for test in order] == list(range(6))


@pytest.mark.parametrize(
    ("source", "imports"),
    [
        (b"from lib import a, \\\n    row_scale\n", True),
        (b"from lib import (a,  # (old)\n    row_scale)\n", True),
        (b"x = 1; import lib.row_scale\n", True),
        (b"def test():\n    if True: from .row_scale import a\n", True),
        (b"\xef\xbb\xbfimport row_scale\r\npattern = '\\d'\r\n", True),
        (b"# coding: latin-1\nimport row_scale  # \xe9\n", True),
        (b'"""\nimport row_scale\n"""\n', False),
        (b"import os  # not row_scale\n", False),
        (b"def broken(:\n\0", False),
    ],
)
def test_imports_are_read_as_python_reads_them(tmp_path, source, imports):
    (tmp_path / "test_a.py").write_bytes(source)
    rank = Ranking(tmp_path, ["lib/row_scale.py"], ())("test_a.py::t")
    assert (rank.name == "IMPORTS_A_CHANGE") == imports
