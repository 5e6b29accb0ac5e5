"""A failure that is no test's blocks if it is new, and only then."""

import pytest

from tests.gate.test_failures import SIDES, rules

pytestmark = pytest.mark.cpu_only


CRASH = "import atexit, os, lib\nif {}: atexit.register(os.abort)"
STATUS = "import lib\ndef pytest_sessionfinish(session):\n    if {}: session.exitstatus = 1"
ON_HEAD = "lib.SIDE == 'head'"
CONFTESTS = {
    "new_crash": CRASH.format(ON_HEAD),
    "old_crash": CRASH.format(True),
    "new_status": STATUS.format(ON_HEAD),
    "old_status": STATUS.format(True),
}


def test_crashes_at_exit_and_exit_statuses(repo):
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    suites = {name: {"paths": [name], "env": env} for name in CONFTESTS}
    files = rules(suites=suites, gate={"alpha": 0.4})
    for name, conftest in CONFTESTS.items():
        files |= {f"{name}/conftest.py": conftest, f"{name}/test_a.py": "def test_a(): pass"}
    repo.branch(SIDES[0] | files, SIDES[1])
    options = ["--fix-search=0", "--workers-per-device=1"]
    ran = repo.gate(*options, "--rerun-budget=600")
    assert {each["suite"]: each["kind"] for each in ran.report["findings"]} == {
        "new_crash": "new_failure",
        "old_crash": "broken_on_base",
        "new_status": "new_failure",
        "old_status": "broken_on_base",
    }, ran
    failing = {each["suite"] for each in ran.report["incidents"] if each["effect"] != "pass"}
    assert (ran.code, failing) == (1, {"new_crash", "new_status"})
    assert "No rule can excuse it" in ran.out and "add a rule" not in ran.out
