"""What runs have learnt about Triton kernels."""

from __future__ import annotations

from sqlalchemy import (
    BigInteger,
    Boolean,
    Double,
    Integer,
    Table,
    Text,
)

from gpumatrix.store.schema.columns import key, metadata, required

#: The config that won when a key of a Triton kernel was last timed on a kind of card.
winners = Table(
    "winners",
    metadata,
    key("simulated", Boolean),
    key("card", Text),
    key("digest", BigInteger),  # of the next four
    *(required(name) for name in ("variant", "module", "kernel", "key", "config")),
    required("run_id", Integer),
)

#: The specialisations of kernels that each test used when it last ran under a policy.
kernel_uses = Table(
    "kernel_uses",
    metadata,
    key("suite", Text),
    key("variant", Text),
    key("hardware", Text),
    key("simulated", Boolean),
    key("autotune", Text),
    key("test", BigInteger),  # a digest of its id
    required("run_id", Integer),
    required("recorded", Double),
    required("uses"),  # JSON
)

#: What ``kernel_uses`` names by digest: a kernel's functions, or a specialisation's arguments.
kernel_texts = Table(
    "kernel_texts",
    metadata,
    key("digest", Text),
    required("recorded", Double),
    required("text"),  # JSON
)
