"""``gpumatrix run``."""

import dataclasses
from typing import Annotated

import typer

from gpumatrix.cli import run_options
from gpumatrix.cli.bisect import BisectBudget, budget_of
from gpumatrix.cli.gate import check_seconds


@run_options.with_shared_options()
def run(
    context: typer.Context,
    resume: Annotated[
        bool,
        typer.Option(
            "--resume",
            help="Go on with the store's latest run, and run only the tests that it lacks.",
        ),
    ] = False,
    in_order: Annotated[
        bool, typer.Option("--in-order", help="Run the tests in one process, in the order given.")
    ] = False,
    record_inputs: Annotated[
        bool | None,
        typer.Option(
            "--record-inputs/--no-record-inputs",
            help="Note what each test depends on, for `gate --reuse`. Default: the profile's.",
        ),
    ] = None,
    bisect_budget: BisectBudget = None,
    live: Annotated[
        bool, typer.Option("-s", help="Show what the tests print, as they print it.")
    ] = False,
) -> None:
    """Run tests on every kind of hardware in the pool, and judge them by the matrix."""
    from gpumatrix.engine import Job, Session
    from gpumatrix.engine.resume import find_run
    from gpumatrix.report.progress import progress_for

    check_seconds("--bisect-budget", bisect_budget)
    request = run_options.request_from(context)
    if live:
        request = dataclasses.replace(request, pytest_args=(*request.pytest_args, "-s"))
    run_options.clear_bundle(request)
    job = Job()
    if resume:
        run_id, request = find_run(request)
        job = Job(resume=run_id)
    with Session(request, progress_for(live=request.is_live)) as session:
        outputs = run_options.outputs_from(context)
        finished = session.execute(job)
        code = run_options.conclude_job(session, finished, outputs)
        budget = budget_of(session, bisect_budget)
        if budget and not finished.interrupted:
            from gpumatrix.cli.self_bisect import after_run

            after_run(session, finished, budget, outputs)
    raise typer.Exit(code)
