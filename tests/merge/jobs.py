"""Bundles that are written without running anything, and a checkout in which to merge them."""

import itertools
import uuid
from dataclasses import replace

from gpumatrix.analysis.shards import Checksum, Shard
from gpumatrix.engine.git import git
from gpumatrix.engine.sharding import Division
from gpumatrix.matrix import Matrix, load_matrix
from gpumatrix.model import Run, Target, Verdict
from gpumatrix.workflows.merge.archive import write_bundle
from gpumatrix.workflows.merge.expected import matrix_digest
from gpumatrix.workflows.merge.manifest import Manifest, Part
from gpumatrix.workflows.merge.merged_run import Merge, MergeRequest
from tests.store.samples import T0, result

MATRIX = """
version: 1
suites: {unit: {}}
profiles: {nightly: {hardware: [L4, H100]}, anywhere: {}}
"""
TESTS = [f"t.py::test_{letter}" for letter in "abcd"]


def target(hardware):
    return Target("unit", "default", hardware)


class Checkout:
    def __init__(self, folder, store):
        self.folder, self.root, self.store = folder, folder / "project", store
        self.root.mkdir()
        (self.root / "hardware_matrix.yaml").write_text(MATRIX)
        self.matrix = load_matrix(self.root / "hardware_matrix.yaml")
        git(self.root, "init", "-qb", "main")
        git(self.root, "add", ".")
        git(self.root, "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-qm", "a")
        self.commit = git(self.root, "rev-parse", "HEAD")
        self._numbers = itertools.count()

    def job(self, hardware, shard="1/1", tests=None, outcomes=(), *, run=(), job=(), **more):
        """``run`` and ``job`` change the manifest. Other names are sections, or ``finished``."""
        shard, number, outcomes = Shard.parse(shard), next(self._numbers), dict(outcomes)
        tests = TESTS[shard.number - 1 :: shard.total] if tests is None else tests
        division = Division(Checksum.of(more.pop("collected", TESTS)), Checksum.of(tests))
        part = Part(target(hardware), shard, len(tests), division, more.pop("finished", True))
        results = [result(test, outcomes.get(test[-1], "passed"), hardware) for test in tests]
        record = Run(
            profile="nightly",
            commit=self.commit,
            branch="main",
            started=T0 + number,
            finished=T0 + 60 + number,
            verdict=Verdict.FAIL if any(r.fails_run for r in results) else Verdict.PASS,
            hardware=(hardware,),
            uuid=str(uuid.uuid4()),
        )
        manifest = Manifest(
            replace(record, **dict(run)),
            matrix=matrix_digest(self.root, self.matrix),
            parts=[part],
            expected=[target("L4"), target("H100")],
        )
        path = self.folder / f"{number}.zip"
        write_bundle(path, replace(manifest, **dict(job)), {"results": results, **more})
        return path

    def jobs(self, **more):
        return [self.job(name, **more) for name in ("L4", "H100")]

    def merge(self, *bundles, outside=False, **options):
        """``outside`` merges in a folder that has neither git nor a matrix."""
        root, matrix = (self.folder, Matrix()) if outside else (self.root, self.matrix)
        request = MergeRequest(bundles=bundles, root=root, matrix=matrix, **options)
        return Merge(request).store(self.store)[0]

    def said(self, run):
        return "\n".join(incident.message for incident in self.store.incidents(run.id))

    def history(self):
        return [run.id for run in self.store.runs() if run.counts_as_history]
