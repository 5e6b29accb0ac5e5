"""``gpumatrix bisect``."""

import dataclasses
import json as json_format
from typing import Annotated

import typer

from gpumatrix.cli import options, run_options
from gpumatrix.cli.gate import Budget, check_seconds
from gpumatrix.errors import GpumatrixError, UsageError

_SHARED = (
    "address",
    "simulate",
    "timeout",
    "collect_timeout",
    "retries",
    "priority",
    "wait",
    "max_queue",
)


@run_options.with_shared_options(*_SHARED, "verbose")
def bisect(
    context: typer.Context,
    test: Annotated[str, typer.Argument(metavar="TEST [-- PYTEST ARGS]", help="A test's id.")],
    good: Annotated[
        str,
        typer.Option(
            "--good", metavar="REV", help="A commit at which the test still passed, or was fast."
        ),
    ],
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
    store: Annotated[str | None, typer.Option("--store", hidden=True)] = None,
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
    if json:
        files.check_writable("--json", json)
    request = Request(
        paths=(test,),
        pytest_args=run_options.pytest_args(context),
        matrix=matrix,
        suites=(suite,) if suite else (),
        variants=run_options.names([variant or ""]),
        hardware=run_options.names([hardware or ""]),
        **{name: context.params[name] for name in _SHARED},
    )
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
        answer = Bisection(session, repository, test, budget, show).run(*ends)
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
