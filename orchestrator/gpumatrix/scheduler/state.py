"""What the scheduler knows, and what it tells its caller."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from gpumatrix import defaults
from gpumatrix.model import Attempt, Device, Facts, Incident, Outcome, Target
from gpumatrix.model import messages as m
from gpumatrix.scheduler.backlog import Backlog
from gpumatrix.scheduler.sequences import Sequences
from gpumatrix.text import file_of


class Selection(NamedTuple):
    """Which of the collected tests are to run, and what is known of them."""

    tests: Sequence[m.Planned]
    durations: Mapping[str, float] = {}
    rank: Callable[[str], Any] | None = None  # if given, smaller ranks run first
    ordered: Sequence[m.Planned] = ()  # all that may run ahead of a test that relies on them


class Policy(Protocol):
    """The scheduler's questions about rules and history."""

    def select(self, target: Target, collected: m.Collected, facts: Facts | None) -> Selection: ...

    def wants_retry(self, test: m.Planned, attempt: Attempt) -> bool: ...


@dataclass(frozen=True)
class Limits:
    """How much the scheduler may spend on finding out why tests fail."""

    retries: int = defaults.RETRIES
    hunt_seconds: float = defaults.HUNT_SECONDS  # for all searches for a polluting test
    retry_early: bool = False  # before the waiting tests, not after them
    keep_leases: bool = False


class Form(NamedTuple):
    """Of a target whose worker is a launcher or a command, and has its devices to itself."""

    gpus: int
    is_command: bool  # it runs all its tests at once, in a tree that takes one run at a time


class Begin(NamedTuple):
    """Start a worker."""

    worker: int
    target: Target
    devices: tuple[str, ...]
    alone: bool
    files: frozenset[str] | None
    skip_files: frozenset[str]
    is_retry: bool
    reason: str = ""  # for the log


class Settled(NamedTuple):
    """A test's outcome before rules. A later one replaces it, if its card turns out to be bad."""

    target: Target
    test: m.Planned
    outcome: Outcome
    attempts: tuple[Attempt, ...] = ()
    message: str = ""
    note: str = ""
    polluter: str | None = None
    confirmed: bool = True  # False if the run stopped before the test could be retried
    process: Sequence[m.Planned] = ()  # all that ran where it first went wrong, itself included


class Refused(NamedTuple):
    """pytest does not accept a target's arguments."""

    target: Target
    message: str


Output = (
    Begin
    | Settled
    | Refused
    | Incident
    | m.Acquire
    | m.Release
    | m.Inspect
    | m.Describe
    | m.Assign
    | m.Recall
    | m.Kill
)


@dataclass(slots=True, eq=False)
class ScheduledTest:
    """One planned test in one queue."""

    queue: TargetQueue
    planned: m.Planned
    estimate: float | None = None
    alone: bool = False
    attempts: tuple[Attempt, ...] = ()
    replay: bool = False  # it runs only for the sake of a later test, and gets no result

    @property
    def file(self) -> str:
        return file_of(self.planned.id)

    @property
    def counted(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if not attempt.discounted]


@dataclass(slots=True, eq=False)
class Rerun:
    """One more run of a test, in a process of its own."""

    case: ScheduledTest
    before: Sequence[m.Planned] = ()  # run first, in that process
    on: str | None = None
    not_on: str | None = None
    whole_collection: bool = False
    cancelled: bool = False

    @property
    def reason(self) -> str:
        if self.on:
            return f"to see whether it depends on the card {self.on}"
        if self.before:
            return "to see whether the last one fails after the others"
        if self.not_on:
            return f"a retry, if possible not on {self.not_on}"
        return "to see whether it fails when all files are imported"


@dataclass(slots=True, eq=False)
class DeviceState:
    """A device's lease, and the workers on it."""

    device: Device
    inspected: bool = False
    ticket: int | None = None  # set from the request for a lease until its release
    held: bool = False
    claim: m.Claim = m.Claim.NONE
    inspecting: bool = False
    workers: dict[int, Worker] = field(default_factory=dict)

    @property
    def id(self) -> str:
        return self.device.id

    @property
    def node(self) -> str:
        return self.device.node

    @property
    def slots(self) -> int:
        return self.device.workers

    @property
    def has_room(self) -> bool:
        if not self.held or self.claim is m.Claim.HIGHER or len(self.workers) >= self.slots:
            return False
        return not any(worker.alone for worker in self.workers.values())


@dataclass(slots=True, eq=False)
class Worker:
    """One pytest process, from the decision to start it until it has exited."""

    id: int
    queue: TargetQueue
    devices: tuple[DeviceState, ...]
    alone: bool
    rerun: Rerun | None
    began: float
    facts: Facts | None = None  # set when it is ready
    batch: deque[ScheduledTest] = field(default_factory=deque)  # given, and not finished
    ran: list[m.Planned] = field(default_factory=list)
    file: str | None = None
    has_had_batch: bool = False
    leaving: bool = False
    went_wrong: bool = False
    answered: bool = False  # its rerun
    seconds: float = 0.0  # of the tests that it ran

    @property
    def width(self) -> int:
        """Its backlog's key."""
        return len(self.devices) if self.alone else SHARED


#: The key of the backlog of tests that may share a device. The others' is their number of devices.
SHARED = 0


@dataclass(slots=True, eq=False)
class TargetQueue:
    """The waiting tests of one target, and the workers that take them."""

    target: Target
    exclusive: bool
    opening: int  # so many workers may start before its tests are known
    planned: bool = False
    describer: Worker | None = None
    backlogs: dict[int, Backlog] = field(default_factory=dict)
    #: But those of reruns. Whichever was given tests last stands last.
    workers: dict[int, Worker] = field(default_factory=dict)
    starting: Counter[int] = field(
        default_factory=Counter
    )  # workers without a first batch, by width
    waiting: dict[int, Worker] = field(default_factory=dict)
    stealable: dict[int, Worker] = field(default_factory=dict)
    recalled: set[int] = field(default_factory=set)
    skip_files: frozenset[str] = frozenset()
    barred: set[str] = field(default_factory=set)  # devices on which it cannot start
    sequences: Sequences = field(default_factory=Sequences)
    form: Form | None = None

    @property
    def first_width(self) -> int:
        """Of the workers that start before its tests are known."""
        return self.form.gpus if self.form else int(self.exclusive)

    @property
    def is_command(self) -> bool:
        return bool(self.form and self.form.is_command)

    def backlog(self, width: int) -> Backlog:
        if width not in self.backlogs:
            self.backlogs[width] = Backlog()
        return self.backlogs[width]

    def put_back(self, cases: Sequence[ScheduledTest]) -> None:
        cases = [case for case in cases if not case.replay]
        for width in {width_of(case) for case in cases}:
            self.backlog(width).put_back(case for case in cases if width_of(case) == width)

    def needs(self, width: int) -> bool:
        """Whether another worker of this width would find something to do."""
        if not self.planned:
            return width == self.first_width and len(self.workers) < self.opening
        return len(self.backlogs.get(width, ())) > self.starting[width]

    @property
    def needs_any(self) -> bool:
        return any(map(self.needs, {self.first_width, *self.backlogs}))

    @property
    def has_work(self) -> bool:
        return not self.planned or any(self.backlogs.values())


def width_of(case: ScheduledTest) -> int:
    return case.planned.gpus if case.alone else SHARED


@dataclass(slots=True, eq=False)
class HardwareGroup:
    """One kind of hardware. Dictionaries stand in for sets, for an order that repeats."""

    name: str
    queues: list[TargetQueue] = field(default_factory=list)
    devices: dict[str, DeviceState] = field(default_factory=dict)
    nodes: dict[str, list[DeviceState]] = field(default_factory=dict)
    unasked: dict[str, DeviceState] = field(default_factory=dict)
    vacant: dict[str, DeviceState] = field(default_factory=dict)  # may have room
    contested: dict[str, DeviceState] = field(default_factory=dict)
    reruns: deque[Rerun] = field(default_factory=deque)
    workers: dict[int, Worker] = field(default_factory=dict)
    slots: int = 0

    @property
    def has_work(self) -> bool:
        return bool(self.reruns) or any(queue.has_work for queue in self.queues)
