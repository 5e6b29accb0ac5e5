"""The schema. A change here needs a migration, and its name in ``versions.REVISIONS``.

The large tables are ordered by run first, so a question about some runs costs the same however
many others there are. Ask ``tallies`` for counts, and reach ``results`` by run and test or by
run and outcome. Columns marked JSON are text, which both databases keep exactly as given.

Pruning empties ``results``, ``attempts``, ``fingerprints`` and ``inputs`` for a run.
"""

from __future__ import annotations

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    true,
)

from gpumatrix.model import DEFAULT_VARIANT
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.tracks import DEFAULT_PROFILE, NO_BRANCH

metadata = MetaData()


def _key(name: str, kind: Any = Integer) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _serial() -> Column[Any]:
    return Column("id", Integer, primary_key=True)


def _required(name: str, kind: Any = Text) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _added(name: str, default: Any, kind: Any = Text) -> Column[Any]:
    """A column that a migration has added, and the value that it gave to the older rows."""
    return Column(name, kind, nullable=False, server_default=default)


runs = Table(
    "runs",
    metadata,
    _serial(),
    _required("kind"),
    Column("profile", Text),
    _required("partial", Boolean),
    _required("simulated", Boolean),
    Column("commit", Text),
    Column("branch", Text),
    _required("dirty", Boolean),
    Column("base_commit", Text),
    _required("started", Double),
    _required("heartbeat", Double),
    Column("finished", Double),
    Column("verdict", Text),
    _required("interrupted", Boolean),
    _required("pruned", Boolean),
    _required("changes", Integer),  # rises with each write of results, for readers that cache
    _required("hardware"),  # JSON
    _required("suites"),  # JSON
    _required("time_spent"),  # JSON
    _required("request"),  # JSON
    _required("rules"),  # JSON
    _added("variants", f'["{DEFAULT_VARIANT}"]'),  # JSON
    _added("uuid", ""),
    Column("main_branch", Text),
    Column("default_branch", Text),
    _added("takeovers", "0", Integer),  # rises when a driver resumes the run
    _added("autotune", str(Autotune.FULL)),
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

#: A test of a suite in one variant. With a hardware, its id is a ``ResultKey``.
tests = Table(
    "tests",
    metadata,
    _serial(),
    # From ``rows.test_digest``: a node id may be too long for PostgreSQL to index.
    _required("digest", BigInteger),
    _required("suite"),
    _required("name"),
    Column("exact", Text),  # JSON; only where the node id had to be escaped to give ``name``
    _added("variant", DEFAULT_VARIANT),
    Index("tests_by_digest", "digest", unique=True),
)

#: What ``rows.to_result`` reads after the columns of ``results``.
TEST_COLUMNS = (tests.c.suite, tests.c.variant, tests.c.name, tests.c.exact)

results = Table(
    "results",
    metadata,
    _key("run_id"),
    _key("test_id"),
    _key("hardware", Text),
    _required("outcome"),
    _required("fails_run", Boolean),
    _required("duration", Double),
    Column("rule", Text),
    _required("cause"),
    Column("polluter", Text),
    _required("params"),  # JSON
    _required("message"),
    _added("confirmed", true(), Boolean),
    _added("autotune", str(Autotune.FULL)),
    Column("reused", Integer),  # the run whose result stands
    Index("results_by_outcome", "run_id", "outcome"),
    sqlite_with_rowid=False,
)

attempts = Table(
    "attempts",
    metadata,
    _key("run_id"),
    _key("test_id"),
    _key("hardware", Text),
    _key("number"),  # from 0
    _required("outcome"),
    _required("started", Double),
    _required("duration", Double),
    Column("device", Text),
    Column("facts_id", BigInteger),
    _required("phase"),
    Column("discounted", Text),
    _required("properties"),  # JSON
    _required("message"),
    _required("log"),
    Column("signature", Text),  # JSON; without one, a failure is known by its message
    Column("artifacts", Text),  # JSON
    sqlite_with_rowid=False,
)

measurements = Table(
    "measurements",
    metadata,
    _required("run_id", Integer),
    _required("test_id", Integer),
    _required("hardware"),
    _required("attempt", Integer),
    _required("position", Integer),
    _required("name"),
    _required("deciding", Boolean),  # of the attempt that counts, and that went well
    _required("seconds", Double),
    Column("flops", Double),
    Column("bytes", Double),
    Column("roofline", Double),
    Column("dtype", Text),
    _required("timer"),
    Column("device", Text),
    Column("facts_id", BigInteger),
    _required("flags"),  # JSON
    _required("extra"),  # JSON
    _required("samples"),  # JSON
    Index(
        "measurements_by_run", "run_id", "test_id", "hardware", "attempt", "position", unique=True
    ),
    Index("measurements_by_test", "test_id", "hardware", "run_id"),
)

#: The distinct versions seen in a run. Join on run_id and id = facts_id.
facts = Table(
    "facts",
    metadata,
    _key("run_id"),
    _key("id", BigInteger),
    _required("hardware"),
    *(
        Column(name, Text)
        for name in (
            *("vendor", "family", "arch", "capability"),
            *("torch", "triton", "cuda", "rocm", "driver", "python"),
        )
    ),
)

#: Sums over ``results``, kept up in the transaction that changes them.
tallies = Table(
    "tallies",
    metadata,
    _key("run_id"),
    _key("suite", Text),
    _key("variant", Text),
    _key("hardware", Text),
    _key("outcome", Text),
    _key("rule", Text),  # empty for none
    _key("fails_run", Boolean),
    _required("results", Integer),
    _required("seconds", Double),
    Index("tallies_by_rule", "rule", "run_id"),
)

#: How long each test took when it last ran.
durations = Table(
    "durations",
    metadata,
    _key("simulated", Boolean),
    _key("hardware", Text),
    _key("test_id"),
    _required("seconds", Double),
    _required("run_id", Integer),
    sqlite_with_rowid=False,
)

planned = Table(
    "planned",
    metadata,
    _key("run_id"),
    _key("suite", Text),
    _key("variant", Text),
    _key("hardware", Text),
    _required("tests", Integer),
    _added("collected", true(), Boolean),  # until it is, the number of its tests is unknown
)

#: What a target's results depend on. Nodes that differ give it several rows.
fingerprints = Table(
    "fingerprints",
    metadata,
    _key("run_id"),
    _key("suite", Text),
    _key("variant", Text),
    _key("hardware", Text),
    _key("digest", BigInteger),
    _required("parts"),  # JSON
)

#: What the tests of a target depended on, or why a gate ran them. See ``store.inputs.Part``.
inputs = Table(
    "inputs",
    metadata,
    _key("run_id"),
    *(_key(name, Text) for name in ("suite", "variant", "hardware", "kind", "name")),
    _required("data"),
)

#: From CODEOWNERS, for each file that has a result.
owners = Table(
    "owners",
    metadata,
    _key("run_id"),
    _key("suite", Text),
    _key("file", Text),
    _key("owner", Text),
)

devices = Table(
    "devices",
    metadata,
    _key("run_id"),
    _key("id", Text),
    _required("hardware"),
    _required("node"),
    _required("index", Integer),
    _required("name"),
    Column("uuid", Text),
    Column("memory", BigInteger),
    Column("driver", Text),
    _required("simulated", Boolean),
    Column("vendor", Text),
    Column("arch", Text),
    _added("one_process", false(), Boolean),
    _added("workers", "1", Integer),
)

incidents = Table(
    "incidents",
    metadata,
    _serial(),
    _required("run_id", Integer),
    _required("kind"),
    _required("effect"),
    Column("hardware", Text),
    Column("suite", Text),
    Column("device", Text),
    Column("test", Text),
    _required("message"),
    _required("log"),
    Column("variant", Text),
    Index("incidents_by_run", "run_id"),
)

findings = Table(
    "findings",
    metadata,
    _serial(),
    _required("run_id", Integer),
    _required("kind"),
    _required("test"),
    _required("hardware"),
    _required("suite"),
    _required("message"),
    _added("variant", DEFAULT_VARIANT),
    _added("cause", ""),
    Index("findings_by_run", "run_id"),
)

comparisons = Table(
    "comparisons",
    metadata,
    _serial(),
    _required("run_id", Integer),
    _required("test"),
    _required("hardware"),
    _required("suite"),
    _required("name"),
    _required("verdict"),
    # An interval from too few pairs is unbounded; NULL stands for "not a number".
    *(Column(name, Double) for name in ("ratio", "low", "high", "base_seconds", "head_seconds")),
    _required("pairs", Integer),
    _required("flags"),  # JSON
    _added("variant", DEFAULT_VARIANT),
    Index("comparisons_by_run", "run_id"),
)

#: A benchmark's speed as of a run, declared to be its new baseline on one track.
acceptances = Table(
    "acceptances",
    metadata,
    _serial(),
    _required("test_id", Integer),
    _required("hardware"),
    _required("name"),
    _required("run_id", Integer),
    _required("accepted", Double),
    _required("reason"),
    _added("profile", DEFAULT_PROFILE),
    _added("branch", NO_BRANCH),
    _added("simulated", false(), Boolean),
)

#: What a track's history last made of each benchmark: baseline, change points, regression.
series = Table(
    "series",
    metadata,
    _key("profile", Text),
    _key("branch", Text),
    _key("simulated", Boolean),
    _key("test_id"),
    _key("hardware", Text),
    _key("name", Text),
    _required("run_id", Integer),
    _required("state"),  # JSON
)

#: The config that won when a key of a Triton kernel was last timed on a kind of card.
winners = Table(
    "winners",
    metadata,
    _key("simulated", Boolean),
    _key("card", Text),
    _key("digest", BigInteger),  # of the next four
    *(_required(name) for name in ("variant", "module", "kernel", "key", "config")),
    _required("run_id", Integer),
)

#: The files that a run's tests and suites have left. Pruned with the run.
artifact_contents = Table(
    "artifact_contents",
    metadata,
    _key("run_id"),
    _key("digest", Text),
    _required("size", BigInteger),
    _required("data", LargeBinary),
    Index("artifact_contents_by_digest", "digest"),
)

suite_artifacts = Table(
    "suite_artifacts",
    metadata,
    _key("run_id"),
    _key("key", BigInteger),  # of target, node and name
    *(_required(name) for name in ("suite", "variant", "hardware", "node", "name")),
    _required("size", BigInteger),
    Column("digest", Text),
    _required("left_out"),
)

#: The specialisations of kernels that each test used when it last ran under a policy.
kernel_uses = Table(
    "kernel_uses",
    metadata,
    _key("suite", Text),
    _key("variant", Text),
    _key("hardware", Text),
    _key("simulated", Boolean),
    _key("autotune", Text),
    _key("test", BigInteger),  # a digest of its id
    _required("run_id", Integer),
    _required("recorded", Double),
    _required("uses"),  # JSON
)

#: What ``kernel_uses`` names by digest: a kernel's functions, or a specialisation's arguments.
kernel_texts = Table(
    "kernel_texts",
    metadata,
    _key("digest", Text),
    _required("recorded", Double),
    _required("text"),  # JSON
)
