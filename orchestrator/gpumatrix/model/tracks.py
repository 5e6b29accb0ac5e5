"""Which runs may be compared with each other, and the name under which they are shown."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpumatrix.model.runs import Run, RunKind

#: The profile of a run that was given none.
DEFAULT_PROFILE = "default"
#: The branch of a run outside git, or of a detached checkout whose branch nobody named.
NO_BRANCH = ""
#: What a main branch is usually called, the likelier name first.
USUAL_MAIN_BRANCHES = ("main", "master")
BRANCH_HINT = (
    "give one name, such as main: up to 250 characters, with no space and none of ~^:?*[\\"
)


def is_branch_name(text: str) -> bool:
    """Whether git would take it, as far as its characters go."""
    return 0 < len(text) <= 250 and text.isprintable() and not set(text) & set(" ~^:?*[\\")


class Track(NamedTuple):
    """Runs that may be compared with each other.

    Every run has a track. The track's *history* is those of its runs for which
    ``Run.counts_as_history`` holds. New failures, speed series and alerts look at nothing else.
    """

    profile: str = DEFAULT_PROFILE
    branch: str = NO_BRANCH
    simulated: bool = False
    kind: RunKind = RunKind.RUN

    @classmethod
    def of(cls, run: Run) -> Track:
        return cls(run.profile or DEFAULT_PROFILE, run.branch or NO_BRANCH, run.simulated, run.kind)


class ProfileLabel(NamedTuple):
    """A name such as "nightly" or "nightly:branch", for the ``profile`` of metrics and pages.

    A name without a colon is the history of a track on the main branch. All other branches share
    one name, so that the number of names does not grow with the number of branches.
    """

    profile: str
    gate: bool = False
    partial: bool = False  # plain runs that stay out of history, of any branch
    branch: bool = False  # the history of branches other than the main one
    simulated: bool = False

    @classmethod
    def of(cls, run: Run, main_branch: str | None = None) -> ProfileLabel:
        """Without ``main_branch``, the label leaves the branch unsaid."""
        track = Track.of(run)
        gate = track.kind is not RunKind.RUN
        partial = not (gate or run.is_representative)
        branch = not (gate or partial) and main_branch not in (None, track.branch)
        return cls(track.profile, gate, partial, branch, track.simulated)

    @classmethod
    def parse(cls, text: str) -> ProfileLabel:
        profile, *marks = text.split(":")  # no profile's name holds a colon
        return cls(profile, *(mark in marks for mark in cls._fields[1:]))

    def __str__(self) -> str:
        return ":".join([self.profile, *(mark for mark in self._fields[1:] if getattr(self, mark))])


def choose_main_branch(branches: Sequence[str], declared: str | None, default: str | None) -> str:
    """The main branch of a store whose history is on these ``branches``, the oldest first.

    ``declared`` is the matrix's ``main_branch``, and ``default`` is what git suggests.
    """
    if len(branches) == 1 and not declared:
        return branches[0]
    usual = next((name for name in USUAL_MAIN_BRANCHES if name in branches), None)
    named = declared or default or usual
    if named not in branches and NO_BRANCH in branches:
        return NO_BRANCH  # the nightly runs outside git, or on a commit without a name
    return named or next(iter(branches), NO_BRANCH)
