"""The ``gpumatrix`` command. Command modules import what they need when they are called."""

from __future__ import annotations

import gc
import importlib
import io
import os
import sys
import threading
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from gpumatrix import defaults
from gpumatrix.errors import GpumatrixError, UsageError
from gpumatrix.pool import LEAVING_THREAD

# Each command is the function of that name in the module beside it.
_COMMANDS = {
    "run": "run",
    "gate": "gate",
    "merge": "merge",
    "why": "why",
    "check": "matrix",
    "explain": "explain",
    "init": "matrix",
    "pool": "pool",
    "report": "report",
    "history": "history",
    "adopt": "adopt",
    "bisect": "bisect",
    "serve": "serve",
    "export": "export",
    "prune": "prune",
    "cache": "cache",
    "compile": "compile",
}
_TAKE_PYTEST_ARGUMENTS = ("run", "gate", "bisect")


class _TestingCommand(TyperCommand):
    """Whoever comes from pytest types its options here."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except Exception as error:  # from click, or from the copy of it that newer Typers have
            unknown: Any = error
            if type(error).__name__ != "NoSuchOption":
                raise
            hint = f"pytest's options follow `--`: {ctx.command_path} ... -- {unknown.option_name}"
            if unknown.option_name in ("-n", "--numprocesses"):
                hint = "leave it out, or give `run` and `gate` --workers-per-device"
            raise UsageError(unknown.format_message(), hint) from None


def build_app(only: str | None = None) -> typer.Typer:
    app = typer.Typer(
        help="Run a pytest suite across a mixed GPU pool and judge it by a hardware matrix.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_before_any_command)
    for name, module in _COMMANDS.items():
        if only not in _COMMANDS or only == name:
            command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            kind = _TestingCommand if name in _TAKE_PYTEST_ARGUMENTS else None
            app.command(name, cls=kind, short_help=command.__doc__)(command)
    return app


def _show_version(wanted: object) -> None:
    if not isinstance(wanted, bool):
        # Some pairs of Typer and Click give "False" for each absent flag, and None for the others.
        raise UsageError(
            f"the installed typer {typer.__version__} misreads flags with the installed click",
            "pip install --upgrade typer",
        )
    if wanted:
        from importlib import metadata

        try:
            print("gpumatrix", metadata.version("gpumatrix"))
        except metadata.PackageNotFoundError:
            print("gpumatrix, not installed: running from", os.path.dirname(__path__[0]))
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Typer takes the options that stand before a command from this signature."""


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    gc.set_threshold(defaults.GC_THRESHOLD)
    # Typer would mix what follows "--" with the paths.
    end = arguments.index("--") if "--" in arguments else len(arguments)
    if not arguments or arguments[0] not in _TAKE_PYTEST_ARGUMENTS:
        end = len(arguments)
    try:
        app = build_app(only=arguments[0] if arguments else None)
        app(arguments[:end], prog_name="gpumatrix", obj=arguments[end + 1 :])
    except GpumatrixError as error:
        print(error, file=sys.stderr)
        _leave(error.exit_code)
    except SystemExit as end:
        _leave(end.code)


def _leave(code: str | int | None) -> NoReturn:
    if isinstance(code, int) and any(t.name == LEAVING_THREAD for t in threading.enumerate()):
        # Ray has lost its head node, and would crash the interpreter's shutdown.
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    gc.freeze()  # spares the interpreter a last walk over everything
    sys.exit(code)
