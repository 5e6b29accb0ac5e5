"""Tests, their results, and the sums over those."""

from __future__ import annotations

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    Table,
    Text,
    true,
)

from gpumatrix.model import DEFAULT_VARIANT
from gpumatrix.model.autotune import Autotune
from gpumatrix.store.schema.columns import added, key, metadata, required, serial

#: A test of a suite in one variant. With a hardware, its id is a ``ResultKey``.
tests = Table(
    "tests",
    metadata,
    serial(),
    # From ``rows.test_digest``: a node id may be too long for PostgreSQL to index.
    required("digest", BigInteger),
    required("suite"),
    required("name"),
    Column("exact", Text),  # JSON; only where the node id had to be escaped to give ``name``
    added("variant", DEFAULT_VARIANT),
    Index("tests_by_digest", "digest", unique=True),
)

#: What ``rows.to_result`` reads after the columns of ``results``.
TEST_COLUMNS = (tests.c.suite, tests.c.variant, tests.c.name, tests.c.exact)

results = Table(
    "results",
    metadata,
    key("run_id"),
    key("test_id"),
    key("hardware", Text),
    required("outcome"),
    required("fails_run", Boolean),
    required("duration", Double),
    Column("rule", Text),
    required("cause"),
    Column("polluter", Text),
    required("params"),  # JSON
    required("message"),
    added("confirmed", true(), Boolean),
    added("autotune", str(Autotune.FULL)),
    Column("reused", Integer),  # the run whose result stands
    Index("results_by_outcome", "run_id", "outcome"),
    sqlite_with_rowid=False,
)

attempts = Table(
    "attempts",
    metadata,
    key("run_id"),
    key("test_id"),
    key("hardware", Text),
    key("number"),  # from 0
    required("outcome"),
    required("started", Double),
    required("duration", Double),
    Column("device", Text),
    Column("facts_id", BigInteger),
    required("phase"),
    Column("discounted", Text),
    required("properties"),  # JSON
    required("message"),
    required("log"),
    Column("signature", Text),  # JSON; without one, a failure is known by its message
    Column("artifacts", Text),  # JSON
    sqlite_with_rowid=False,
)

measurements = Table(
    "measurements",
    metadata,
    required("run_id", Integer),
    required("test_id", Integer),
    required("hardware"),
    required("attempt", Integer),
    required("position", Integer),
    required("name"),
    required("deciding", Boolean),  # of the attempt that counts, and that went well
    required("seconds", Double),
    Column("flops", Double),
    Column("bytes", Double),
    Column("roofline", Double),
    Column("dtype", Text),
    required("timer"),
    Column("device", Text),
    Column("facts_id", BigInteger),
    required("flags"),  # JSON
    required("extra"),  # JSON
    required("samples"),  # JSON
    Index(
        "measurements_by_run", "run_id", "test_id", "hardware", "attempt", "position", unique=True
    ),
    Index("measurements_by_test", "test_id", "hardware", "run_id"),
)

#: The distinct versions seen in a run. Join on run_id and id = facts_id.
facts = Table(
    "facts",
    metadata,
    key("run_id"),
    key("id", BigInteger),
    required("hardware"),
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
    key("run_id"),
    key("suite", Text),
    key("variant", Text),
    key("hardware", Text),
    key("outcome", Text),
    key("rule", Text),  # empty for none
    key("fails_run", Boolean),
    required("results", Integer),
    required("seconds", Double),
    Index("tallies_by_rule", "rule", "run_id"),
)

#: How long each test took when it last ran.
durations = Table(
    "durations",
    metadata,
    key("simulated", Boolean),
    key("hardware", Text),
    key("test_id"),
    required("seconds", Double),
    required("run_id", Integer),
    sqlite_with_rowid=False,
)
