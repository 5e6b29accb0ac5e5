"""Makes a copy of a project import its own code, although the checkout is installed editably."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path

from gpumatrix.plugin.packages import is_linked


class Redirect:
    """A finder that moves what other finders find in ``project`` over to ``root``."""

    def __init__(self, project: str, root: str) -> None:
        self._project, self._root = Path(project), Path(root)

    def install(self) -> None:
        sys.path[:] = [str(self._moved(entry) or entry) for entry in sys.path]
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: object = None
    ) -> ModuleSpec | None:
        # Submodules follow their package's path, unless a build back end's finder comes first.
        if name.partition(".")[0] == "gpumatrix":
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path) if hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if not (spec.has_location and spec.origin):
                return spec
            if (moved := self._moved(spec.origin) or self._behind_link(spec.origin)) is None:
                return spec
            if not moved.exists():
                raise ModuleNotFoundError(f"No module named {name!r} in this tree", name=name)
            return importlib.util.spec_from_file_location(name, moved)
        return None

    def _behind_link(self, file: str) -> Path | None:
        """A link may also lead to what the copy lacks, such as an installer's cache."""
        moved = self._moved(os.path.realpath(file)) if is_linked(file) else None
        return moved if moved and moved.exists() else None

    def _moved(self, location: str) -> Path | None:
        path = Path(location)
        if not path.is_relative_to(self._project) or path.is_relative_to(self._root):
            return None
        environments = (Path(sys.prefix), Path(sys.base_prefix))
        if any(
            path.is_relative_to(env) and env.is_relative_to(self._project) for env in environments
        ):
            return None
        return self._root / os.path.relpath(path, self._project)
