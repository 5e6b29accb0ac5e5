"""What a page is asked for, and which run that means."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from gpumatrix.errors import UsageError
from gpumatrix.model import ProfileLabel, Run, RunKind
from gpumatrix.store import Store, overview_queries, track_queries

_NIGHTLY = "nightly"  # the alerts know a nightly by the same prefix


class NoRunsError(UsageError):
    """The store is empty."""


@dataclass(frozen=True)
class Request:
    """A ``UsageError`` from a page means that what was asked for does not exist."""

    store: Store
    query: Mapping[str, str]

    def text(self, key: str) -> str:
        return self.query.get(key, "")

    def number(self, key: str, default: int = 0) -> int:
        text = self.text(key)
        if text and not (text.isascii() and text.isdigit() and len(text) < 10):
            raise UsageError(f"{key} is {text!r}, not a number")
        return int(text) if text else default

    def named_run(self, key: str) -> Run:
        run_id = self.number(key)
        try:
            return self.store.run(run_id)
        except UsageError:
            raise UsageError(f"there is no run {run_id}") from None

    @cached_property
    def tracks(self) -> track_queries.Tracks:
        return overview_queries.tracks(self.store)

    @cached_property
    def labels(self) -> list[ProfileLabel]:
        """The most important first, whichever ran last: a nightly, then by the number of tests."""
        if len(self.tracks.labels) < 2:
            return self.tracks.labels
        last = self.tracks.last_finished
        tallies = overview_queries.tallies_by_run(self.store, list(last.values()))

        def rank(label: ProfileLabel) -> tuple[object, ...]:
            size = sum(tally.results for tally in tallies[last.get(label, 0)])
            aside = label.simulated, label.partial, label.branch
            return *aside, not label.profile.startswith(_NIGHTLY), -size, label.profile

        return sorted(self.tracks.labels, key=rank)

    @property
    def profiles(self) -> dict[str, object]:
        """What a page needs in order to offer the other profiles."""
        return {"tracks": self.tracks, "labels": self.labels}

    @cached_property
    def run(self) -> Run:
        """The run that is named; else the last finished one of the most important profile."""
        if self.text("run"):
            return self.named_run("run")
        label = self.text("profile")
        labels = [ProfileLabel.parse(label)] if label else self.labels
        for finished in (True, False):
            for one in labels:
                among = track_queries.labelled(one, self.tracks.main_branch)
                if found := overview_queries.latest(self.store, among, finished=finished):
                    return found[0]
        if label:
            raise UsageError(f"there is no run of profile {label!r}")
        if gates := self.store.runs(kind=RunKind.GATE, limit=1):
            return gates[0]
        raise NoRunsError("no runs yet")
