"""``gpumatrix why``."""

from typing import Annotated

import typer

from gpumatrix import defaults
from gpumatrix.cli import options


def why(
    test: Annotated[
        str,
        typer.Argument(
            metavar="TEST", help="A test's id, a function, a file, or a pattern with *."
        ),
    ] = "*",
    run: Annotated[
        int | None,
        typer.Option(
            "--run", metavar="ID", help="The gate's run number. Default: the latest gate."
        ),
    ] = None,
    inputs: Annotated[
        bool, typer.Option("--inputs", help="Also list what each test was seen to depend on.")
    ] = False,
    store: options.StoreLocation = defaults.STORE,
) -> None:
    """Say why a gate ran a test, or reused its result."""
    from gpumatrix.report.reuse import explain
    from gpumatrix.store import Store
    from gpumatrix.text import printable

    with Store.open(store, create=False) as opened:
        for line in explain(opened, run, test, with_inputs=inputs):
            print(printable(line))
