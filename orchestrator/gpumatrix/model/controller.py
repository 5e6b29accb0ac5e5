"""What a target's controller and its workers say to each other. Standard library only.

The *controller* is the pytest session that runs no test and sees all of them, as pytest-xdist's
does. These messages travel inside ``Tell`` and ``Told``, always by way of the driver. What only
pytest understands is packed as ``bytes``, which the driver never opens.
"""

from __future__ import annotations

from typing import NamedTuple

from gpumatrix.compat import StrEnum
from gpumatrix.model.files import File
from gpumatrix.model.outcomes import Outcome

# From a worker, or from a controller.


class SessionFailure(NamedTuple):
    """Something beside the tests' outcomes for which plain pytest would not exit with 0."""

    message: str  # the same on any node and in any tree
    log: str = ""
    test: str | None = None  # one that was given the blame, and may be retried or excused


class StopWanted(NamedTuple):
    """``pytest.exit`` was called, or the session was told to stop or to fail."""

    reason: str
    fails: bool = True


# From a worker.


class InputWanted(NamedTuple):
    """A worker has started, and will wait for its ``WorkerInput``."""


class LastStep(NamedTuple):
    """Something that a session does after its tests, and that may depend on all of them."""

    name: str  # "the hook pytest_sessionfinish"
    is_check: bool = True  # it is there to fail the session, as far as its source shows


class Collection(NamedTuple):
    """What the controller, which collects nothing, has to know of the collection."""

    listens: bool  # something reads the tests' reports
    has_snapshots: bool
    needs_controller: bool  # for those, for coverage, or for a report that an option asks for
    conftests: tuple[str, ...]  # relative folders, of those with hooks for the controller
    warnings: bytes
    last_step: LastStep | None = None


class NeedsAllTests(NamedTuple):
    """A record for the job's recorders: this target's session needs every test to run."""

    reason: str


class WorkerOutput(NamedTuple):
    """From a worker whose session has finished."""

    workeroutput: bytes
    coverage: bytes = b""


# From the driver to a controller.


class Configure(NamedTuple):
    """Asks for a worker's ``WorkerInput``."""

    worker: int
    number: int  # the N of xdist's "gwN"
    numbers: int
    needs_files: bool  # its node has not had what the controller made in its tree


class Planned(NamedTuple):
    worker: int
    tests: list[str]
    collection: Collection


class Reported(NamedTuple):
    """A test's result, with the reports of the attempt that stands for it, if there are any."""

    test: str
    worker: int
    outcome: Outcome
    fails_run: bool
    message: str
    reports: bytes


class Reports(NamedTuple):
    tests: list[Reported]


class WorkerDown(NamedTuple):
    worker: int
    workeroutput: bytes  # empty if it did not finish its session
    error: str | None


class Close(NamedTuple):
    """All workers are gone. One of the controllers that measure alike is given all ``coverage``."""

    coverage: list[bytes] | None


# From a controller.


class Opened(NamedTuple):
    """Its session has started."""

    listens: bool
    coverage: str | None  # equal for controllers that measure the same code in the same way


class WorkerInput(NamedTuple):
    """For a worker: ``workerinput``, and the controller's changes to variables and files."""

    worker: int
    packed: bytes  # empty if there is no controller any more
    listens: bool = False


class ReportFormat(StrEnum):
    JUNIT = "junit"
    HTML = "html"
    BENCHMARKS = "benchmarks"
    OTHER = "other"


class ReportFile(NamedTuple):
    """A file that a plugin has written, and those beside it that it needs."""

    format: ReportFormat
    path: str  # as the user gave it: absolute, or relative to the project
    files: tuple[File, ...]  # named from the folder of ``path``


class Closed(NamedTuple):
    """Its session has finished."""

    summary: str  # what it printed
    failures: tuple[SessionFailure, ...] = ()
    reports: tuple[ReportFile, ...] = ()
    low_coverage: str | None = None  # how the threshold was missed
    unjudged: tuple[str, ...] = ()  # checks that plain pytest makes, and that could not be made
    notes: tuple[str, ...] = ()
