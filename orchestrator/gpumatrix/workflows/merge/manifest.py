"""What a bundle says of its job. Reading it checks every value against these annotations."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from gpumatrix.analysis.shards import Shard
from gpumatrix.engine.sharding import Division
from gpumatrix.model import Run, Target

_MOST_TARGETS = 10_000
_Conditions = dict[str, list[str] | dict[str, list[str]]]
#: ``Rule.as_json``, in the shape that the pages rely on.
RuleRecord = TypedDict(
    "RuleRecord",
    {
        "id": str,
        "tests": list[str],
        "except": list[str],
        "params": dict[str, list[str]],
        "when": _Conditions,
        "unless": _Conditions,
        "expect": str,
        "error": str | None,
        "strict": bool,
        "expires": str | None,
        "reason": str,
        "link": str | None,
    },
    total=False,
)


@dataclass(frozen=True)
class Asked:
    """The keys of ``Run.request`` that mean something outside the job's own machine."""

    paths: list[str] = field(default_factory=list)
    pytest_args: list[str] = field(default_factory=list)
    matrix: str | None = None
    changes: str = ""
    variants: list[str] = field(default_factory=list)
    whole_suites: list[str] = field(default_factory=list)
    switches: dict[str, str] = field(default_factory=dict)
    reproduce: dict[str, list[str]] = field(default_factory=dict)
    rootdirs: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Part:
    """A job's share of one target."""

    target: Target
    shard: Shard = field(default_factory=Shard)
    planned: int | None = None  # results; None if the target was never collected
    division: Division | None = None  # None unless it was divided
    finished: bool = False  # each of its tests has run, and has been judged


@dataclass(frozen=True)
class Manifest:
    """``run`` is the job's own record, without ``request`` and ``rules``."""

    run: Run
    asked: Asked = field(default_factory=Asked)
    rules: list[RuleRecord] = field(default_factory=list)
    #: Digests of the tracked files as a whole, and of each untracked file of code.
    tree: dict[str, str] = field(default_factory=dict)
    matrix: str = ""  # a digest of its file
    narrowed: bool = False  # by paths or pytest's arguments
    parts: Annotated[list[Part], Field(max_length=_MOST_TARGETS)] = field(default_factory=list)
    #: The whole run's targets, by the job's matrix and as far as the job can know its hardware.
    expected: Annotated[list[Target], Field(max_length=_MOST_TARGETS)] = field(default_factory=list)
    unaffected: list[str] = field(default_factory=list)  # suites that a gate left out
    #: The UUIDs of the runs that results were reused from, by their ids in the job's store.
    sources: dict[int, str] = field(default_factory=dict)
    alpha_share: float = 1.0  # its part of a gate's risk of a false block
