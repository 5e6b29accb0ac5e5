"""Writes reference.md from the commands and the matrix's schema: python docs/make_reference.py"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import typer.main
from pydantic import BaseModel

from gpumatrix import defaults
from gpumatrix.cli import build_app
from gpumatrix.matrix.schema import MatrixFile

PAGE = Path(__file__).with_name("reference.md")

INTRODUCTION = """\
# Reference

This page lists every [command](#commands), [key of the matrix](#keys-of-the-matrix) and
[environment variable](#environment-variables). The other pages of the
[manual](../README.md#manual) explain how to use them, and the
[glossary](how-it-works.md#glossary) explains the terms.

<!-- Do not edit this page. `./dev python docs/make_reference.py` writes it from the code. -->
"""

# A test checks that these two tables name every GPUMATRIX_* variable that the source names.
READ_VARIABLES = {
    "GPUMATRIX_STORE": "The default of `--store`.",
    "GPUMATRIX_SERVE_TOKEN": "The token that `serve` asks of [readers](dashboards.md).",
    "GPUMATRIX_PUBLIC_URL": "The pages' address, for the [links in alerts](metrics.md#links).",
    "GPUMATRIX_PULL_REQUEST": "The pull request that gets the [comment](pull-requests.md). "
    "Default: the one that GitHub Actions names.",
    "GPUMATRIX_NODE_TIMEOUT": "The seconds after which a silent node [counts as lost]"
    "(faults.md#nodes-and-the-driver). Default: 30.",
    "GPUMATRIX_CACHE": "On a node: the folder for compiled kernels, builds and shipped files. "
    "Default: `/var/tmp/gpumatrix-UID`.",
    "GPUMATRIX_KERNEL_CACHE_SIZE": "On a node: the size beyond which the least recently used "
    f"[kernels](compiling.md) are removed. Default: {defaults.KERNEL_CACHE_SIZE}.",
    "GPUMATRIX_LEASES": "On a node: the folder of the [locks](cluster.md#sharing-a-pool) that keep "
    "two runs off one GPU. Default: `/tmp/gpumatrix-leases`.",
    "GPUMATRIX_SIMULATE": "For `ray start`: the [simulated devices](cluster.md#devices) that the "
    "node has, such as `L4=2`.",
    "GPUMATRIX_IGNORE_VARIABLES": "Where the tests run: patterns, with commas, of variables that "
    "[no result depends on](fingerprints.md#variables).",
    "GPUMATRIX_EXACT_LINES": "Where the tests run: 1 [compiles](compiling.md) a kernel again when "
    "it has only moved, so that its line numbers are right.",
}
SET_VARIABLES = {
    "GPUMATRIX_HARDWARE": "The kind of device, such as `H100` or `cpu`. Under plain pytest, set it "
    "yourself to be judged as that hardware.",
    "GPUMATRIX_VARIANT": "The [variant](variants.md), or `default`. Under plain pytest, set it "
    "yourself to choose one.",
    "GPUMATRIX_DEVICE": "The id that the test's device has in the pool.",
    "GPUMATRIX_DEVICES": "The ids of all the test's devices, with commas.",
    "GPUMATRIX_ARTIFACTS": "An empty folder for [files to keep](artifacts.md) with the result.",
    "GPUMATRIX_JUNIT": "Where a suite's [command](commands.md) must write its JUnit XML.",
    "GPUMATRIX_WORKER": "It is 1 in every process that gpumatrix starts for tests.",
}


def commands() -> dict[str, Any]:
    """Click's commands by name. The name "" has the options that stand before any command."""
    group = typer.main.get_command(build_app())
    return {"": group, **group.commands}


def options(command: Any) -> list[Any]:
    """The arguments, and then the options, that ``--help`` shows."""
    shown = (parameter for parameter in command.params if not parameter.hidden)
    return sorted(shown, key=lambda parameter: parameter.param_type_name != "argument")


def sections(
    model: type[BaseModel] = MatrixFile, path: str = ""
) -> Iterator[tuple[str, type[BaseModel]]]:
    """Each section of a matrix file with its path, such as ``suites.NAME``, outermost first."""
    yield path, model
    for name, field in model.model_fields.items():
        for suffix, inner in _models_in(field.annotation):
            yield from sections(inner, f"{path}.{field.alias or name}{suffix}".lstrip("."))


def _models_in(annotation: Any) -> Iterator[tuple[str, type[BaseModel]]]:
    suffix = {dict: ".NAME", list: "[]"}.get(getattr(annotation, "__origin__", None), "")
    for candidate in (annotation, *get_args(annotation)):
        if BaseModel in getattr(candidate, "__mro__", ()):
            yield suffix, candidate


def _plain(text: str) -> str:
    """Help is written for a terminal, so Markdown's signs in it are escaped, outside of code."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"([*<$\\])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def _table(subject: str, rows: dict[str, str]) -> str:
    cells = ((f"`{name}`", text) for name, text in rows.items())
    lines = [(subject, "meaning"), ("---", "---"), *cells]
    return "".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |\n" for row in lines)


def _option(parameter: Any) -> tuple[str, str]:
    text = _plain(parameter.help)
    if parameter.required:
        text = f"Required. {text}"
    if parameter.param_type_name == "argument":
        return parameter.metavar, text
    name = ", ".join([*parameter.opts, *parameter.secondary_opts])
    default = parameter.default
    if parameter.is_flag or parameter.count:
        default = parameter.opts[0] if default is True else None
    else:
        name += f" {parameter.metavar or 'VALUE'}"
    if isinstance(default, str | int | float) and default != "":
        text += f" Default: `{default:g}`." if type(default) is float else f" Default: `{default}`."
    return name, text


def _commands() -> Iterator[str]:
    everything = commands()
    top = everything.pop("")
    yield "## Commands\n"
    yield _table("before any command", dict(map(_option, options(top))))
    of_run = dict(map(_option, options(everything["run"])))
    for name, command in everything.items():
        rows = dict(map(_option, options(command)))
        shared = [key for key in rows if name != "run" and of_run.get(key) == rows[key]]
        yield f"### gpumatrix {name}\n"
        yield f"{_plain(command.help)}\n"
        if own := {key: text for key, text in rows.items() if key not in shared}:
            yield _table("option", own)
        if shared:
            names = ", ".join("`" + re.search(r"[\w-]+", key)[0] + "`" for key in shared)
            yield f"It also takes {names}, as [`run`](#gpumatrix-run) does.\n"


def _keys() -> Iterator[str]:
    yield "## Keys of the matrix\n"
    yield "[The hardware matrix](matrix.md) has an example. Times are in seconds.\n"
    listed: list[type[BaseModel]] = []
    for path, model in sections():
        if any(issubclass(earlier, model) for earlier in listed):
            continue
        listed.append(model)
        paths = (f"`{other}`" for other, same in sections() if same is model)
        yield f"### {' and '.join(paths) if path else 'The top level'}\n"
        yield f"{_plain(model.__doc__)}\n"
        rows = {
            field.alias or name: "Required. " * field.is_required() + _plain(field.description)
            for name, field in model.model_fields.items()
        }
        yield _table("key", rows)


def render() -> str:
    variables = (
        "## Environment variables\n",
        _table("you may set", READ_VARIABLES),
        _table("gpumatrix sets for tests", SET_VARIABLES),
        "[The test processes](running.md#the-test-processes) also get some variables of Python, "
        "torch and Triton.\n",
    )
    return "\n".join((INTRODUCTION, *_commands(), *_keys(), *variables))


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
