"""``gpumatrix compile``."""

from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import options, run_options
from gpumatrix.cli.gate import say


def compile(
    hardware: Annotated[
        list[str], typer.Option("--hardware", metavar="A,B", help="The GPUs to compile for.")
    ],
    base: Annotated[
        str | None,
        typer.Option(
            "--base", metavar="REV", help="Fail for what has broken since the merge base with REV."
        ),
    ] = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option(
            "--kernel", metavar="A,B", help="Only these kernels; `*` stands for any text."
        ),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Compile every case, in every config.")
    ] = False,
    python: Annotated[
        str | None,
        typer.Option(
            "--python",
            metavar="FILE",
            help="A Python with Triton. Default: that of the recorded tests, or else this one.",
        ),
    ] = None,
    matrix: options.MatrixFile = None,
    store: options.StoreLocation = options.DEFAULT_STORE,
    json: options.JsonFile = None,
    markdown: options.MarkdownFile = None,
) -> None:
    """Compile the recorded Triton kernels for other GPUs, on a machine that needs none."""
    from rich.console import Console

    from gpumatrix.matrix import load_matrix
    from gpumatrix.model import Run
    from gpumatrix.report import compiled, files
    from gpumatrix.store import Store
    from gpumatrix.workflows.compile.command import CompileRequest, compile_recorded

    for flag, path in (("--json", json), ("--markdown", markdown)):
        if path:
            files.check_writable(flag, path)
    request = CompileRequest(
        root=Path.cwd(),
        matrix=load_matrix(matrix),
        hardware=run_options.names(hardware),
        base=base,
        kernels=run_options.names(kernel),
        everything=everything,
        python=python,
    )
    with Store.open(store, create=False) as opened:
        report = compile_recorded(request, opened, say)
    console = Console(highlight=False)
    for line in compiled.terminal(report):
        console.print(line, soft_wrap=True)
    for path, render in ((json, compiled.as_json), (markdown, compiled.as_markdown)):
        if path:
            files.write(path, [render(report)])
    raise typer.Exit(Run(verdict=report.verdict).exit_code if report.verdict else 0)
