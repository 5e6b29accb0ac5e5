"""``gpumatrix cache``"""

from __future__ import annotations

import contextlib
import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpumatrix import defaults
from gpumatrix.errors import UsageError
from gpumatrix.text import count, printable, size


class Action(StrEnum):
    SAVE = "save"
    RESTORE = "restore"


def cache(
    action: Annotated[
        Action,
        typer.Argument(metavar="save|restore", help="Which of the two to do.", show_default=False),
    ],
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="The archive of kernels.", show_default=False)
    ],
    max_size: Annotated[
        str,
        typer.Option(
            metavar="SIZE",
            help="The most that `save` writes. The least recently used kernels are left out.",
        ),
    ] = defaults.SAVED_KERNELS,
) -> None:
    """Save this machine's compiled kernels to a file, or restore them. The file holds code."""
    from gpumatrix.node.agent.caches import cache_folder, parse_size, triton_cache

    limit = parse_size(max_size, "--max-size")
    folder = triton_cache(os.environ, cache_folder(os.environ))
    print(
        printable(_save(folder, file, limit) if action is Action.SAVE else _restore(folder, file))
    )


def _save(folder: Path, file: Path, limit: int) -> str:
    from gpumatrix.plugin import kernel_archive, kernel_cache

    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as output:
            entries = (entry for _, entry in kernel_cache.entries(folder))
            tally = kernel_archive.pack(entries, output, limit)
        draft.replace(file)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise UsageError(f"cannot write {file}: {error.strerror}") from None
    said = f"Saved {_entries(tally.done)} of {folder} to {file} ({size(file.stat().st_size)})."
    said += f" Left out {tally.left_out:,} beyond --max-size." * bool(tally.left_out)
    return said + f" Left out {tally.damaged:,} with damage." * bool(tally.damaged)


def _restore(folder: Path, file: Path) -> str:
    """A job can do without its cache, so a file that is absent or damaged is no error."""
    from gpumatrix.plugin import kernel_archive

    try:
        with file.open("rb") as archive:
            tally = kernel_archive.unpack(archive, folder)
    except (OSError, ValueError) as error:
        place, cause = getattr(error, "filename", None) or file, getattr(error, "strerror", error)
        print(printable(f"warning: {place}: {cause}"), file=sys.stderr)
        return "The kernels were not restored, so tests will compile them."
    said = f"Restored {_entries(tally.done)} to {folder}."
    said += f" It had {tally.left_out:,} already." * bool(tally.left_out)
    return said + f" Left out {tally.damaged:,} with damage." * bool(tally.damaged)


def _entries(number: int) -> str:
    return count(number, "compiled kernel")
