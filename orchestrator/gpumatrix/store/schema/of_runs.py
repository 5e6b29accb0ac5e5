"""A run's own record, and what it says beside its results."""

from __future__ import annotations

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    false,
    true,
)

from gpumatrix.model import DEFAULT_VARIANT
from gpumatrix.model.autotune import Autotune
from gpumatrix.store.schema.columns import added, key, metadata, required, serial

runs = Table(
    "runs",
    metadata,
    serial(),
    required("kind"),
    Column("profile", Text),
    required("partial", Boolean),
    required("simulated", Boolean),
    Column("commit", Text),
    Column("branch", Text),
    required("dirty", Boolean),
    Column("base_commit", Text),
    required("started", Double),
    required("heartbeat", Double),
    Column("finished", Double),
    Column("verdict", Text),
    required("interrupted", Boolean),
    required("pruned", Boolean),
    required("changes", Integer),  # rises with each write of results, for readers that cache
    required("hardware"),  # JSON
    required("suites"),  # JSON
    required("time_spent"),  # JSON
    required("request"),  # JSON
    required("rules"),  # JSON
    added("variants", f'["{DEFAULT_VARIANT}"]'),  # JSON
    added("uuid", ""),
    Column("main_branch", Text),
    Column("default_branch", Text),
    added("takeovers", "0", Integer),  # rises when a driver resumes the run
    added("autotune", str(Autotune.FULL)),
    Column("gpu_seconds", Text),  # JSON
    Index("runs_by_uuid", "uuid", unique=True),
    Index("runs_by_kind", "kind", "id"),
    Index("runs_by_verdict", "kind", "verdict", "id"),
    # All that ``track_queries`` reads, so that it never touches the wide rows.
    Index(
        "runs_by_track",
        *("kind", "simulated", "profile", "branch", "partial", "interrupted", "dirty", "verdict"),
        *("main_branch", "default_branch"),
    ),
    Index("runs_by_commit", "commit"),
    Index("runs_by_finished", "finished", "heartbeat"),
    sqlite_autoincrement=True,  # a number is never given twice
)

planned = Table(
    "planned",
    metadata,
    key("run_id"),
    key("suite", Text),
    key("variant", Text),
    key("hardware", Text),
    required("tests", Integer),
    added("collected", true(), Boolean),  # until it is, the number of its tests is unknown
)

#: What a target's results depend on. Nodes that differ give it several rows.
fingerprints = Table(
    "fingerprints",
    metadata,
    key("run_id"),
    key("suite", Text),
    key("variant", Text),
    key("hardware", Text),
    key("digest", BigInteger),
    required("parts"),  # JSON
)

#: What the tests of a target depended on, or why a gate ran them. See ``store.inputs.Part``.
inputs = Table(
    "inputs",
    metadata,
    key("run_id"),
    *(key(name, Text) for name in ("suite", "variant", "hardware", "kind", "name")),
    required("data"),
)

#: From CODEOWNERS, for each file that has a result.
owners = Table(
    "owners",
    metadata,
    key("run_id"),
    key("suite", Text),
    key("file", Text),
    key("owner", Text),
)

devices = Table(
    "devices",
    metadata,
    key("run_id"),
    key("id", Text),
    required("hardware"),
    required("node"),
    required("index", Integer),
    required("name"),
    Column("uuid", Text),
    Column("memory", BigInteger),
    Column("driver", Text),
    required("simulated", Boolean),
    Column("vendor", Text),
    Column("arch", Text),
    added("one_process", false(), Boolean),
    added("workers", "1", Integer),
)

incidents = Table(
    "incidents",
    metadata,
    serial(),
    required("run_id", Integer),
    required("kind"),
    required("effect"),
    Column("hardware", Text),
    Column("suite", Text),
    Column("device", Text),
    Column("test", Text),
    required("message"),
    required("log"),
    Column("variant", Text),
    Index("incidents_by_run", "run_id"),
)

findings = Table(
    "findings",
    metadata,
    serial(),
    required("run_id", Integer),
    required("kind"),
    required("test"),
    required("hardware"),
    required("suite"),
    required("message"),
    added("variant", DEFAULT_VARIANT),
    added("cause", ""),
    Index("findings_by_run", "run_id"),
)

comparisons = Table(
    "comparisons",
    metadata,
    serial(),
    required("run_id", Integer),
    required("test"),
    required("hardware"),
    required("suite"),
    required("name"),
    required("verdict"),
    # An interval from too few pairs is unbounded; NULL stands for "not a number".
    *(Column(name, Double) for name in ("ratio", "low", "high", "base_seconds", "head_seconds")),
    required("pairs", Integer),
    required("flags"),  # JSON
    added("variant", DEFAULT_VARIANT),
    Index("comparisons_by_run", "run_id"),
)

#: The files that a run's tests and suites have left. Pruned with the run.
artifact_contents = Table(
    "artifact_contents",
    metadata,
    key("run_id"),
    key("digest", Text),
    required("size", BigInteger),
    required("data", LargeBinary),
    Index("artifact_contents_by_digest", "digest"),
)

suite_artifacts = Table(
    "suite_artifacts",
    metadata,
    key("run_id"),
    key("key", BigInteger),  # of target, node and name
    *(required(name) for name in ("suite", "variant", "hardware", "node", "name")),
    required("size", BigInteger),
    Column("digest", Text),
    required("left_out"),
)
