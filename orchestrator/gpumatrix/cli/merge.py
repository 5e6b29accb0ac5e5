"""``gpumatrix merge``."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix.cli import run_options

Bundles = Annotated[
    list[Path], typer.Argument(metavar="BUNDLE ...", help="What the jobs wrote with --bundle.")
]
Profile = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="NAME",
        help="Accept only jobs of this profile, and expect all of its tests.",
    ),
]
Suites = Annotated[
    list[str] | None,
    typer.Option("--suite", metavar="A,B", help="Expect these suites, and not the profile's."),
]
Variants = Annotated[
    list[str] | None,
    typer.Option("--variant", metavar="A,B", help="Expect these variants, and not the profile's."),
]
Hardware = Annotated[
    list[str] | None,
    typer.Option(
        "--hardware", metavar="A,B", help="Expect these kinds of hardware, and not the profile's."
    ),
]
Branch = Annotated[
    str | None,
    typer.Option(
        "--branch",
        metavar="NAME",
        help="Trust the bundles to be of this branch. Default: the checkout's, if they name it.",
    ),
]
_SHARED = ("matrix", "store", "json", "junit", "markdown", "html", "pushgateway", "github_comment")


@run_options.with_shared_options(*_SHARED, "verbose")
def merge(
    context: typer.Context,
    bundles: Bundles,
    profile: Profile = None,
    suite: Suites = None,
    variant: Variants = None,
    hardware: Hardware = None,
    branch: Branch = None,
) -> None:
    """Make one run, with one verdict, of the bundles of separate jobs."""
    from gpumatrix.matrix import load_matrix
    from gpumatrix.model import RunKind
    from gpumatrix.report.gate_github import announce
    from gpumatrix.store import Store
    from gpumatrix.workflows.merge.expected import Choice
    from gpumatrix.workflows.merge.merged_run import Merge, MergeRequest
    from gpumatrix.workflows.merge.provenance import top_of

    given, root = context.params, Path.cwd()
    outputs = run_options.outputs_from(context)
    request = MergeRequest(
        bundles=bundles,
        root=root,
        matrix=load_matrix(Path(given["matrix"]) if given["matrix"] else None),
        profile=profile,
        choice=Choice(*map(run_options.names, (suite, variant, hardware))),
        branch=branch,
    )
    checked = Merge(request)
    with Store.open(given["store"]) as store:
        run, is_new = checked.store(store)
        if not is_new:
            print(f"these bundles are already stored, as run {run.id}", file=sys.stderr)
        if run.kind is RunKind.GATE:
            announce(store, run.id, root, top_of(root))
        code = run_options.conclude(store, run, outputs)
    raise typer.Exit(code)
