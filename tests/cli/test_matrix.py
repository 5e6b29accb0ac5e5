import json
from pathlib import Path

import pytest

from gpumatrix.matrix import load_matrix
from tests.matrix.samples import rules_text
from tests.report.helpers import cli

ROOT = Path(__file__).parents[2]
TESTS = """
import os, pytest

SIZES = [512, 640] + [1024] * (os.environ["GPUMATRIX_HARDWARE"] == "B200")

@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("K", SIZES)
def test_mm(K, fast, hardware):
    assert (hardware, K) != ("B200", 640), f"{K} is no multiple of 512"
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    """Runs a command that needs no pool, in this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpumatrix.devices.discovery.discover", list)
    return cli


def test_init_writes_a_matrix_that_passes_and_never_overwrites(here, tmp_path):
    assert here("check")[0] == 2
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/test_a.py").touch()
    assert here("init")[0] == here("check")[0] == 0
    path = tmp_path / "hardware_matrix.yaml"
    assert load_matrix(path).suites["tests"].paths == ("tests",)
    path.write_text(edited := path.read_text().replace("\n#  ", "\n  "))
    assert here("init")[0] == 2
    assert here("init", "--schema")[0] == 0
    assert path.read_text() == edited
    assert len(load_matrix(path).rules) == 1
    assert "$schema" in json.loads((tmp_path / "hardware_matrix.schema.json").read_text())


@pytest.mark.parametrize(
    ("rule", "code", "text"),
    [
        ("expect: fail", 0, "1 rule, no problems (without collecting tests)"),
        ("expect: fail, expires: 2001-01-01", 1, "m.yaml:3: rule 'r0': expired on 2001-01-01"),
        ("expect: fial", 2, "m.yaml:3: rule 'r0': unknown expectation 'fial'"),
    ],
)
def test_check_without_collecting(here, tmp_path, rule, code, text):
    (tmp_path / "m.yaml").write_text(rules_text(f"tests: a, {rule}"))
    found = here("check", "--no-collect", "--matrix", "m.yaml")
    assert found[0] == code
    assert text in found[1]


def test_explain_with_given_facts(here, tmp_path):
    rule = "tests: '*', params: {K: 1}, when: {family: ada, torch: '<2.7'}, expect: skip"
    (tmp_path / "hardware_matrix.yaml").write_text(rules_text(rule))
    asked = "explain", "a.py::t", "--param", "K=1", "--hardware"
    assert "\napplies: r0" in here(*asked, "l4", "--fact", "torch=2.6")[1]
    assert "\nno rule applies:" in here(*asked, "l4", "--fact", "torch=2.7")[1]
    for wrong in (["L5"], ["L4", "--fact", "troch=2"], ["L4", "--fact", "torch=new"]):
        assert here(*asked, *wrong)[0] == 2


def test_the_projects_own_matrix_is_sound(here, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert here("check", "--no-collect")[0] == 0


def test_check_collects_on_each_hardware_of_the_pool(joined, cluster):
    matrix = rules_text(
        "tests: '*test_mm*', params: {K: 1024}, when: {hardware: B200}, expect: skip",
        "tests: 'test_a.py::test_nm[*]', expect: fail",
        "tests: 'test_a.py::test_amd', when: {vendor: amd}, expect: fail",
    )
    joined.write({"test_a.py": TESTS, "hardware_matrix.yaml": matrix})
    ran = joined.run("--address", cluster.address, command="check")
    assert ran.code == 1, ran
    assert "r0" not in ran.out
    assert ":4: rule 'r1': 'test_a.py::test_nm[*]' matches no collected test\n" in ran.out
    assert "did you mean 'test_a.py::test_mm[*]'" in ran.out
    assert ":5: note: rule 'r2'" in ran.out
    assert "1 problem (6 tests on simulated B200, simulated L4, cpu)" in ran.out


def test_a_suggested_rule_can_be_pasted_and_explained(joined):
    joined.write({"test_a.py": TESTS})
    assert joined.run("--hardware", "L4,B200", "--retries", "0").code == 1
    told = joined.run("--simulated", command="history").out
    joined.write({"hardware_matrix.yaml": "version: 1\nrules:\n" + told[told.index("  - id:") :]})
    ran = joined.run("--hardware", "L4,B200")
    assert ran.code == 0, ran
    assert [r["outcome"] for r in ran.results if r["rule"]] == ["xfailed"] * 2
    explained = joined.run("test_a.py::test_mm[640-True]", "--hardware", "B200", command="explain")
    assert "params: K=640, fast=True\n\napplies: b200-mm-fail" in explained.out, explained
