"""Where a project's code is imported from, so that a copy of it can do the same."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path


def import_roots(project: Path) -> tuple[str, ...]:
    """The folders of the project that an editable install has made importable here."""
    folders = [Path(entry) for entry in sys.path[1:] if os.path.isabs(entry)]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):  # setuptools maps packages to folders
            mapping = getattr(module, "MAPPING", {}).items()
            folders += [Path(path).parent for top, path in mapping if Path(path).stem == top]
    environments = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    inside = [env for env in environments if env.is_relative_to(project)]
    own = (f for f in map(Path.resolve, folders) if not any(map(f.is_relative_to, inside)))
    return within(project, own)


def within(root: Path, paths: Iterable[Path]) -> tuple[str, ...]:
    """Those of ``paths`` that lie in ``root``, relative to it."""
    resolved = (path.resolve() for path in paths)
    return tuple(
        dict.fromkeys(str(p.relative_to(root)) for p in resolved if p.is_relative_to(root))
    )


def main() -> None:
    """``PROJECT``: print its ``import_roots`` in this interpreter, as JSON."""
    print(json.dumps(import_roots(Path(sys.argv[1]))))
