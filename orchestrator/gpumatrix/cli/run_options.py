"""What the commands that run tests share: their options, and their end."""

import dataclasses
import functools
import inspect
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gpumatrix import defaults
from gpumatrix.cli import options
from gpumatrix.errors import GpumatrixError, UsageError

if TYPE_CHECKING:
    from gpumatrix.cli.publish import Outputs
    from gpumatrix.engine import Request, Session
    from gpumatrix.model import Run
    from gpumatrix.store import Store

Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH ...] [-- PYTEST ARGS]",
        help="Folders, files or test ids. Default: the matrix's suites, or what pytest finds.",
        show_default=False,
    ),
]
ProfileName = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="NAME",
        help="Take the hardware, suites and variants from this profile of the matrix.",
    ),
]
BranchName = Annotated[
    str | None,
    typer.Option(
        "--branch",
        metavar="NAME",
        help="Store the run under this branch. Default: the one that git or the CI system names.",
    ),
]
SuiteNames = Annotated[
    list[str] | None,
    typer.Option(
        "--suite",
        metavar="A,B",
        help="Run only these suites of the matrix. Default: the profile's, or all.",
    ),
]
VariantNames = Annotated[
    list[str] | None,
    typer.Option(
        "--variant",
        metavar="A,B",
        help="Variants of the matrix, or the built-in poison, memcheck, racecheck and "
        "configs. "
        "Default: the profile's, or all that the matrix declares.",
    ),
]
HardwareNames = Annotated[
    list[str] | None,
    typer.Option(
        "--hardware",
        metavar="A,B",
        help="Run on these kinds of hardware. Default: the profile's, or whatever the pool has.",
    ),
]
ShardNumber = Annotated[
    str | None,
    typer.Option(
        "--shard",
        metavar="I/N",
        help="Run part I of N parts of the tests, balanced by their durations.",
    ),
]
BundleFile = Annotated[
    Path | None,
    typer.Option(
        "--bundle", metavar="FILE", help="Write the run to this file, for `gpumatrix merge`."
    ),
]
Address = Annotated[
    str | None,
    typer.Option(
        "--address",
        metavar="ADDRESS",
        help="Join this Ray cluster: HOST:PORT, or auto. Default: start a private one on "
        "this machine.",
    ),
]
Simulate = Annotated[
    str | None,
    typer.Option(
        "--simulate",
        metavar="L4=2,B200=1",
        help="Pretend to have these GPUs. The tests run on this machine's processors.",
    ),
]
WorkersPerDevice = Annotated[
    int | None,
    typer.Option(
        "--workers-per-device",
        metavar="N",
        help="How many test processes share a device. Default: as many as the cores and the "
        "memory allow.",
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option(
        "--timeout",
        metavar="SECONDS",
        help=f"The time limit for one test. Default: its suite's, or {defaults.TIMEOUT:g}.",
    ),
]
CollectTimeout = Annotated[
    float | None,
    typer.Option(
        "--collect-timeout",
        metavar="SECONDS",
        help="The time limit for starting pytest, for importing a file, and for exiting. "
        f"Default: --timeout, at least {defaults.LEAST_COLLECT_TIMEOUT:g}.",
    ),
]
Retries = Annotated[
    int, typer.Option("--retries", metavar="N", help="How often a failed test is tried again.")
]
HuntSeconds = Annotated[
    float,
    typer.Option(
        "--hunt-seconds",
        metavar="SECONDS",
        help="The time to spend, in all, on finding tests that make later ones fail.",
    ),
]
Priority = Annotated[
    int,
    typer.Option(
        "--priority",
        metavar="N",
        help="A run hands its devices over to one with a higher priority.",
    ),
]
Wait = Annotated[
    float,
    typer.Option(
        "--wait", metavar="SECONDS", help="How long to wait for absent hardware to join the pool."
    ),
]
MaxQueue = Annotated[
    float,
    typer.Option(
        "--max-queue", metavar="SECONDS", help="How long to wait for devices that other work holds."
    ),
]
AutotunePolicy = Annotated[
    str | None,
    typer.Option(
        "--autotune",
        metavar="full|recorded|first",
        help="Time Triton's configs, take the last full run's winners, or take the first that "
        f"fits. Default: the profile's, or {defaults.AUTOTUNE}.",
    ),
]
MaxArtifacts = Annotated[
    int,
    typer.Option(
        "--max-artifacts",
        metavar="MIB",
        help="How much of the files that tests leave is kept for a run. 0 keeps none.",
    ),
]
CheckBudgetSeconds = Annotated[
    float | None,
    typer.Option(
        "--check-budget",
        metavar="SECONDS",
        help="The GPU time for each built-in variant on each kind of hardware. Default: the "
        "profile's, or no limit.",
    ),
]
CompileAheadMode = Annotated[
    str,
    typer.Option(
        "--compile-ahead",
        metavar="before|during|off",
        help="Compile the Triton kernels that earlier runs recorded before a device is leased, "
        "while its tests start, or not at all.",
    ),
]
FailFast = Annotated[bool, typer.Option("--fail-fast", help="Stop at the first confirmed failure.")]
PushgatewayUrl = Annotated[
    str | None,
    typer.Option(
        "--pushgateway",
        metavar="URL",
        help="Push the run's metrics to this Prometheus Pushgateway.",
    ),
]
Verbosity = Annotated[
    int,
    typer.Option(
        "--verbose", "-v", count=True, help="Show the run's log; twice, also each batch of tests."
    ),
]
LogFile = Annotated[
    Path | None,
    typer.Option(
        "--log",
        metavar="FILE",
        help="Write the run's log here. Default: logs/RUN.log in the store's folder.",
    ),
]

Command = Callable[..., None]


@dataclasses.dataclass
class _Shared:
    """The options of ``run`` and ``gate``. One named like a field of ``Request`` fills it."""

    paths: Paths = None
    matrix: options.MatrixFile = None
    profile: ProfileName = None
    suite: SuiteNames = None
    variant: VariantNames = None
    hardware: HardwareNames = None
    shard: ShardNumber = None
    bundle: BundleFile = None
    address: Address = None
    simulate: Simulate = None
    workers_per_device: WorkersPerDevice = None
    timeout: Timeout = None
    collect_timeout: CollectTimeout = None
    retries: Retries = defaults.RETRIES
    hunt_seconds: HuntSeconds = defaults.HUNT_SECONDS
    fail_fast: FailFast = False
    autotune: AutotunePolicy = None
    compile_ahead: CompileAheadMode = defaults.COMPILE_AHEAD
    check_budget: CheckBudgetSeconds = None
    priority: Priority = defaults.PRIORITY
    wait: Wait = defaults.WAIT
    max_queue: MaxQueue = defaults.MAX_QUEUE
    max_artifacts: MaxArtifacts = defaults.MAX_ARTIFACTS
    branch: BranchName = None
    store: options.StoreLocation = defaults.STORE
    json: options.JsonFile = None
    junit: options.JunitFile = None
    markdown: options.MarkdownFile = None
    html: options.HtmlFile = None
    pushgateway: PushgatewayUrl = None
    github_comment: options.GithubComment = False
    log: LogFile = None
    verbose: Verbosity = 0


def with_shared_options(*only: str) -> Callable[[Command], Command]:
    """Gives a command the shared options, or ``only`` these; it reads them from its context.

    Where the command has a parameter of the same name, that one stands.
    """

    def decorate(command: Command) -> Command:
        own = inspect.signature(command).parameters
        shared = inspect.signature(_Shared).parameters
        added = [shared[name] for name in only or shared if name not in own]

        @functools.wraps(command)
        def call(**given: Any) -> None:
            _show_log(given["verbose"])
            command(**{name: given[name] for name in own})

        call.__signature__ = inspect.Signature([*own.values(), *added])  # type: ignore[attr-defined]
        return call

    return decorate


def _show_log(verbosity: int) -> None:
    if verbosity:
        from gpumatrix.engine.run_log import FORMATTER

        handler = logging.StreamHandler()
        handler.setFormatter(FORMATTER)
        logging.getLogger().addHandler(handler)
        logging.getLogger("gpumatrix").setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)


def names(values: Sequence[str] | None) -> tuple[str, ...]:
    """An option may be repeated, or hold a list with commas."""
    return tuple(
        filter(None, (part.strip() for value in values or () for part in value.split(",")))
    )


def pytest_args(context: typer.Context) -> tuple[str, ...]:
    """What followed ``--`` on the command line."""
    return tuple(context.obj or ())


def request_from(context: typer.Context) -> "Request":
    """A command's options have the names of the request's fields, but for those below."""
    from gpumatrix.engine import Request

    given = context.params
    files = (given[name] for name in ("json", "junit", "markdown", "html", "log", "bundle"))
    fields = {field.name for field in dataclasses.fields(Request)}
    return dataclasses.replace(
        Request(**{name: value for name, value in given.items() if name in fields}),
        paths=tuple(given["paths"] or ()),
        pytest_args=pytest_args(context),
        matrix=given["matrix"] and Path(given["matrix"]),
        log=given["log"] and Path(given["log"]),
        bundle=given["bundle"] and Path(given["bundle"]),
        suites=names(given["suite"]),
        variants=names(given["variant"]),
        hardware=names(given["hardware"]),
        outputs=[Path(file) for file in files if file],
    )


def outputs_from(context: typer.Context) -> "Outputs":
    """The reports that were asked for. Raises ``UsageError`` for one that cannot be made."""
    from gpumatrix.cli.publish import Outputs

    outputs = Outputs(**{f.name: context.params[f.name] for f in dataclasses.fields(Outputs)})
    outputs.check()
    return outputs


def clear_bundle(request: "Request") -> None:
    """A job that is killed must leave no earlier job's bundle to be taken for its own."""
    if path := request.bundle:
        from gpumatrix.report.files import check_writable

        check_writable("--bundle", path)
        if sum(other.resolve() == path.resolve() for other in request.outputs) > 1:
            raise UsageError(f"--bundle and another option both name {path}")
        if path.exists() and not path.is_file():
            raise UsageError(f"--bundle {path}: is not a plain file")
        path.unlink(missing_ok=True)


def conclude_job(
    session: "Session", run: "Run", outputs: "Outputs", unaffected: Sequence[str] = ()
) -> int:
    """Like ``conclude``, and first writes the bundle, for a cancelled job has only seconds."""
    code = 0
    if path := session.request.bundle:
        from gpumatrix.workflows.merge.export import export

        try:
            export(session, run, path, unaffected)
        except GpumatrixError as error:
            print(error, file=sys.stderr)
            code = error.exit_code
    return conclude(session.store, run, outputs) or code


def conclude(store: "Store", run: "Run", outputs: "Outputs") -> int:
    """Publish a run, and return the exit code. A failure outranks a report that was not written."""
    from gpumatrix.cli.publish import publish

    try:
        publish(store, run.id, outputs)
    except GpumatrixError as error:
        print(error, file=sys.stderr)
        return run.exit_code or error.exit_code
    return run.exit_code
