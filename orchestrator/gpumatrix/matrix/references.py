"""``${NAME}`` in a matrix's ``env``: a variable of the driver, which is treated as a secret."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpumatrix.errors import UsageError
from gpumatrix.matrix.model import Matrix

_REFERENCE = re.compile(r"(\$?)\$\{([A-Za-z_][A-Za-z0-9_]*)\}")


class Expanded(NamedTuple):
    env: dict[str, str]
    used: dict[str, str]  # the driver's variables that went into it
    unset: list[str]  # those that stand within other text, and were left as written


def names_in(env: Mapping[str, str]) -> set[str]:
    return {name for text in env.values() for kept, name in _REFERENCE.findall(text) if not kept}


def names_in_matrix(matrix: Matrix) -> set[str]:
    sections = (matrix.hardware, matrix.suites, matrix.variants)
    return {name for part in sections for entry in part.values() for name in names_in(entry.env)}


def expand(env: Mapping[str, str], environ: Mapping[str, str], owner: str) -> Expanded:
    """``$${NAME}`` gives the text ``${NAME}``.

    Raises ``UsageError`` for a value that is one reference to an unset variable. Within other
    text it may be meant for another reader, as ``${ORIGIN}/lib`` is for the dynamic linker.
    """
    for key, text in env.items():
        if (whole := _REFERENCE.fullmatch(text.strip())) and not (whole[1] or whole[2] in environ):
            raise UsageError(
                f"{owner}: env.{key} takes {whole[0]}, but {whole[2]} is not set here",
                f"set it where gpumatrix runs, if only to nothing; '${whole[0]}' is that very text",
            )

    def value_of(found: re.Match[str]) -> str:
        return found[0][1:] if found[1] else environ.get(found[2], found[0])

    names = names_in(env)
    return Expanded(
        {key: _REFERENCE.sub(value_of, text) for key, text in env.items()},
        {name: environ[name] for name in names if name in environ},
        sorted(name for name in names if name not in environ),
    )
