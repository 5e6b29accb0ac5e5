"""``gpumatrix run``."""

from typing import Annotated

import typer

from gpumatrix import defaults
from gpumatrix.cli import options, run_options


def run(
    context: typer.Context,
    paths: run_options.Paths = None,
    matrix: options.MatrixFile = None,
    profile: run_options.ProfileName = None,
    suite: run_options.SuiteNames = None,
    hardware: run_options.HardwareNames = None,
    address: run_options.Address = None,
    simulate: run_options.Simulate = None,
    workers_per_device: run_options.WorkersPerDevice = None,
    timeout: run_options.Timeout = None,
    collect_timeout: run_options.CollectTimeout = None,
    retries: run_options.Retries = defaults.RETRIES,
    hunt_seconds: run_options.HuntSeconds = defaults.HUNT_SECONDS,
    fail_fast: run_options.FailFast = False,
    priority: run_options.Priority = 0,
    wait: run_options.Wait = 0,
    max_queue: run_options.MaxQueue = defaults.MAX_QUEUE,
    resume: Annotated[
        bool, typer.Option("--resume", help="Run only what the store's latest run lacks.")
    ] = False,
    store: options.StoreLocation = options.DEFAULT_STORE,
    json: options.JsonFile = None,
    junit: options.JunitFile = None,
    markdown: options.MarkdownFile = None,
    html: options.HtmlFile = None,
    pushgateway: run_options.PushgatewayUrl = None,
) -> None:
    """Run tests on every kind of hardware in the pool, and judge them by the matrix."""
    from gpumatrix.engine import Job, Session
    from gpumatrix.engine.resume import find_run
    from gpumatrix.report.progress import progress_for

    request = run_options.request_from(context)
    job = Job()
    if resume:
        run_id, request = find_run(request)
        job = Job(resume=run_id)
    with Session(request, progress_for()) as session:
        from gpumatrix.cli.publish import Outputs

        outputs = Outputs(json, junit, markdown, html, pushgateway)
        outputs.check()
        finished = session.execute(job)
        code = run_options.conclude(session.store, finished, outputs)
    raise typer.Exit(code)
