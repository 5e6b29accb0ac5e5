"""What a caller asks for."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpumatrix import defaults
from gpumatrix.engine.reuse import Reuse
from gpumatrix.matrix import Matrix, Suite, Variant
from gpumatrix.model import Result, ResultKey, RunKind, Target
from gpumatrix.model.messages import Planned


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of ``gpumatrix run``."""

    root: Path = field(default_factory=Path.cwd)
    paths: Sequence[str] = ()
    pytest_args: Sequence[str] = ()
    matrix: Path | None = None
    profile: str | None = None
    suites: Sequence[str] = ()
    variants: Sequence[str] = ()
    hardware: Sequence[str] = ()
    address: str | None = None
    simulate: str | None = None
    workers_per_device: int | None = None
    timeout: float | None = None
    collect_timeout: float | None = None
    retries: int = defaults.RETRIES
    hunt_seconds: float = defaults.HUNT_SECONDS
    store: str = defaults.STORE
    priority: int = defaults.PRIORITY
    wait: float = defaults.WAIT
    max_queue: float = defaults.MAX_QUEUE
    fail_fast: bool = False
    autotune: str | None = None  # "full", "recorded" or "first"; by default the profile's
    record_inputs: bool | None = None  # for a run; by default the profile's
    reuse: bool | None = None  # for a gate; by default the profile's
    in_order: bool = False  # all of a target's tests in one process, in the order of ``paths``
    compile_ahead: str = defaults.COMPILE_AHEAD  # "before" the lease, "during" it, or "off"
    branch: str | None = None  # by default git's, or the one that the CI system names
    shard: str | None = None  # "2/4": this job runs the second of four parts of each target
    bundle: Path | None = None  # the command line writes the run there, for ``gpumatrix merge``
    log: Path | None = None  # instead of a file beside the store
    #: Files that the caller will write. They are not shipped, and are no change to the project.
    outputs: Sequence[Path] = ()
    max_artifacts: int = defaults.MAX_ARTIFACTS  # MiB
    check_budget: float | None = None  # GPU seconds; by default the profile's, or else no limit

    @property
    def artifact_bytes(self) -> int:
        return self.max_artifacts << 20

    @property
    def is_live(self) -> bool:
        """Whether pytest is told not to capture output, which is then shown as it comes."""
        words = " ".join(self.pytest_args)
        return bool(re.search(r"(^| )(-[lqvx]*s[lqsvx]*|--capture[= ](no|tee-sys))( |$)", words))

    @property
    def store_location(self) -> str:
        return self.store if "://" in self.store else str(self.root / Path(self.store).expanduser())


@dataclass(frozen=True, kw_only=True)
class Job:
    """One execution within a session. What is left out comes from the request."""

    root: Path | None = None  # another tree of the same project
    kind: RunKind = RunKind.RUN
    commit: str | None = None  # of that tree
    repository: str = ""  # the top of the checkout that it was exported from
    matrix: Matrix | None = None  # of that tree: its rules judge the results
    settings: Mapping[str, Suite] = field(default_factory=dict)  # the suites as that tree has them
    own_plan: bool = False  # those suites take the session's place, with their hardware
    import_roots: Sequence[str] = ()  # its folders that go before what is installed
    base_commit: str | None = None
    suites: Sequence[str] | None = None  # some of the session's
    variants: Mapping[str, Variant] | None = None  # some of the session's, as that tree has them
    hardware: Sequence[str] | None = None
    #: By target, the ids to run; a file's path stands for all its tests. Other targets
    #: are left out, and ids that the tree lacks get no result.
    only: Mapping[Target, Collection[str]] | None = None
    #: The ids of ``only`` run in its order, in one process, and as often as it names them.
    in_sequence: bool = False
    judged: bool = False  # its pytest sessions can fail, although ``only`` is given
    own_files: bool = False  # collect only the files of ``only``
    #: Is filled with all that a process ran, under each test that went wrong in it.
    processes: dict[ResultKey, Sequence[Planned]] | None = None
    #: By target, the results of an earlier run that stand in for running.
    reuse: Mapping[Target, Reuse] = field(default_factory=dict)
    devices: Collection[str] | None = None
    #: For each test, a value to sort by: the smallest runs first.
    first: Callable[[ResultKey], Any] | None = None
    retries: int | None = None
    hunt_seconds: float | None = None
    #: Whether to stop at the first result that fails the run, or at the first that this accepts.
    fail_fast: bool | Callable[[Result], bool] | None = None
    deadline: float | None = None  # by ``time.monotonic``; what has not ended by then is not run
    exclusive: bool = False  # each test alone on its device
    resume: int | None = None  # a stored run: what it lacks is run, and added to it
