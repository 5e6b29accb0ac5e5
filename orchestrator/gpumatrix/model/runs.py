"""A run's own record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.gpu_seconds import GpuSeconds
from gpumatrix.model.keys import DEFAULT_VARIANT
from gpumatrix.model.outcomes import Verdict

#: What a device's time goes to, in the order of a run.
TIME_USES = ("queue", "startup", "collection", "tests", "retries", "idle")


class RunKind(StrEnum):
    RUN = "run"
    GATE = "gate"  # the head side of a gate
    PROBE = "probe"  # made for another command: a gate's base side, a step of a bisection


class Activity(NamedTuple):
    """What a worker was last seen to do on a device. The times are the driver's."""

    device: str
    suite: str
    variant: str
    test: str  # empty while it starts and collects
    since: float
    until: float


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
    dirty: bool = False  # uncommitted changes, or Python files that git neither tracks nor ignores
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
    variants: tuple[str, ...] = (DEFAULT_VARIANT,)
    #: The same in every store that holds the run. Empty until a store has given one.
    uuid: str = ""
    main_branch: str | None = None  # as its matrix declared it
    default_branch: str | None = None  # the remote's HEAD, or else "main" or "master"
    autotune: Autotune = Autotune.FULL  # as asked for; benchmarks ran under "full" all the same
    gpu_seconds: GpuSeconds | None = None  # a gate's include its base side

    @property
    def is_representative(self) -> bool:
        """Whether it stands for its commit: not narrowed or interrupted, and of a clean tree."""
        return not (self.partial or self.interrupted or self.dirty)

    @property
    def counts_as_history(self) -> bool:
        """Whether it is part of its track's history: a representative plain run that has ended."""
        return self.kind is RunKind.RUN and self.is_representative and self.verdict is not None

    @property
    def ended(self) -> float:
        """When it finished, or else when it was last heard of."""
        return self.finished or max(self.heartbeat, self.started)

    @property
    def pauses(self) -> list[tuple[float, float]]:
        """From when to when it waited to be resumed."""
        return [(start, end) for start, end in self.request.get("pauses", ())]

    @property
    def seconds(self) -> float:
        """How long it has been going, without its pauses."""
        return max(0.0, self.ended - self.started - sum(end - start for start, end in self.pauses))

    @property
    def activities(self) -> list[Activity]:
        """What its workers are doing, or were doing when it was stopped or killed."""
        return [Activity(*one) for one in self.request.get("activities", ())]

    @property
    def exit_code(self) -> int:
        if self.interrupted:
            return 130
        return {Verdict.PASS: 0, Verdict.FAIL: 1}.get(self.verdict or Verdict.INCOMPLETE, 3)
