"""What the driver and a node's agent say to each other. Standard library only.

A *worker* is one pytest process, known by a number that is never used twice in a session.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.model import Attempt, Facts, Fingerprint, Measurement, Outcome, Target
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.checks import Check
from gpumatrix.model.compiling import Order
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.files import Artifact
from gpumatrix.model.results import Phase
from gpumatrix.model.secrets import Secrets


class Source(NamedTuple):
    """The tree that tests run in."""

    root: str  # on the driver's machine
    project: str  # the user's checkout: what an editable install points into
    import_roots: tuple[str, ...] = ()  # relative to the root
    digest: str | None = None  # set where nodes work on a shipped copy
    outputs: tuple[str, ...] = ()  # relative paths that gpumatrix itself writes
    build: str = ""  # equal for the targets that may share what a setup command builds
    apart: bool = False  # other builds could collide with it, so it gets a copy of the tree
    repository: str = ""  # the top of the user's checkout, if the root is of another commit


class Launch(NamedTuple):
    """How to start the pytest processes of a target."""

    target: Target
    source: Source
    arguments: tuple[str, ...]
    python: str | None
    env: Mapping[str, str]  # with the values of secrets: never store or log it
    setup: str | None
    facts: Facts
    timeout: float
    collect_timeout: float
    threads: int | None  # for each process, unless the environment says otherwise
    run_uid: str
    autotune: Autotune = Autotune.FULL
    launcher: tuple[str, ...] = ()  # starts pytest once for each rank
    command: str | None = None  # runs in place of pytest
    gpus: int = 1  # for each worker
    artifacts: tuple[str, ...] = ()  # patterns, from the source's root
    artifact_limit: int = 0  # bytes at a time; with none, no artifact is sent
    live: bool = False  # whether output goes to the driver as it comes
    secrets: Secrets = Secrets()
    check: Check | None = None  # its time limits have been scaled for it


class Planned(NamedTuple):
    """A collected test."""

    id: str
    params_hash: int = 0  # finds the case in a process where it has another id
    params: Mapping[str, str] = {}
    gpus: int = 1
    exclusive: bool = False
    group: str | None = None  # tests of one group share a process, in order
    ordered: bool = False  # it relies on the earlier tests of its group having run
    markers: frozenset[str] = frozenset()


# From the driver to an agent.


class Acquire(NamedTuple):
    device: str
    ticket: int  # comes back with the lease, so that a late answer is not taken for a new one


class Release(NamedTuple):
    """Give a device back, or stop waiting for it."""

    device: str


class Inspect(NamedTuple):
    device: str
    canary: str | None = None
    launch: Launch | None = None  # where the canary runs


class Role(StrEnum):
    """What a pytest process is to the others of its target."""

    ALONE = "alone"  # a worker that waits for no controller
    WORKER = "worker"
    CONTROLLER = "controller"  # it runs no test, and holds no lease


class Start(NamedTuple):
    worker: int
    launch: Launch
    devices: tuple[str, ...]
    alone: bool
    files: frozenset[str] | None  # collect only these
    skip_files: frozenset[str]  # these crash or hang on import
    number: int  # the N of xdist's "gwN"
    numbers: int
    sharing: int  # processes that may share the device
    instructions: tuple[object, ...] = ()  # from the job's recorders
    role: Role = Role.ALONE
    judged: bool = False  # whether its session counts, and not only its tests


class Describe(NamedTuple):
    """Ask a worker for what it has collected."""

    worker: int


class Assign(NamedTuple):
    """Ids and parameter hashes of tests to run next; none to end the process."""

    worker: int
    tests: tuple[tuple[str, int], ...]
    reason: str = ""  # for the log


class Recall(NamedTuple):
    """Take back what a worker has not begun."""

    worker: int


class Kill(NamedTuple):
    worker: int


class Tell(NamedTuple):
    """Carries a message of ``model.controller`` to a process."""

    worker: int
    message: Any


class Forget(NamedTuple):
    """End the fork servers of a source tree."""

    root: str


class Compile(NamedTuple):
    """About one target's kernels. It needs no lease, and is answered by ``Recorded``."""

    process: int  # a number like a worker's
    launch: Launch
    order: Order


class ImportScope(StrEnum):
    """Which of an earlier run's imports a job's workers can be expected to make."""

    ALL = "all"
    CONFTESTS = "conftests"  # they collect only some files
    UNCHANGED = "unchanged"  # the same, but no import of the project has changed


class Prepare(NamedTuple):
    """Needs no lease, and is answered by ``Recorded`` with the node's ``Surroundings``."""

    worker: int  # a number that no process has
    launch: Launch
    device: str
    paths: tuple[str, ...] = ()  # outside the project: their states are wanted
    imports: ImportScope | None = None  # instead: let the fork server import ahead
    observed: bool = False  # and note the inputs of those imports


Command = (
    Acquire
    | Release
    | Inspect
    | Start
    | Describe
    | Assign
    | Recall
    | Kill
    | Tell
    | Forget
    | Compile
    | Prepare
)


# From an agent to the driver.


class Logged(NamedTuple):
    """A record of the node's log. The pool writes it into the driver's; it is no event."""

    logger: str
    level: int
    message: str


class Leased(NamedTuple):
    device: str
    ticket: int


class Claim(StrEnum):
    """How the best of the runs that wait for a device ranks against its holder."""

    NONE = "none"
    LATER = "later"
    EARLIER = "earlier"  # the same priority, and started first
    HIGHER = "higher"


class Contested(NamedTuple):
    device: str
    claim: Claim


class Inspected(NamedTuple):
    device: str
    problem: str | None
    unchecked: tuple[str, ...] = ()  # the checks that could not be made, each with its cause


class Ready(NamedTuple):
    """A worker has collected, and waits."""

    worker: int
    facts: Facts
    collection_seconds: float = 0.0
    fingerprint: Fingerprint | None = None  # its variables, interpreter and packages


class Finished(NamedTuple):
    worker: int
    test: str
    outcome: Outcome
    duration: float = 0.0
    started: float = 0.0
    message: str = ""
    log: str = ""
    phase: Phase = Phase.CALL
    measurements: tuple[Measurement, ...] = ()
    properties: Mapping[str, str] = {}
    signature: FailureSignature | None = None
    artifacts: tuple[Artifact, ...] = ()  # filled in by the driver
    reports: bytes = b""  # for the controller

    def attempt(self, device: str, facts: Facts | None) -> Attempt:
        return Attempt(
            self.outcome,
            self.duration,
            self.started,
            device,
            facts,
            self.message,
            self.log,
            self.phase,
            None,
            self.measurements,
            self.properties,
            self.signature,
            artifacts=self.artifacts,
        )


class Collected(NamedTuple):
    worker: int
    tests: list[Planned]
    files: list[Finished] = []  # noqa: RUF012 - files that failed or skipped as a whole
    maxfail: int = 0
    rootdir: str = "."  # what ids are relative to, from the source's root


class Recorded(NamedTuple):
    """For the job's recorders. The scheduler does not see it."""

    worker: int
    records: tuple[object, ...]


class Told(NamedTuple):
    """Carries a message of ``model.controller`` from a process. The scheduler does not see it."""

    worker: int
    message: Any


class BatchWanted(NamedTuple):
    """A worker has begun all that it was given."""

    worker: int
    test: str | None = None  # the one that it is in, mostly at its teardown
    seconds: float = 0.0  # that this test has taken so far


class Returned(NamedTuple):
    worker: int
    number: int  # so many tests, from the end of its batch


class Stage(StrEnum):
    SETUP = "setup"  # the suite's setup command
    START = "start"
    COLLECT = "collect"
    WAIT = "wait"
    TEST = "test"
    EXIT = "exit"


class End(StrEnum):
    CLEAN = "clean"
    CRASHED = "crashed"
    KILLED = "killed"  # by someone else, such as the kernel when memory runs out
    TIMEOUT = "timeout"
    USAGE = "usage"  # pytest refused its arguments
    STOPPED = "stopped"  # as the driver asked
    LOST = "lost"  # with its node


class Stray(NamedTuple):
    command: str
    test: str | None


class Exited(NamedTuple):
    """A worker and all that it started are gone."""

    worker: int
    end: End = End.CLEAN
    stage: Stage = Stage.EXIT
    subject: str | None = None  # the test or the file that it was at
    message: str = ""
    log: str = ""
    started: float = 0.0  # of that stage
    duration: float = 0.0
    strays: tuple[Stray, ...] = ()
    invisible: str | None = None  # why the process could not see its GPU
    facts: Facts | None = None  # for a process that did not live to tell its own
    signature: FailureSignature | None = None  # of a crash or a timeout
    artifacts: tuple[Artifact, ...] = ()  # of the test that it ended in; filled in by the driver


Event = (
    Leased
    | Contested
    | Inspected
    | Ready
    | Collected
    | BatchWanted
    | Finished
    | Returned
    | Exited
    | Recorded
    | Told
)
