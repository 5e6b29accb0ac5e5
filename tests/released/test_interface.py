"""A program, a script or a dashboard that was written for the release keeps working."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.gate.projects import GitProject
from tests.released import observe
from tests.released.comparing import keys, lost
from tests.released.stores import kept, restore

RELEASED = kept("interface.json.gz")
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def today():
    return json.loads(json.dumps(observe.interface()))


def breaks(old, new, name):
    """The ways in which a call or an attribute that worked would not."""
    if "positional" in old:
        if new.get("positional", [])[: len(old["positional"])] != old["positional"]:
            yield f"{name} took {old['positional']}, and takes {new.get('positional')}"
        yield from (f"{name} lost {n}" for n in old["keywords"] if n not in new.get("keywords", ()))
        yield from (
            f"{name} needs {n}" for n in new.get("required", ()) if n not in old["required"]
        )
        yield from lost(old["defaults"], new.get("defaults"), name)
    yield from lost(old.get("values"), new.get("values"), name)
    for member, described in old.get("members", {}).items():
        if member in new["members"]:
            yield from breaks(described, new["members"][member], f"{name}.{member}")
        else:
            yield f"{name}.{member} is gone"


@pytest.mark.parametrize("module", RELEASED["names"])
def test_functions_and_classes_take_what_they_took(today, module):
    old, new = RELEASED["names"][module], today["names"][module]
    assert [problem for name in old for problem in breaks(old[name], new[name], name)] == []


def test_commands_and_flags(today):
    """Only the listed changes are allowed, and every released command line still works."""
    assert list(lost(RELEASED["commands"], today["commands"])) == [
        "/bisect/required was ['--good'], and is []",  # --run needs none
        "/bisect/flags/--store/variable was None, and is 'GPUMATRIX_STORE'",  # it was ignored
    ]


def test_matrix_keys(today):
    assert set(RELEASED["matrix"]) - set(today["matrix"]) == set()


def test_the_paths_that_the_release_named():
    named = """
        orchestrator/gpumatrix/matrix/hardware_matrix.schema.json
        orchestrator/gpumatrix/store/tables.py orchestrator/gpumatrix/store/migrations/versions
        dashboards/generate.py dashboards/prometheus/rules.yml dashboards/grafana/provisioning
        deploy/compose/compose.yaml deploy/kuberay/raycluster.yaml deploy/ray-node.sh
        deploy/github/gate.yml deploy/github/nightly.yml deploy/systemd/gpumatrix-node.service
    """
    assert [path for path in named.split() if not (ROOT / path).exists()] == []
    printed = subprocess.check_output([sys.executable, "-m", "gpumatrix.matrix.schema"])
    assert "rules" in json.loads(printed)["properties"]


def test_every_metric_keeps_its_labels(today):
    for name, labels in RELEASED["metrics"].items():
        assert set(labels) <= set(today["metrics"][name]), name


def test_addresses_answer_and_series_keep_their_identity(tmp_path):
    def series(samples):
        """To Prometheus, an empty label is none."""
        return {(name, *sorted(p for p in labels.items() if p[1])) for name, labels, _ in samples}

    released = kept("sqlite.json.gz")
    served = observe.served(restore(str(tmp_path)), released["addresses"])
    # The release counted runs of another branch under the profile's own name.
    nightly = [one for one in released["samples"] if one[1].get("profile") != "quick"]
    assert series(nightly) - series(served["samples"]) == set()
    values = {min(series([one])): one[2] for one in served["samples"]}
    exact = [one for one in nightly if one[1].get("profile") == "nightly"]
    assert [one for one in exact if values[min(series([one]))] != pytest.approx(one[2])] == []


def test_the_json_of_pool_and_bisect(joined):
    repo, released = GitProject(joined), kept("documents.json")
    repo.branch({"test_a.py": "def test_a(): pass"}, {"test_a.py": "def test_a(): assert 0"})
    assert keys(released["pool"]) - keys(joined.run(command="pool").report) == set()
    found = repo.bisect("test_a.py::test_a", "--good=main")
    assert keys(released["bisect"]) - keys(found.report) == set()
