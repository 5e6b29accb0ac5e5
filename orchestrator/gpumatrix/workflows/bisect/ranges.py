"""The commits between two runs, or why this clone cannot give them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpumatrix.errors import UsageError
from gpumatrix.model.bisections import Status
from gpumatrix.workflows.gate.repository import DEEPEN, Repository


class NoRange(NamedTuple):
    status: Status  # open, if a better clone would help
    note: str


def range_between(
    repository: Repository, good: str | None, bad: str | None
) -> Mapping[str, Sequence[str]] | NoRange:
    """As ``Repository.between``. It is empty if the two are one commit."""
    if not (good and bad):
        return NoRange(Status.UNDECIDED, "no commit is known at which it was well")
    shallow = NoRange(Status.OPEN, f"this shallow clone lacks the commits: {DEEPEN}")
    for commit in (bad, good):
        try:
            repository.resolve(commit, "the run's commit")
        except UsageError:
            note = f"this clone lacks {commit[:10]}, as after a force push: fetch it by its full id"
            return shallow if repository.is_shallow() else NoRange(Status.OPEN, note)
    if good == bad:
        return {}
    try:
        parents = repository.between(good, bad)
    except UsageError:
        note = (
            f"{good[:10]} is not in the history of {bad[:10]}, as after a force push: "
            "give `gpumatrix bisect` a --good that is"
        )
        return shallow if repository.is_shallow() else NoRange(Status.UNDECIDED, note)
    # Where a shallow clone cuts a merged branch off, one commit would answer for all before it.
    return shallow if not all(parents.values()) and repository.is_shallow() else parents
