"""One project through the command line, on a cluster that `ray start` made.

CI runs this folder twice: with the newest dependencies, and in `.ci/lowest` with the lowest ones.
So it imports nothing but gpumatrix's own dependencies. A feature that brings a new dependency
needs a step here that uses it.
"""

import json
from xml.etree import ElementTree

import pytest
from alembic import command

from gpumatrix.pool import ray_release
from gpumatrix.store import versions
from gpumatrix.store.database import Database
from gpumatrix.store.location import Location
from tests.clusters import started_by_ray
from tests.gate.projects import CLOCK, USE_THE_CLOCK, GitProject, findings
from tests.projects import Project
from tests.report.helpers import Figures, cli, fetch, serve_command
from tests.store.servers import postgres

MATRIX = """
    version: 1
    suites:
      ops: {paths: [test_ops.py]}
    rules:
      - id: known
        tests: "*test_known*"
        when: {hardware: L4}
        expect: fail
        reason: Not ported.
"""
TESTS = """
    import os, pytest, clock, kernel

    @pytest.mark.parametrize("n", range(2))
    def test_sum(n): assert kernel.add(n, 0) == n
    def test_known(): assert False
    def test_wrong(): assert kernel.add(1, 1) == 3
    def test_crash(): os.abort()
    @pytest.mark.skip(reason="no need")
    def test_skipped(): pass
    def test_speed(gpu_benchmark): gpu_benchmark(lambda: clock.work(kernel.COST))
"""
FILES = {
    "hardware_matrix.yaml": MATRIX,
    "test_ops.py": TESTS,
    "kernel.py": "COST = 1\ndef add(a, b): return a + b",
    "clock.py": CLOCK,
    "conftest.py": USE_THE_CLOCK,
    ".gpumatrixignore": "*.key",
}
OUTCOMES = {
    "test_sum[0]": "passed",
    "test_sum[1]": "passed",
    "test_known": "xfailed",
    "test_wrong": "failed",
    "test_crash": "crashed",
    "test_skipped": "skipped",
    "test_speed": "passed",
}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    with started_by_ray(folder, "L4=1", gpus=1) as cluster:
        repo = GitProject(Project(folder).join(cluster))
        repo.commit(FILES)
        yield repo
        repo.project.close()


@pytest.fixture(scope="module")
def database():
    with postgres("secret") as url:
        yield first_schema(f"{url}/postgres")


def first_schema(location):
    """The store as the first release made it, so that the next command must migrate it."""
    database = Database(Location.parse(location), 10)
    with database.writing() as connection:
        command.upgrade(versions.alembic_config(connection), versions.REVISIONS[0])
    database.close()
    return location


@pytest.fixture(scope="module")
def ran(repo, database):
    return repo.project.run("--store", database, "--hardware", "L4")


def test_a_run_on_a_joined_cluster(ran):
    assert (ran.code, ran.outcomes()) == (1, OUTCOMES)
    assert ran.out.startswith("Run 1") and "(raylet)" not in ran.out + ran.err
    assert ("checks no token" in ran.err) != ray_release.installed().has_tokens


def test_its_reports_from_postgresql(ran, database, tmp_path):
    kinds = ("json", "junit", "markdown", "html")
    files = [f"--{kind}={tmp_path / kind}" for kind in kinds]
    assert cli("report", "--store", database, "--exit-code", *files)[0] == 1
    assert json.loads((tmp_path / "json").read_text())["results"] == ran.results
    assert len(ElementTree.parse(tmp_path / "junit").findall(".//testcase")) == len(OUTCOMES)
    assert all("test_wrong" in (tmp_path / kind).read_text() for kind in kinds)
    code, table = cli("export", "--store", database, "--simulated", "--table", "results")
    assert (code, "test_crash" in table) == (0, True)


def test_its_pages_and_metrics(ran, database):
    with serve_command("--store", database, "--simulated") as (_, said):
        address = said["metrics"].removesuffix("/metrics")
        pages = {
            path: fetch(address + path)
            for path in ("/", "/?run=1", "/benchmarks", "/pool", "/metrics")
        }
    assert {status for status, _ in pages.values()} == {200}
    assert "test_wrong" in pages["/?run=1"][1]
    assert sum(Figures(pages["/metrics"][1]).all("tests", outcome="passed")) == 3


def test_the_gate_with_a_store_in_a_folder(ran, repo, tmp_path):
    store = first_schema(str(tmp_path))
    repo.git("checkout", "-q", "-b", "topic")
    repo.commit({"kernel.py": "COST = 2\ndef add(a, b): return a * b"})
    gate = repo.gate("--store", store, "--", "-k", "sum or speed", hardware="L4")
    assert gate.code == 1
    assert findings(gate) == {"test_sum[1]": "new_failure", "test_speed": "slower"}


def test_absent_hardware_is_asked_for_and_waited_for(ran, repo):
    waited = repo.project.run("--hardware", "H100", "--wait", 3)
    assert waited.code == 3
    assert [incident["hardware"] for incident in waited.incidents("missing_hardware")] == ["H100"]
    assert "Traceback" not in waited.err
