"""What the matrix's ``accepted_slowdowns`` mean for one gate."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from gpumatrix.matrix import Matrix
from gpumatrix.matrix.slowdowns import KEY, Bound, added_bound, bounds_for
from gpumatrix.model import BenchmarkKey, Comparison, Facts, Incident, IncidentKind
from gpumatrix.model.findings import Speed
from gpumatrix.text import count


@dataclass(frozen=True, slots=True)
class Claim:
    """The bounds that the two sides' matrices have for one benchmark."""

    base: tuple[Bound, ...]
    head: tuple[Bound, ...]

    @classmethod
    def of(cls, base: Matrix, head: Matrix, key: BenchmarkKey, facts: Facts) -> Claim:
        return cls(*(bounds_for(side.accepted_slowdowns, key, facts) for side in (base, head)))

    @property
    def bound(self) -> Bound | None:
        """What this change may take."""
        return added_bound(self.base, self.head)

    def remark(self, comparison: Comparison) -> str:
        """Why a slowdown is accepted, or why it is not although there is an entry."""
        bound = self.bound
        if bound and comparison.verdict is Speed.ACCEPTED:
            return f"accepted up to {bound.percent}: {bound.reason}"
        if comparison.verdict is not Speed.SLOWER:
            return ""
        remarks = []
        if bound and comparison.ratio > 1 + bound.up_to:
            remarks.append(f"this change accepts only {bound.percent}: raise `up_to`")
        elif bound:
            remarks.append(
                f"it may be well over the accepted {bound.percent}: raise `up_to` or --budget"
            )
        if gone := max({*self.base} - {*self.head}, default=None):
            remarks.append(
                f"this change edits or deletes the base's entry for {gone.percent}, and only a "
                "rise above that counts: put it back, and add another"
            )
        elif self.base and not bound:
            remarks.append("the base has its entry already: add another, with its own reason")
        return "\n".join(remarks)


def on_entries(base: Matrix, head: Matrix) -> Iterator[Incident]:
    """The entries that a change adds or edits, for reviewers, and those that are spent."""
    spent = []
    for entry in head.accepted_slowdowns:
        if entry in base.accepted_slowdowns:
            spent.append(str(entry.line))
            continue
        what = f"This change accepts a slowdown of up to {entry.bound.percent}"
        where = f" with {entry.when}" if entry.when.conditions else ""
        lines = [f"{what}{where}: {entry.bound.reason}", *entry.tests]
        yield Incident(IncidentKind.SCOPE, "\n".join(lines))
    if spent and base is head:
        message = f"`{KEY}` excuses nothing here, because {head.path} belongs to no commit"
        yield Incident(IncidentKind.NOTE, message)
    elif spent:
        message = (
            f"the base has {count(len(spent), 'accepted slowdown')} already "
            f"(line {', '.join(spent)} of the matrix): such an entry excuses nothing more, and can "
            "be deleted once each nightly has run with it"
        )
        yield Incident(IncidentKind.NOTE, message)
