"""All tables. A change to one needs a migration, and its name in ``versions.REVISIONS``.

The large tables are ordered by run first, so a question about some runs costs the same however
many others there are. Ask ``tallies`` for counts, and reach ``results`` by run and test or by
run and outcome. Columns marked JSON are text, which both databases keep exactly as given.

Pruning empties ``results``, ``attempts``, ``fingerprints`` and ``inputs`` for a run.
"""

from gpumatrix.store.schema.columns import metadata
from gpumatrix.store.schema.of_history import acceptances, bisections, series
from gpumatrix.store.schema.of_kernels import kernel_texts, kernel_uses, winners
from gpumatrix.store.schema.of_results import (
    TEST_COLUMNS,
    attempts,
    durations,
    facts,
    measurements,
    results,
    tallies,
    tests,
)
from gpumatrix.store.schema.of_runs import (
    artifact_contents,
    comparisons,
    devices,
    findings,
    fingerprints,
    incidents,
    inputs,
    owners,
    planned,
    runs,
    suite_artifacts,
)

__all__ = [
    "TEST_COLUMNS",
    "acceptances",
    "artifact_contents",
    "attempts",
    "bisections",
    "comparisons",
    "devices",
    "durations",
    "facts",
    "findings",
    "fingerprints",
    "incidents",
    "inputs",
    "kernel_texts",
    "kernel_uses",
    "measurements",
    "metadata",
    "owners",
    "planned",
    "results",
    "runs",
    "series",
    "suite_artifacts",
    "tallies",
    "tests",
    "winners",
]
