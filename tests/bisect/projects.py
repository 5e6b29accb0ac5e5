"""What the tests of bisection share."""

import json

from gpumatrix.store import Store
from tests.history.nights import night, result


def project(paths):
    matrix = {
        "version": 1,
        "suites": {"s": {"paths": paths, "setup": "sh build.sh"}},
        "profiles": {"nightly": {"hardware": ["cpu"], "bisect_budget": 600}},
        "gate": {"alpha": 0.3},  # the clock of the tests has too little noise to need many pairs
    }
    return {"hardware_matrix.yaml": json.dumps(matrix), "build.sh": "true"}


def earlier(repo, *nights):
    """Write nightlies into the project's store, each given as its commit and its results."""
    with Store.open(str(repo.path / ".gpumatrix")) as store:
        for commit, *results in nights:
            night(store, *results, commit=commit, profile="nightly", branch="main")


def failed(test, cause="failed: no", **fields):
    return result(test, "failed", fails_run=True, cause=cause, **fields)
