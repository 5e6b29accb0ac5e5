"""``gpumatrix gate``."""

import sys
from typing import Annotated

import typer

from gpumatrix import defaults
from gpumatrix.cli import run_options
from gpumatrix.errors import UsageError
from gpumatrix.text import printable

Budget = Annotated[
    float | None,
    typer.Option(
        "--budget",
        metavar="SECONDS",
        help="The time for comparing speed on one kind of hardware. "
        f"Default: the matrix's, or {defaults.BUDGET:g}.",
    ),
]


@run_options.with_shared_options()
def gate(
    context: typer.Context,
    base: Annotated[
        str,
        typer.Option(
            "--base",
            metavar="REV",
            help="The branch or commit that the change is to be merged into.",
        ),
    ],
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", help="Stop at the first failure that proves to be new.")
    ] = False,
    reuse: Annotated[
        bool | None,
        typer.Option(
            "--reuse/--no-reuse",
            help="Do not run a test whose recorded inputs are unchanged. Default: the profile's.",
        ),
    ] = None,
    budget: Budget = None,
    fix_search: Annotated[
        float,
        typer.Option(
            "--fix-search",
            metavar="SECONDS",
            help="The time for running passing tests on the base, to see whether the change has "
            "fixed them.",
        ),
    ] = defaults.FIX_SEARCH,
    rerun_budget: Annotated[
        float | None,
        typer.Option(
            "--rerun-budget",
            metavar="SECONDS",
            help="The time for comparing how often tests fail with and without the change. "
            f"Default: the matrix's, or {defaults.RERUN_BUDGET:g}.",
        ),
    ] = None,
    repeat: Annotated[
        int | None,
        typer.Option(
            "--repeat",
            metavar="N",
            help="Run the tests nearest the change N more times, so that a race can show. "
            f"Default: the profile's, or {defaults.REPEAT}.",
        ),
    ] = None,
    compile_for: Annotated[
        list[str] | None,
        typer.Option(
            "--compile-for",
            metavar="A,B",
            help="Also compile the changed kernels for these GPUs, which need not be there. "
            "Default: the profile's.",
        ),
    ] = None,
) -> None:
    """Block what the working tree has broken or slowed since its merge base with REV."""
    from gpumatrix.engine import Session
    from gpumatrix.report.progress import progress_for
    from gpumatrix.workflows.gate.installs import refuse_installing_setup
    from gpumatrix.workflows.gate.repository import Repository

    check_seconds("--budget", budget)
    check_seconds("--fix-search", fix_search)
    check_seconds("--rerun-budget", rerun_budget)
    check_seconds("--repeat", repeat)
    request = run_options.request_from(context)
    run_options.clear_bundle(request)
    repository = Repository.around(request.root)
    commit = repository.merge_base(base)
    session = Session(request, progress_for())
    refuse_installing_setup(session.suites.values())
    if compile_for:  # a wrong name is refused before the pool starts
        from gpumatrix.workflows.compile.recording import cards_of

        cards_of(session.matrix, run_options.names(compile_for), "--compile-for")
    with session:
        from gpumatrix.report.gate_github import announce
        from gpumatrix.workflows.gate.gate_run import GateRun
        from gpumatrix.workflows.gate.tree import exported

        outputs = run_options.outputs_from(context)
        with exported(session, repository, commit) as tree:
            gating = GateRun(
                session,
                tree,
                budget=budget,
                fix_search=fix_search,
                rerun_budget=rerun_budget,
                repeat=repeat,
                compile_for=run_options.names(compile_for) if compile_for else None,
                say=say,
            )
            run = gating.run()
        if not request.bundle:  # or else merge speaks for all the jobs
            announce(session.store, run.id, session.request.root, repository.top)
        code = run_options.conclude_job(session, run, outputs, gating.left_out)
    raise typer.Exit(code)


def check_seconds(option: str, seconds: float | None) -> None:
    if seconds is not None and not seconds >= 0:
        raise UsageError(f"{option}: {seconds:g} is not 0 or more")


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
