"""A stored run speaks for the base only if its fingerprint proves that, and never blocks."""

import pytest

from tests.gate.projects import findings

pytestmark = pytest.mark.cpu_only


TESTS = """
import os, lib

def test_weights(): assert not (NOTES / "outage").exists(), "no weights"
def test_scan(): lib.scan()
"""
SCAN = "import os\ndef scan():\n    if {}: raise NotImplementedError('scan')"


def test_a_nightly_with_other_variables_excuses_nothing_and_an_outage_blocks_nothing(repo):
    files = {"test_a.py": TESTS, "lib.py": SCAN.format("os.environ.get('INTERPRET')")}
    repo.commit(files | {"pytest.ini": "[pytest]\npythonpath = ."})
    matrix = repo.project.notes / "matrix.yaml"
    matrix.write_text("version: 1\nsuites: {unit: {paths: [test_a.py], env: {}}}")
    options = ["--matrix", matrix]
    assert repo.project.run("--hardware=cpu", *options).code == 0
    plain = matrix.read_text()
    matrix.write_text(plain.replace("env: {}", "env: {INTERPRET: '1'}"))
    assert repo.project.run("--hardware=cpu", *options).code == 1
    matrix.write_text(plain)
    (repo.project.notes / "outage").touch()
    repo.write({"lib.py": SCAN.format(True)})
    ran = repo.gate(*options)
    assert findings(ran) == {"test_scan": "new_failure", "test_weights": "broken_on_base"}
