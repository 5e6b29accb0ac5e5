"""Tests that ran on the base, and that a change keeps from running."""

import json

import pytest

from tests.gate.projects import GitProject, findings
from tests.gate.test_failures import SIDES, rule, rules

TESTS = """
    import lib, pytest

    def test_kept(): pass
    @pytest.mark.skipif(lib.SIDE == "head", reason="<b>unsupported</b>")
    def test_new_skip(): pass
    def test_old_skip(): pytest.skip("never")
    def test_ruled_out(): pass
    def test_deselected(): pass
    def test_new_xfail(): lib.SIDE == "head" and pytest.xfail("unsupported")
    def test_old_xfail(): pytest.xfail("never")
"""
IMPORTING = "import lib, pytest\npytest.importorskip('os' if lib.SIDE == 'base' else 'absent')\n"


def one_test(name, body="pass"):
    return f"import pytest\ndef {name}(): {body}"


def suites(args=(), hardware=("L4", "B200")):
    unit = {"paths": ["unit"], "args": args, "hardware": ["L4"]}
    return {
        "unit": unit,
        "wide": {"paths": ["wide", "unit/test_twice.py"], "hardware": hardware},
        "off": {"paths": ["off"], "hardware": ["L4"]},
    }


@pytest.fixture(scope="module")
def ran(shared_project):
    base = rules(suites=suites(), profiles={"pr": {}}, gate={"block_no_longer_run": True}) | {
        "unit/test_a.py": TESTS,
        "unit/test_import.py": IMPORTING + one_test("test_import"),
        "unit/test_gone.py": one_test("test_deleted"),
        "unit/test_idle.py": one_test("test_deleted_skip", "pytest.skip()"),
        "unit/test_here.py": one_test("test_moved"),
        "unit/test_twice.py": one_test("test_deselected_in_one_suite"),
        "wide/test_w.py": one_test("test_wide"),
        "off/test_o.py": one_test("test_off"),
    }
    head = rules(
        rule("test_ruled_out", expect="skip"),
        suites=suites(["-k", "not deselected"], ["L4"]),
        profiles={"pr": {"suites": ["unit", "wide"]}},
    )
    head |= dict.fromkeys(["unit/test_gone.py", "unit/test_idle.py", "unit/test_here.py"])
    repo = GitProject(shared_project)
    repo.branch(SIDES[0] | base, SIDES[1] | head | {"unit/test_there.py": one_test("test_moved")})
    outputs = [f"--{kind}={shared_project.notes / kind}" for kind in ("markdown", "html")]
    options = ["--profile=pr", "--fix-search=0", "--workers-per-device=1", *outputs]
    return repo.gate(*options, hardware="L4,B200")


def test_each_way_of_running_less_is_a_finding(ran):
    lost = ["test_new_skip", "test_ruled_out", "test_deselected", "test_import", "test_deleted"]
    lost += ["test_off", "test_new_xfail", twice := "test_deselected_in_one_suite"]
    assert findings(ran, "L4") == dict.fromkeys(lost, "no_longer_run"), ran
    assert findings(ran, "B200") == dict.fromkeys(["test_wide", twice], "no_longer_run")


def test_a_change_cannot_turn_the_key_off_for_its_own_gate(ran):
    assert ran.code == 1, ran
    assert "turns `block_no_longer_run` off" in ran.out


def test_every_output_shows_them(ran, shared_project):
    markdown, page = ((shared_project.notes / kind).read_text() for kind in ("markdown", "html"))
    for text in (ran.out, markdown, page):
        assert "No longer run (blocks)" in text
        assert "the matrix no longer runs suite off on L4" in text
    assert "<b>unsupported" in json.dumps(ran.report["findings"])
    assert "<b>unsupported" not in page
