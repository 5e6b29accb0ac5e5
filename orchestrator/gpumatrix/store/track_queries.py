"""Finds runs by their track. ``model.tracks`` in SQL: a test holds the two to the same answers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, not_, or_, select

from gpumatrix.model import ProfileLabel, Run, RunKind, Track
from gpumatrix.model.autotune import Autotune
from gpumatrix.model.tracks import DEFAULT_PROFILE, NO_BRANCH, choose_main_branch
from gpumatrix.store.rows import safe
from gpumatrix.store.tables import runs

_c = runs.c
_PROFILE = func.coalesce(_c.profile, DEFAULT_PROFILE)
_BRANCH = func.coalesce(_c.branch, NO_BRANCH)
#: ``Run.is_representative``.
REPRESENTATIVE = not_(or_(_c.partial, _c.interrupted, _c.dirty))
#: ``Run.counts_as_history``.
IN_HISTORY = and_(_c.kind == str(RunKind.RUN), REPRESENTATIVE, _c.verdict.is_not(None))


@lru_cache  # to build a condition takes longer than to answer it
def on_track(track: Track) -> ColumnElement[bool]:
    """A condition on ``runs``: all runs of the track, in its history or not."""
    return and_(
        _c.kind == str(track.kind),
        _c.simulated == track.simulated,
        safe(track.profile) == _PROFILE,
        safe(track.branch) == _BRANCH,
    )


@lru_cache
def in_history(track: Track) -> ColumnElement[bool]:
    """A condition on ``runs``: the track's history."""
    return and_(on_track(track), IN_HISTORY)


def like(run: Run) -> ColumnElement[bool]:
    """A condition on ``runs``: those of this run's track that are as representative as it is."""
    if run.kind is not RunKind.RUN:
        return on_track(Track.of(run))
    whole = REPRESENTATIVE if run.is_representative else not_(REPRESENTATIVE)
    return and_(on_track(Track.of(run)), whole)


def under(policy: Autotune) -> ColumnElement[bool]:
    """A condition on ``runs``. Outcomes are compared only among runs of one autotuning policy.

    Speed needs no such condition, since every benchmark runs under ``full``.
    """
    return _c.autotune == str(policy)


@lru_cache
def labelled(label: ProfileLabel, main_branch: str) -> ColumnElement[bool]:
    """A condition on ``runs``: those that are shown under this label."""
    same = [_c.kind == str(RunKind.GATE if label.gate else RunKind.RUN)]
    same += [_c.simulated == label.simulated, safe(label.profile) == _PROFILE]
    if label.gate:
        return and_(*same)
    if label.partial:
        return and_(*same, not_(REPRESENTATIVE))
    on_main = _BRANCH.in_([main_branch])
    return and_(*same, REPRESENTATIVE, not_(on_main) if label.branch else on_main)


class Tracks(NamedTuple):
    """What a store holds of plain runs."""

    main_branch: str
    #: The tracks that have a history, the one with the latest run first.
    with_history: list[Track]
    #: The main branch's, whole and real ones before the others, and then the latest first.
    labels: list[ProfileLabel]
    #: The id of each label's last run that has a verdict.
    last_finished: Mapping[ProfileLabel, int]

    def label(self, run: Run) -> ProfileLabel:
        return ProfileLabel.of(run, self.main_branch)

    def choose(self, simulated: bool, profile: str | None, branch: str | None) -> list[Track]:
        """The tracks with a history: of any profile and of the main branch, unless one is named."""
        return [
            track
            for track in self.with_history
            if track.simulated == simulated
            and track.branch == (self.main_branch if branch is None else safe(branch))
            and profile in (None, track.profile)
        ]

    def reference_for(self, run: Run) -> Track:
        """The history to show beside any run: its own track's, or else the nearest on main."""
        own = Track.of(run)._replace(branch=safe(run.branch or NO_BRANCH), kind=RunKind.RUN)
        if own in self.with_history:
            return own
        nearest = self.choose(own.simulated, own.profile, None)
        return next(iter(nearest or self.choose(own.simulated, None, None)), own)


_ALIKE = (
    *(_c.profile, _c.branch, _c.simulated, _c.partial, _c.interrupted, _c.dirty, _c.verdict),
    *(_c.main_branch, _c.default_branch),
)
_GROUPS = (
    select(*_ALIKE, func.max(_c.id).label("id"), func.min(_c.id))
    .where(_c.kind == str(RunKind.RUN))
    .group_by(*_ALIKE)
    .order_by(func.max(_c.id).desc())
)


def tracks(connection: Connection) -> Tracks:
    """Reads the index of runs alone."""
    # Each of these stands for all the runs that are like it, and has the id of the last.
    alike = {
        first: Run(**dict(zip([*(key.name for key in _ALIKE), "id"], values, strict=True)))
        for *values, first in connection.execute(_GROUPS)
    }
    history = {first: run for first, run in alike.items() if run.counts_as_history}
    real = {first: run for first, run in history.items() if not run.simulated} or history
    main = choose_main_branch(
        list(dict.fromkeys(Track.of(real[first]).branch for first in sorted(real))),
        next((run.main_branch for run in real.values() if run.main_branch), None),
        next((run.default_branch for run in real.values() if run.default_branch), None),
    )
    if not history:  # the first run is under way
        whole = (run for run in alike.values() if run.is_representative)
        main = next((run.main_branch or Track.of(run).branch for run in whole), NO_BRANCH)
    labels = dict.fromkeys(ProfileLabel.of(run, main) for run in alike.values())
    return Tracks(
        main,
        list(dict.fromkeys(map(Track.of, history.values()))),
        sorted(labels, key=lambda label: (label.simulated, label.partial, label.branch)),
        {ProfileLabel.of(run, main): run.id for run in reversed(alike.values()) if run.verdict},
    )
