"""What a run records of the kernels that it compiled, and the work of compiling them ahead.

A record is data: it names functions in the tree and in installed packages, and holds the values
that they were compiled with. It holds no source text and no binary.
"""

from __future__ import annotations

import hashlib
from typing import NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.keys import Target

#: The variables that are part of Triton's cache keys and are set, sorted by name.
Variables = tuple[tuple[str, str], ...]


class CompileAhead(StrEnum):
    """The values of ``--compile-ahead``."""

    BEFORE = "before"  # a node's devices are leased once its kernels are ready
    DURING = "during"  # while the tests start
    OFF = "off"


class KernelText(NamedTuple):
    """JSON that many uses share: a kernel's functions, or the arguments of a specialisation."""

    text: str

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()[:20]


class Use(NamedTuple):
    """A test compiled, loaded or launched one specialisation of a kernel."""

    functions: str  # the digest of a ``KernelText``
    arguments: str  # likewise
    variables: Variables
    inherited: bool  # the test had set none of the variables itself
    policies: tuple[Autotune, ...]  # those under which the test would need it
    seconds: float  # that compiling it took, wherever that was


class KernelUses(NamedTuple):
    """The specialisations of one test, in the order of their first use."""

    test: str  # empty for what was compiled during collection
    uses: tuple[Use, ...]
    baseline: Variables  # before its process ran any test
    left: Variables | None  # after the test, if it set any


class TargetUses(NamedTuple):
    """``KernelUses`` as the store keeps them: the latest for each test and policy."""

    target: Target
    simulated: bool
    autotune: Autotune
    recorded: float
    used: KernelUses


class RecordKernels(NamedTuple):
    """Tells a worker to post ``KernelText``, ``KernelUses`` and ``NewEntries``."""

    autotune: Autotune
    #: Also see launches of what an earlier test has loaded. Benchmarks do without.
    watch_launches: bool


class NewEntries(NamedTuple):
    """Entries of its node's kernel cache that a worker has used for the first time."""

    entries: tuple[str, ...]


class Specialisation(NamedTuple):
    """All that a process needs, beside the tree, to compile one kernel."""

    functions: str  # JSON
    arguments: str  # JSON
    variables: Variables


class CompileTask(NamedTuple):
    """A specialisation for a node to look at, or to compile."""

    number: int
    specialisation: Specialisation
    #: None only asks what the node has. Otherwise: compile it, if it has this entry there too.
    entry: str | None = None


class Readiness(StrEnum):
    """What a node's cache has of a specialisation."""

    READY = "ready"
    NO_LAUNCHER = "no_launcher"
    MISSING = "missing"
    FAILED = "failed"  # it cannot be made here: a test that needs it will try for itself
    OTHER_TOOLCHAIN = "other_toolchain"


class CompileResult(NamedTuple):
    """The answer to one ``CompileTask``."""

    number: int
    readiness: Readiness
    entry: str = ""  # its name in the cache, which covers the source, the target and the toolchain
    problem: str = ""


class Tasks(NamedTuple):
    """Work for a node's compile server, which is started for the first of them."""

    tasks: tuple[CompileTask, ...]
    cores: int


class Stop(NamedTuple):
    """Ends a compile server, whatever it is at."""


class Fetch(NamedTuple):
    """Asks a node for an entry of its cache. It answers with a ``Parcel``."""

    entry: str


class Parcel(NamedTuple):
    """An entry on its way between nodes. It is code, and is never stored by the driver."""

    entry: str
    archive: bytes | None  # None if the node has no sound copy


class ServerEnded(NamedTuple):
    """A compile server could not start, or has died."""

    problem: str


Order = Tasks | Stop | Fetch | Parcel
