"""Who owns the test files of a run, by the repository's CODEOWNERS."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gpumatrix.model import Incident, IncidentKind
from gpumatrix.model.owners import Ownership

if TYPE_CHECKING:
    from gpumatrix.store import Store

#: In the order in which GitHub, and then GitLab, look.
_PLACES = (".github/CODEOWNERS", "CODEOWNERS", "docs/CODEOWNERS", ".gitlab/CODEOWNERS")
_LARGEST = 3 << 20  # GitHub ignores a larger file too
_COMMENT = re.compile(r"(?m)[ \t]#.*")


def record_owners(store: Store, run_id: int, root: Path, rootdirs: Mapping[str, str]) -> None:
    """A file that cannot be used is a note in the run. ``rootdirs`` are by suite."""
    from gpumatrix.store import owner_queries  # the store is imported while Ray starts

    top = next((p for p in (root, *root.parents) if os.path.exists(p / ".git")), root)
    path = next((top / place for place in _PLACES if os.path.isfile(top / place)), None)
    if path is None:
        return
    files = {
        (suite, file): os.path.relpath(root / rootdirs.get(suite, ".") / file, top)
        for suite, file in owner_queries.test_files(store, run_id)
    }
    try:
        if path.stat().st_size > _LARGEST:
            raise ValueError(f"it is over {_LARGEST >> 20} MiB")
        owners = owners_of(path.read_text(encoding="utf-8-sig"), files.values())
    except (OSError, ValueError, re.error) as error:
        note = f"{path.relative_to(top)} is not used, so no owners are shown: {error}"
        store.add_incidents(run_id, [Incident(IncidentKind.NOTE, note)])
        return
    found = [Ownership(*key, owner) for key, name in files.items() for owner in owners[name]]
    owner_queries.add_owners(store, run_id, found)


def owners_of(codeowners: str, paths: Iterable[str]) -> dict[str, list[str]]:
    """``paths`` are relative to the top of the repository."""
    from codeowners import CodeOwners

    # The library would take a name in a comment at the end of a line for an owner.
    rules = CodeOwners(_COMMENT.sub("", codeowners))
    return {path: [owner for _, owner in rules.of(path)] for path in set(paths)}
