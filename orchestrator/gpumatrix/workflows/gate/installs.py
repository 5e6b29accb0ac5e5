"""Installs of the project under which another commit would import the checkout's code."""

from __future__ import annotations

import importlib.metadata
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlparse

from gpumatrix.engine.settings import IN_PLACE_HINT, installs_project
from gpumatrix.errors import UsageError
from gpumatrix.matrix import Suite

_DEPTHS = ("", "*/", "*/*/")


class Install(NamedTuple):
    """Code of the project that was copied into the environment."""

    name: str
    source: Path  # the folder that it was installed from
    editable: bool  # then only compiled extensions were copied
    modules: frozenset[str]  # the top-level folders and files

    def import_roots(self, source: Path) -> set[Path]:
        """Where these modules lie in ``source``, another commit's copy of that folder."""
        return {
            found.parent
            for module in self.modules
            if not self.editable and (found := _shallowest(source, module))
        }


def copied_installs(top: Path) -> list[Install]:
    return [install for install in _installs() if install.source.is_relative_to(top)]


def refuse_installing_setup(suites: Iterable[Suite]) -> None:
    for suite in suites:
        if suite.setup and installs_project(suite.setup):
            raise UsageError(
                f"suite {suite.name!r}: its setup installs the project, so that each commit "
                f"would replace the others, and yours, in the environment: {suite.setup}",
                IN_PLACE_HINT,
            )


def _installs() -> Iterator[Install]:
    for distribution in importlib.metadata.distributions():
        try:
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            editable = bool(origin["dir_info"].get("editable"))
            source = Path(unquote(urlparse(origin["url"]).path)).resolve()
        except (KeyError, ValueError):
            continue
        suffixes = (".so",) if editable else (".so", ".py")
        files = (file for file in distribution.files or () if file.suffix in suffixes)
        if modules := frozenset(file.parts[0] for file in files) - {"..", "gpumatrix"}:
            yield Install(distribution.name, source, editable, modules)


def _shallowest(folder: Path, module: str) -> Path | None:
    found = (path for depth in _DEPTHS for path in sorted(folder.glob(depth + module)))
    return next((path for path in found if path.is_file() or any(path.glob("*.py"))), None)
