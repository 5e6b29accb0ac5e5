"""What became of a test: its attempts, its measurements and its one result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpumatrix.compat import StrEnum
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.checks import CHECK_NAMES
from gpumatrix.model.devices import Facts
from gpumatrix.model.failure import FailureSignature
from gpumatrix.model.files import Artifact
from gpumatrix.model.keys import DEFAULT_VARIANT, ResultKey, Target
from gpumatrix.model.outcomes import BAD_OUTCOMES, Outcome

#: The key of ``Measurement.extra`` that marks the implementation to hold the others against.
REFERENCE = "reference"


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
    def is_reference(self) -> bool:
        return self.extra.get(REFERENCE) == 1

    @property
    def tflops(self) -> float | None:
        return self.flops / self.seconds / 1e12 if self.flops and self.seconds else None

    @property
    def gbps(self) -> float | None:
        return self.bytes / self.seconds / 1e9 if self.bytes and self.seconds else None


class Phase(StrEnum):
    """The part of a test that decided its outcome."""

    COLLECT = "collect"
    SETUP = "setup"
    CALL = "call"
    TEARDOWN = "teardown"
    SHARED_TEARDOWN = "shared teardown"  # of its class, its module or the session


class Discount(StrEnum):
    """Why an attempt is put down to its circumstances, and does not count against the test."""

    BAD_CARD = "bad card"
    SHARED_DEVICE = "out of memory on a shared device"
    KILLED = "killed from outside"
    NODE_LOST = "node lost"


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
    phase: Phase = Phase.CALL
    discounted: Discount | None = None
    measurements: tuple[Measurement, ...] = ()
    properties: Mapping[str, str] = field(default_factory=dict)  # from record_property
    signature: FailureSignature | None = None  # as the node made it; read it through ``failure``
    artifacts: tuple[Artifact, ...] = ()

    @property
    def failure(self) -> FailureSignature | None:
        """How it went wrong, if it did. Without a signature, the message gives one."""
        if self.outcome not in BAD_OUTCOMES:
            return None
        return self.signature or FailureSignature.from_message(self.outcome, self.message)


def deciding_attempt(attempts: Sequence[Attempt]) -> Attempt | None:
    """The last attempt that counts."""
    for attempt in reversed(attempts):
        if not attempt.discounted:
            return attempt
    return None


@dataclass(frozen=True, slots=True)
class Result:
    """The one outcome of a test on a target, after retries and rules."""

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
    variant: str = DEFAULT_VARIANT
    confirmed: bool = True  # False for a failure that a stopped run had no time to retry
    autotune: Autotune = Autotune.FULL  # the policy that it ran under
    reused: int | None = None  # the run whose result stands; then there is no attempt

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.target, self.test)

    @property
    def is_settled(self) -> bool:
        """False for what a stopped run left undone, or had no time to retry."""
        return self.confirmed and self.outcome is not Outcome.NOT_RUN

    @property
    def is_left_out(self) -> bool:
        """Whether a built-in variant's budget ended before it. That says nothing of the test."""
        unstarted = self.outcome is Outcome.SKIPPED and not (self.duration or self.rule)
        return unstarted and self.variant in CHECK_NAMES and "::" in self.test

    @property
    def deciding(self) -> Attempt | None:
        """The last attempt that counts."""
        return deciding_attempt(self.attempts)

    @property
    def failures(self) -> list[Attempt]:
        """The attempts that went wrong, and count."""
        return [a for a in self.attempts if a.outcome in BAD_OUTCOMES and not a.discounted]

    @property
    def facts(self) -> Facts:
        """Those of the deciding attempt, or else the hardware's name alone."""
        return (self.deciding and self.deciding.facts) or Facts(self.hardware)
