"""The ``gpumatrix`` command. Command modules import what they need when they are called."""

from __future__ import annotations

import importlib
import sys

import typer

from gpumatrix.errors import GpumatrixError

# Each command is the function of that name in the module beside it.
_COMMANDS = {
    "run": "run",
    "gate": "gate",
    "check": "matrix",
    "explain": "matrix",
    "init": "matrix",
    "pool": "pool",
    "report": "report",
    "history": "history",
    "bisect": "bisect",
    "serve": "serve",
    "export": "export",
    "prune": "prune",
}


def build_app(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        help="Run a pytest suite across a mixed GPU pool and judge it by a hardware matrix.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for name, module in _COMMANDS.items():
        if only not in _COMMANDS or only == name:
            app.command(name)(getattr(importlib.import_module(f"{__name__}.{module}"), name))
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        build_app(only=arguments[0] if arguments else None)(arguments, prog_name="gpumatrix")
    except GpumatrixError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
