"""What is known of a track across its runs."""

from __future__ import annotations

from sqlalchemy import (
    BigInteger,
    Boolean,
    Double,
    Integer,
    Table,
    Text,
    false,
)

from gpumatrix.model.tracks import DEFAULT_PROFILE, NO_BRANCH
from gpumatrix.store.schema.columns import added, key, metadata, required, serial

#: A benchmark's speed as of a run, declared to be its new baseline on one track.
acceptances = Table(
    "acceptances",
    metadata,
    serial(),
    required("test_id", Integer),
    required("hardware"),
    required("name"),
    required("run_id", Integer),
    required("accepted", Double),
    required("reason"),
    added("profile", DEFAULT_PROFILE),
    added("branch", NO_BRANCH),
    added("simulated", false(), Boolean),
)

#: What a track's history last made of each benchmark: baseline, change points, regression.
series = Table(
    "series",
    metadata,
    key("profile", Text),
    key("branch", Text),
    key("simulated", Boolean),
    key("test_id"),
    key("hardware", Text),
    key("name", Text),
    required("run_id", Integer),
    required("state"),  # JSON
)

#: The search for the commit behind a failure or a slowdown. Never pruned.
bisections = Table(
    "bisections",
    metadata,
    key("track", BigInteger),  # a digest
    key("test", BigInteger),  # a digest of target and id
    key("run_id"),  # the first run that showed it
    key("symptom", BigInteger),  # a digest of kind, cause and benchmark
    required("state"),  # JSON
)
