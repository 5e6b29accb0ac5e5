"""What goes wrong in a run, or is worth knowing, and is no test's outcome."""

from __future__ import annotations

from dataclasses import dataclass

from gpumatrix.compat import StrEnum
from gpumatrix.model.keys import DEFAULT_VARIANT, Target
from gpumatrix.model.outcomes import Verdict


class IncidentKind(StrEnum):
    MISSING_HARDWARE = "missing_hardware"
    NOTHING_EXECUTED = "nothing_executed"
    INVISIBLE_DEVICE = "invisible_device"
    BAD_CARD = "bad_card"
    NODE_LOST = "node_lost"
    SETUP_FAILED = "setup_failed"
    CANNOT_START = "cannot_start"
    PROCESS_DIED = "process_died"
    SESSION_FAILED = "session_failed"  # pytest fails for something beside its tests
    NOT_JUDGED = "not_judged"  # a check that plain pytest makes could not be made in full
    PYTEST_OUTPUT = "pytest_output"  # its log holds the warnings, and the summaries of plugins
    STRAY_PROCESS = "stray_process"
    STOPPED = "stopped"
    TREE_CHANGED = "tree_changed"  # files were edited while the run was going
    UNDECIDED = "undecided"  # a gate could not tell whether some failures are new
    NO_LONGER_RUN = "no_longer_run"  # the matrix lets such findings block a gate
    MISSING_JOB = "missing_job"  # a merge has no bundle for some of the tests
    UNFINISHED_JOB = "unfinished_job"
    UNEVEN_SHARDS = "uneven_shards"  # they did not run each test exactly once
    REUSE_MISS = "reuse_miss"  # an outcome has changed, and none of its recorded inputs has
    COMPILED = "compiled"  # a gate's remark on a kernel that it has compiled, and not run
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
    variant: str | None = None

    @classmethod
    def on(
        cls,
        target: Target,
        kind: IncidentKind,
        message: str,
        effect: Verdict = Verdict.PASS,
        *,
        device: str | None = None,
        test: str | None = None,
        log: str = "",
    ) -> Incident:
        """An incident that concerns one target."""
        suite, variant, hardware = target
        return cls(kind, message, effect, hardware, suite, device, test, log, variant)

    @property
    def target(self) -> Target | None:
        """None where it concerns more than one."""
        if self.suite and self.hardware:
            return Target(self.suite, self.variant or DEFAULT_VARIANT, self.hardware)
        return None
