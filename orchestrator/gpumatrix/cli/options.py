"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from gpumatrix import defaults

DEFAULT_STORE = defaults.STORE

MatrixFile = Annotated[
    Path | None,
    typer.Option(
        "--matrix",
        metavar="FILE",
        help="The matrix file. Default: ./hardware_matrix.yaml, if it exists.",
    ),
]
StoreLocation = Annotated[
    str,
    typer.Option(
        "--store",
        metavar="DIR_OR_URL",
        envvar="GPUMATRIX_STORE",
        help="Where history is kept: a folder, or a database URL.",
    ),
]
JsonFile = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Write the report as JSON.")
]
JunitFile = Annotated[Path | None, typer.Option("--junit", metavar="FILE", help="Write JUnit XML.")]
MarkdownFile = Annotated[
    Path | None, typer.Option("--markdown", metavar="FILE", help="Write a Markdown summary.")
]
GithubComment = Annotated[
    bool,
    typer.Option("--github-comment", help="Comment on the pull request if something is wrong."),
]
HtmlFile = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write one self-contained page.")
]
