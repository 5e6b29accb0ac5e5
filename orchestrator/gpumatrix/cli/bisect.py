"""``gpumatrix bisect``."""

import dataclasses
import json as json_format
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from gpumatrix.cli import options, run_options
from gpumatrix.cli.gate import Budget, check_seconds
from gpumatrix.errors import GpumatrixError, UsageError

if TYPE_CHECKING:
    from gpumatrix.engine import Request, Session
    from gpumatrix.workflows.bisect.bisection import Sought
    from gpumatrix.workflows.gate.repository import Repository

BisectBudget = Annotated[
    float | None,
    typer.Option(
        "--bisect-budget",
        metavar="SECONDS",
        help="The time for finding the commits behind a run's new failures and regressions. "
        "Default: the profile's. Without either, `run` takes none and `bisect --run` has no limit.",
    ),
]
_SHARED = (
    "address",
    "simulate",
    "timeout",
    "collect_timeout",
    "retries",
    "priority",
    "wait",
    "max_queue",
    "store",
)


@run_options.with_shared_options(*_SHARED, "verbose")
def bisect(
    context: typer.Context,
    test: Annotated[
        str | None,
        typer.Argument(
            metavar="[TEST] [-- PYTEST ARGS]",
            help="A test's id. It is needed, unless --run is given.",
        ),
    ] = None,
    good: Annotated[
        str | None,
        typer.Option(
            "--good", metavar="REV", help="A commit at which the test still passed, or was fast."
        ),
    ] = None,
    bad: Annotated[
        str,
        typer.Option("--bad", metavar="REV", help="A commit at which the test fails, or is slow."),
    ] = "HEAD",
    hardware: Annotated[
        str | None,
        typer.Option(
            "--hardware",
            metavar="NAME",
            help="The kind of hardware to run on. It is needed if the pool has several.",
        ),
    ] = None,
    matrix: options.MatrixFile = None,
    suite: Annotated[
        str | None,
        typer.Option(
            "--suite",
            metavar="NAME",
            help="The test's suite. It is needed if several hold the test.",
        ),
    ] = None,
    variant: Annotated[
        str | None,
        typer.Option(
            "--variant",
            metavar="NAME",
            help="The variant to run. It is needed if the matrix has several.",
        ),
    ] = None,
    budget: Budget = None,
    run: Annotated[
        str | None,
        typer.Option(
            "--run",
            metavar="ID|last",
            help="Bisect the new failures and regressions of this stored run, instead of one test.",
        ),
    ] = None,
    profile: Annotated[
        str | None,
        typer.Option("--profile", metavar="NAME", help="With `--run last`: take this profile's."),
    ] = None,
    bisect_budget: BisectBudget = None,
    json: options.JsonFile = None,
) -> None:
    """Find the commit that broke or slowed a test. The checkout stays as it is."""
    from gpumatrix.engine import Request, Session
    from gpumatrix.report import files
    from gpumatrix.summary.wording import in_variant, one_line
    from gpumatrix.workflows.bisect.bisection import Bisection, Step
    from gpumatrix.workflows.gate.repository import Repository

    def show(step: Step) -> None:
        line = f"{step.commit[:10]} {step.mark:4} {one_line(step.subject, 60)}"
        print(f"{line} ({one_line(step.reason, 160)})", flush=True)

    check_seconds("--budget", budget)
    check_seconds("--bisect-budget", bisect_budget)
    if json:
        files.check_writable("--json", json)
    request = Request(
        paths=(test,) if test else (),
        profile=profile,
        pytest_args=run_options.pytest_args(context),
        matrix=matrix,
        suites=(suite,) if suite else (),
        variants=run_options.names([variant or ""]),
        hardware=run_options.names([hardware or ""]),
        **{name: context.params[name] for name in _SHARED},
    )
    if run is not None:
        from gpumatrix.cli.self_bisect import stored_run

        if test or good or bad != "HEAD" or hardware or suite or variant or budget is not None:
            hint = "leave out TEST, --good, --bad, --hardware, --suite, --variant and --budget"
            raise UsageError("--run takes its tests and their commits from the store", hint)
        if request.pytest_args:
            raise UsageError("--run runs the tests as that run did, without pytest's arguments")
        summary = stored_run(request, run, bisect_budget)
        if json:
            searches = [one.as_json() for one in summary.bisections]
            whole = {"format": 1, "run_id": summary.run_id, "bisections": searches}
            files.write(json, [json_format.dumps(whole, indent=2), "\n"])
        return
    if not (test and good):
        hint = "`gpumatrix bisect TEST --good REV`, or `gpumatrix bisect --run last`"
        raise UsageError("give a test and --good, or else --run", hint)
    if profile or bisect_budget is not None:
        raise UsageError("--profile and --bisect-budget belong to --run")
    repository = Repository.around(request.root)
    ends = repository.resolve(good, "--good"), repository.resolve(bad, "--bad")
    repository.between(*ends)
    session = Session(request, with_store=False)
    if len(session.suites) > 1:
        raise UsageError(f"{test} is in the suites {', '.join(session.suites)}", "give --suite")
    if len(session.variants) > 1:
        hint = f"choose one of {', '.join(session.variants)}"
        raise UsageError("--variant: a bisection runs in one variant", hint)
    with session:
        bisection = Bisection(session, repository, test, budget, show)
        answer = bisection.run(*ends)
    found = answer.suspects[0] if len(answer.suspects) == 1 else None
    if json:
        document = {"format": 1, "commit": found, **dataclasses.asdict(answer)}
        files.write(json, [json_format.dumps(document, indent=2), "\n"])
    what = f"{'slowed' if answer.kind == 'slowdown' else 'broke'} {one_line(test)}"
    what += f" on {in_variant(answer.hardware, answer.variant)}{' (SIMULATED)' * answer.simulated}"
    commits = "\n".join(f"{c} {one_line(repository.subject(c))}" for c in answer.suspects)
    if found is None:
        raise GpumatrixError(f"some commits could not be tried; one of these {what}:\n{commits}")
    print(f"\nThis commit {what}:\n{commits}")
    _keep(request, repository, bisection.sought, found)


def budget_of(session: "Session", given: float | None) -> float | None:
    """What ``--bisect-budget`` gives, or else the profile."""
    profile = session.matrix.profiles.get(session.request.profile or "")
    return profile.bisect_budget if profile and given is None else given


def _keep(request: "Request", repository: "Repository", sought: "Sought", commit: str) -> None:
    """The answer stands without a store, so none is made, and a broken one is only a warning."""
    from gpumatrix.store import Store
    from gpumatrix.store.versions import NoStoreError
    from gpumatrix.workflows.bisect.by_hand import keep

    try:
        with Store.open(request.store_location, create=False) as store:
            for run_id in keep(store, repository, sought, commit):
                print(f"It is stored with run {run_id}.")
    except NoStoreError:
        pass
    except GpumatrixError as error:
        print(f"warning: the commit is not stored: {error}", file=sys.stderr)
