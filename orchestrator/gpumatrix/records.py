"""The plain values that pass between runners, the store, verdicts and reports.

Test processes import this module, so it uses the standard library alone. Times are Unix
seconds, durations are seconds.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    ERROR = "error"
    SKIPPED = "skipped"
    XFAILED = "xfailed"
    XPASSED = "xpassed"
    FLAKY = "flaky"
    CRASHED = "crashed"
    TIMEOUT = "timeout"
    FAULTED = "faulted"
    NOT_RUN = "not_run"


#: The ways in which a test goes wrong.
BAD_OUTCOMES = frozenset(
    {Outcome.FAILED, Outcome.ERROR, Outcome.CRASHED, Outcome.TIMEOUT, Outcome.FAULTED}
)


#: What a device's time goes to, in the order of a run.
TIME_USES = ("queue", "startup", "collection", "tests", "retries", "idle")


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    INCOMPLETE = "incomplete"


@dataclass(frozen=True, slots=True)
class Facts:
    """What a rule's ``when`` is compared with. ``None`` is unknown or absent."""

    hardware: str
    vendor: str | None = None
    family: str | None = None
    arch: str | None = None
    capability: str | None = None
    torch: str | None = None
    triton: str | None = None
    cuda: str | None = None
    rocm: str | None = None
    driver: str | None = None
    python: str | None = None

    @property
    def versions(self) -> dict[str, str]:
        """Those of the software that are known."""
        names = ("torch", "triton", "cuda", "rocm", "driver", "python")
        return {name: value for name in names if (value := getattr(self, name))}


@dataclass(frozen=True, slots=True)
class Device:
    """One GPU of the pool, or a machine without one."""

    id: str  # unique in the pool, and the same from run to run: "gpu-box-3:0"
    hardware: str
    node: str
    index: int = 0
    name: str = ""  # as the driver gives it: "NVIDIA H100 80GB HBM3"
    uuid: str | None = None
    memory: int | None = None  # bytes
    driver: str | None = None
    simulated: bool = False


@dataclass(frozen=True, slots=True)
class Measurement:
    """One timed function in one process."""

    seconds: float  # the median of the samples
    name: str = ""  # tells apart several measurements of one test
    samples: tuple[float, ...] = ()  # an evenly thinned selection
    flops: float | None = None
    bytes: float | None = None
    dtype: str | None = None  # picks the hardware's peak rate: "fp8", "bf16"
    timer: str = "clock"  # "events" on a GPU
    flags: tuple[str, ...] = ()  # reasons for doubt: "throttled", "foreign_process"
    extra: Mapping[str, float] = field(default_factory=dict)
    roofline: float | None = None  # share of the hardware's roofline; filled in by the driver

    @property
    def tflops(self) -> float | None:
        return self.flops / self.seconds / 1e12 if self.flops and self.seconds else None

    @property
    def gbps(self) -> float | None:
        return self.bytes / self.seconds / 1e9 if self.bytes and self.seconds else None


@dataclass(frozen=True, slots=True)
class Attempt:
    """What happened when a test ran once, before any rule is applied."""

    outcome: Outcome
    duration: float = 0.0  # set-up, call and teardown
    started: float = 0.0
    device: str | None = None  # the id of the (first) device
    facts: Facts | None = None
    message: str = ""  # "AssertionError: ...", a skip's reason, or the signal
    log: str = ""  # traceback or stack, and captured output; empty for a pass
    phase: str = "call"  # or "collect", "setup", "teardown"
    discounted: str | None = None  # why it does not count: "bad card", "shared device", ...
    measurements: tuple[Measurement, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)  # from record_property


@dataclass(frozen=True, slots=True)
class Result:
    """The one outcome of a test of a suite on a kind of hardware."""

    test: str  # a pytest node id; a file's path where the file could not be collected
    suite: str
    hardware: str
    outcome: Outcome
    fails_run: bool = False  # a bad outcome, or a pass under a strict rule
    rule: str | None = None  # the rule that decided the outcome
    message: str = ""
    duration: float = 0.0  # of the deciding attempt
    cause: str = ""  # equal for results that went wrong in the same way; else empty
    params: Mapping[str, str] = field(default_factory=dict)
    polluter: str | None = None  # the test after which this one fails
    attempts: tuple[Attempt, ...] = ()

    @property
    def deciding(self) -> Attempt | None:
        """The last attempt that counts."""
        return next((a for a in reversed(self.attempts) if not a.discounted), None)

    @property
    def failures(self) -> list[Attempt]:
        """The attempts that went wrong, and count."""
        return [a for a in self.attempts if a.outcome in BAD_OUTCOMES and not a.discounted]

    @property
    def facts(self) -> Facts:
        """Those of the deciding attempt, or else the hardware's name alone."""
        return (self.deciding and self.deciding.facts) or Facts(self.hardware)


class IncidentKind(StrEnum):
    MISSING_HARDWARE = "missing_hardware"
    NOTHING_EXECUTED = "nothing_executed"
    INVISIBLE_DEVICE = "invisible_device"
    BAD_CARD = "bad_card"
    NODE_LOST = "node_lost"
    SETUP_FAILED = "setup_failed"
    CANNOT_START = "cannot_start"
    PROCESS_DIED = "process_died"
    STRAY_PROCESS = "stray_process"
    STOPPED = "stopped"
    NOTE = "note"
    SCOPE = "scope"  # a gate's remark that less is checked than before, or than there is


@dataclass(frozen=True, slots=True)
class Incident:
    """Something that the user should know and that is no test's outcome."""

    kind: IncidentKind
    message: str
    effect: Verdict = Verdict.PASS  # the best verdict that the run can still get
    hardware: str | None = None
    suite: str | None = None
    device: str | None = None
    test: str | None = None
    log: str = ""


class FindingKind(StrEnum):
    NEW_FAILURE = "new_failure"
    BROKEN_ON_BASE = "broken_on_base"
    FIXED = "fixed"
    FLAKY = "flaky"
    SLOWER = "slower"
    FASTER = "faster"
    INCONCLUSIVE = "inconclusive"


@dataclass(frozen=True, slots=True)
class Finding:
    """What a gate found out about a test by comparing base and head."""

    kind: FindingKind
    test: str
    hardware: str
    suite: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class Comparison:
    """A gate's timing of one measurement on both sides, whether or not it is a finding."""

    test: str
    hardware: str
    suite: str
    name: str
    verdict: str  # "slower", "faster", "inconclusive" or "same"
    ratio: float  # head's time over base's
    low: float
    high: float
    base_seconds: float
    head_seconds: float
    pairs: int
    flags: tuple[str, ...] = ()


class RunKind(StrEnum):
    RUN = "run"
    GATE = "gate"  # the head side of a gate
    PROBE = "probe"  # made for another command: a gate's base side, a step of a bisection


@dataclass(frozen=True, slots=True)
class Run:
    """A run's own record. ``id`` is 0 until the store has given one."""

    id: int = 0
    kind: RunKind = RunKind.RUN
    profile: str | None = None
    partial: bool = False  # narrowed by pytest arguments, or below its profile or matrix
    simulated: bool = False
    commit: str | None = None
    branch: str | None = None
    dirty: bool = False
    base_commit: str | None = None  # a gate's merge base
    started: float = 0.0
    heartbeat: float = 0.0  # the driver's last sign of life, renewed every few seconds
    finished: float | None = None
    verdict: Verdict | None = None  # None while it runs, and after the driver was killed
    interrupted: bool = False
    hardware: tuple[str, ...] = ()  # planned, present or not
    suites: tuple[str, ...] = ()
    #: Device seconds for each of ``TIME_USES``.
    time_spent: Mapping[str, float] = field(default_factory=dict)
    #: What was asked for, as JSON values. "reproduce" maps each suite to the arguments of
    #: ``gpumatrix run`` that come before a test's id and "--hardware NAME"; "pytest_args" follow.
    request: Mapping[str, Any] = field(default_factory=dict)
    #: The matrix's rules at the time, as JSON values.
    rules: tuple[Mapping[str, Any], ...] = ()

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        return {Verdict.PASS: 0, Verdict.FAIL: 1}.get(self.verdict or Verdict.INCOMPLETE, 3)
