"""What a gate learns by comparing a change with its base."""

from __future__ import annotations

from dataclasses import dataclass

from gpumatrix.compat import StrEnum
from gpumatrix.model.keys import DEFAULT_VARIANT, ResultKey, Target


class FindingKind(StrEnum):
    NEW_FAILURE = "new_failure"
    BROKEN_ON_BASE = "broken_on_base"
    FIXED = "fixed"
    FLAKY = "flaky"
    SLOWER = "slower"
    FASTER = "faster"
    INCONCLUSIVE = "inconclusive"  # of speed, or of a failure that may be new
    NO_LONGER_RUN = "no_longer_run"
    ACCEPTED_SLOWDOWN = "accepted_slowdown"


#: The findings that fail a gate.
BLOCKING = (FindingKind.NEW_FAILURE, FindingKind.SLOWER)


@dataclass(frozen=True, slots=True)
class Finding:
    """What a gate found out about a test by comparing base and head."""

    kind: FindingKind
    test: str
    hardware: str
    suite: str = ""
    message: str = ""
    variant: str = DEFAULT_VARIANT
    cause: str = ""  # that of the result which went wrong

    @property
    def key(self) -> ResultKey:
        return ResultKey(Target(self.suite, self.variant, self.hardware), self.test)

    @property
    def is_of_speed(self) -> bool:
        of_time = self.kind in (
            FindingKind.SLOWER,
            FindingKind.FASTER,
            FindingKind.ACCEPTED_SLOWDOWN,
        )
        return of_time or (self.kind is FindingKind.INCONCLUSIVE and not self.cause)

    @classmethod
    def about(cls, key: ResultKey, kind: FindingKind, message: str, cause: str = "") -> Finding:
        suite, variant, hardware = key.target
        return cls(kind, key.test, hardware, suite, message, variant, cause)


class Speed(StrEnum):
    """How the head's time compares with the base's, in the order in which reports list it."""

    SLOWER = "slower"
    ACCEPTED = "accepted_slowdown"  # slower, within a bound that the change adds to the matrix
    INCONCLUSIVE = "inconclusive"
    FASTER = "faster"
    SAME = "same"


@dataclass(frozen=True, slots=True)
class Comparison:
    """A gate's timing of one measurement on both sides, whether or not it is a finding."""

    test: str
    hardware: str
    suite: str
    name: str
    verdict: Speed
    ratio: float  # head's time over base's
    low: float
    high: float
    base_seconds: float
    head_seconds: float
    pairs: int
    flags: tuple[str, ...] = ()
    variant: str = DEFAULT_VARIANT

    @property
    def key(self) -> ResultKey:
        return ResultKey(Target(self.suite, self.variant, self.hardware), self.test)
