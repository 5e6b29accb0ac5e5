"""How a test can end, and how a run can."""

from __future__ import annotations

from gpumatrix.compat import StrEnum


class Outcome(StrEnum):
    """How one attempt, or one result, ended."""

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


class Verdict(StrEnum):
    """What a whole run or gate amounts to."""

    PASS = "pass"
    FAIL = "fail"
    INCOMPLETE = "incomplete"
