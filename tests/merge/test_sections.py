"""Whatever the store keeps of a run has to travel in its bundle."""

import math
import time
from dataclasses import fields, replace

from sqlalchemy import select

from gpumatrix.model import (
    Comparison,
    Device,
    Finding,
    FindingKind,
    Fingerprint,
    Incident,
    IncidentKind,
    Measurement,
    Run,
)
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.compiling import KernelText, KernelUses, TargetUses, Use
from gpumatrix.model.failure import FailureSignature, Frame
from gpumatrix.model.files import Artifact, SuiteArtifact
from gpumatrix.model.findings import Speed
from gpumatrix.model.kernels import KernelId
from gpumatrix.model.owners import Ownership
from gpumatrix.model.results import Discount
from gpumatrix.model.tuning import Winner
from gpumatrix.store import Store, inputs, tables
from gpumatrix.workflows.merge import sections
from gpumatrix.workflows.merge.expected import Choice
from tests.merge.jobs import TESTS, target
from tests.store.samples import add_run, result

# How ``Merge._new_run`` gets each field. A new one is taken from the first job: is that right?
OF_ALL_JOBS = "kind profile simulated commit base_commit autotune rules"
COMBINED = """partial dirty started heartbeat finished verdict interrupted hardware suites variants
time_spent gpu_seconds request"""
OF_THE_MERGE = "id uuid branch main_branch default_branch"
# Each store gives these its own values.
NOT_COPIED = ("inputs.name", "results.reused", "kernel_texts.recorded")


def samples():
    """Records for each section, which between them leave no column empty."""
    place, timed = target("H100"), Measurement(1e-3, "mm", (1e-3,), 2.0, 3.0, "fp8", roofline=0.5)
    file = Artifact("dump.pt", 4, "0" * 64)
    failed = result(TESTS[0] + "\0", "failed", rule="r", polluter=TESTS[1], measurements=[timed])
    first = failed.attempts[0]
    facts = replace(first.facts, **dict.fromkeys(tables.facts.columns.keys()[3:], "1"))
    signature = FailureSignature.of("AssertionError", "off by 3", [Frame("test_a", "assert x")])
    attempt = replace(first, facts=facts, signature=signature, artifacts=(file,))
    failed = replace(failed, attempts=(replace(attempt, discounted=Discount.KILLED), attempt))
    kernel = KernelText("{}")
    use = Use(kernel.digest, kernel.digest, (("A", "1"),), False, (Autotune.FIRST,), 0.5)
    used = KernelUses(TESTS[0], (use,), (), None)
    return {
        "devices": [
            Device("a:0", "H100", "a", 0, "n", "u", 1 << 36, "580", False, "nvidia", "sm_90")
        ],
        "incidents": [Incident.on(place, IncidentKind.BAD_CARD, "m", device="a:0", test="t")],
        "findings": [Finding(FindingKind.FLAKY, TESTS[0], "H100", "unit", "m")],
        "comparisons": [
            Comparison(TESTS[0], "H100", "unit", "mm", Speed.SAME, 1, 0, math.inf, 1, 1, 2, ("f",))
        ],
        "results": [failed, *map(result, TESTS[1:])],
        "fingerprints": [sections.TargetFingerprint(place, Fingerprint(tree={"a": "b"}))],
        "owners": [Ownership("unit", "t.py", "@kernels")],
        "contents": [b"\0\n\xff", b""],
        "artifacts": [SuiteArtifact(place, "a", file)],
        "reasons": [sections.ReasonsToRun(place, {TESTS[0]: "changed"})],
        "recordings": [inputs.Part(place, inputs.PartKind.RECORDING, "name", "data")],
        "kernels": [kernel],
        "kernel_uses": [TargetUses(place, False, Autotune.FULL, time.time(), used)],
        "winners": [Winner("H100", "default", KernelId("ops", "mm"), "key", "config")],
    }


def test_every_table_and_every_field_of_a_run_is_accounted_for():
    held = {table for section in sections.SECTIONS for table in section.tables}
    missing = {
        table.name for table in {*tables.metadata.tables.values()} - held - {*sections.REBUILT}
    }
    assert not missing, "add a Section to workflows/merge/sections.py, and a sample to this file"
    known = {*OF_ALL_JOBS.split(), *COMBINED.split(), *OF_THE_MERGE.split()}
    assert {field.name for field in fields(Run)} == known
    assert set(tables.runs.columns.keys()) - known == {"pruned", "changes", "takeovers"}


def test_every_column_arrives_unchanged(checkout, tmp_path):
    def rows(store, table):
        columns = [c for c in table.columns if str(c) not in NOT_COPIED]
        with store.reading() as connection:
            return sorted(map(tuple, connection.execute(select(*columns))), key=repr)

    records = samples()
    with Store.open(str(tmp_path / "job")) as job:
        run = add_run(job, [])
        for section in sections.SECTIONS:
            section.write(job, run.id, records[section.name])
        bundle = checkout.job("H100", **{s.name: s.read(job, run.id) for s in sections.SECTIONS})
        checkout.merge(bundle, choice=Choice(hardware=["H100"]))
        for table in {table for section in sections.SECTIONS for table in section.tables}:
            sent = rows(job, table)
            assert rows(checkout.store, table) == sent != [], table.name
            assert all(set(column) != {None} for column in zip(*sent, strict=True)), table.name
