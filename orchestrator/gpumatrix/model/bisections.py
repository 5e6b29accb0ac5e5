"""What is known of the commit behind a failure or a slowdown."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from gpumatrix.compat import StrEnum
from gpumatrix.model.keys import ResultKey, Target
from gpumatrix.text import count


class Mark(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIP = "skip"  # it does not build, or cannot tell for another reason


class Symptom(StrEnum):
    FAILURE = "failure"
    SLOWDOWN = "slowdown"


class Status(StrEnum):
    """Only an open search is taken up again."""

    OPEN = "open"
    FOUND = "found"
    UNDECIDED = "undecided"  # the commits that would tell cannot be tried
    ENVIRONMENT = "environment"  # the old and the new commit behave alike today
    FLAKY = "flaky"  # one commit gives both answers


_LEADS = {
    Status.OPEN: "not found yet",
    Status.UNDECIDED: "no single commit can be named",
    Status.ENVIRONMENT: "not the code: the environment changed",
    Status.FLAKY: "flaky",
}


@dataclass(frozen=True, slots=True)
class Commit:
    id: str
    subject: str
    author: str


@dataclass(frozen=True, slots=True)
class CommitSearch:
    """One test's search on one track. Its fields are its keys in JSON."""

    suite: str
    variant: str
    hardware: str
    test: str
    kind: Symptom
    since_run: int  # the first that showed it; ``bad`` is its commit
    last_run: int  # the last that is known to show it
    good_run: int | None = None  # the last that did not; ``good`` is its commit
    good: str | None = None
    bad: str | None = None
    cause: str = ""  # of a failure
    name: str = ""  # of a slowdown's measurement
    status: Status = Status.OPEN
    note: str = ""
    remaining: int = 0  # how many commits may still be to blame
    suspects: tuple[Commit, ...] = ()  # oldest first; of many, the first few and the last
    marks: Mapping[str, Mark] = field(default_factory=dict)  # in the order of their trials
    ratio: float | None = None  # of a slowdown: ``bad``'s time over ``good``'s, side by side

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.target, self.test)

    @property
    def commit(self) -> Commit | None:
        """The one to blame, once that is proven."""
        return self.suspects[0] if self.status is Status.FOUND else None

    @property
    def verb(self) -> str:
        return "slowed by" if self.kind is Symptom.SLOWDOWN else "broken by"

    @property
    def finding(self) -> str:
        """In one line, such as "broken by 549fe2b18d SUBJECT (AUTHOR)"."""
        if commit := self.commit:
            parts = [f"{self.verb} {commit.id[:10]} {commit.subject} ({commit.author})", self.note]
        else:
            parts = [_LEADS[self.status], self.note, self._what_is_left()]
        return "; ".join(filter(None, parts))

    def _what_is_left(self) -> str:
        if not self.suspects:
            return ""
        first, last = self.suspects[0].id[:10], self.suspects[-1].id[:10]
        if self.remaining == 1:
            return f"only {first} is left, and is not confirmed"
        return f"{count(self.remaining, 'commit')} are left, from {first} to {last}"

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "commit": self.commit and asdict(self.commit)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> CommitSearch:
        own = {name: value for name, value in data.items() if name in cls.__dataclass_fields__}
        own["kind"], own["status"] = Symptom(own["kind"]), Status(own["status"])
        own["suspects"] = tuple(Commit(**one) for one in own["suspects"])
        own["marks"] = {commit: Mark(mark) for commit, mark in own["marks"].items()}
        return cls(**own)
