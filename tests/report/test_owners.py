"""Owners, from CODEOWNERS to summaries, JSON, pages and metrics."""

import json

import pytest

from gpumatrix.engine.owners import owners_of, record_owners
from gpumatrix.store import Store, owner_queries
from tests.report.helpers import Figures, cli, fetch, served
from tests.store.samples import add_run, result

CODEOWNERS = """\
* @org/all
/lib/t/  @org/gemm  dev@example.org  # was @former
/lib/t/test_free.py
/lib/t/flat/* @flat
"""


@pytest.mark.parametrize(
    ("path", "owners"),
    [
        ("other/test_a.py", ["@org/all"]),
        ("lib/t/deep/test_a.py", ["@org/gemm", "dev@example.org"]),
        ("lib/t/test_free.py", []),
        ("lib/t/flat/test_a.py", ["@flat"]),
        ("lib/t/flat/deeper/test_a.py", ["@org/gemm", "dev@example.org"]),
    ],
)
def test_the_last_line_that_matches_decides(path, owners):
    assert owners_of(CODEOWNERS, [path]) == {path: owners}


def stored(top, content):
    (top / ".git").mkdir()
    (top / ".github").mkdir()
    (top / ".github/CODEOWNERS").write_bytes(content)
    with Store.open(str(top / "store")) as store:
        for outcome in ("passed", "failed"):
            results = [result("t/test_a.py::test_a", outcome), result("t/flat/test_b.py::test_b")]
            run = add_run(store, results, profile="nightly")
            record_owners(store, run.id, top / "lib", {})
        return owner_queries.owners(store, run.id), store.incidents(run.id)


def test_every_output_names_the_owners_of_a_failure(tmp_path):
    stored(tmp_path, CODEOWNERS.replace("\n", "\r\n").encode("utf-8-sig"))
    store, json_file, markdown = (tmp_path / name for name in ("store", "r.json", "r.md"))
    _, output = cli("report", "--store", store, "--json", json_file, "--markdown", markdown)
    assert "owned by @org/gemm, dev@example.org" in output
    assert "`@org/gemm`" in markdown.read_text()
    assert [r["owners"] for r in json.loads(json_file.read_text())["results"]] == [
        ["@flat"],
        ["@org/gemm", "dev@example.org"],
    ]
    with served(str(store)) as address:
        for page in ("/", "/test?suite=unit&test=t/test_a.py::test_a"):
            assert "Owned by @org/gemm, dev@example.org" in fetch(address + page)[1]
        figures = Figures(fetch(f"{address}/metrics")[1])
    assert figures.one("owner_failing_tests", owner="@org/gemm") == 1
    assert figures.one("owner_new_failures", owner="@org/gemm") == 1
    assert figures.all("owner_failing_tests", owner="@flat") == []


@pytest.mark.parametrize("content", [b"* @a \xff", b"t/[a @a", b"#" * (4 << 20)], ids=range(3))
def test_a_file_that_cannot_be_used_is_named_and_changes_no_verdict(tmp_path, content):
    owners, (incident,) = stored(tmp_path, content)
    assert not owners
    assert incident.effect == "pass" and ".github/CODEOWNERS is not used" in incident.message
