"""Names the owners of the tests that a summary tells of."""

from __future__ import annotations

from dataclasses import replace

from gpumatrix.model import RunKind
from gpumatrix.store import Store, owner_queries
from gpumatrix.summary.run import Entry, Summary


def with_owners(summary: Summary, store: Store, limit: int) -> Summary:
    owners = owner_queries.owners(store, summary.run.id)
    if not owners:
        return summary

    def owned(entry: Entry) -> Entry:
        names = (owner for suite, test in entry.tests for owner in owners.of(suite, test))
        return replace(entry, owners=list(dict.fromkeys(names)))

    sections = [replace(one, entries=list(map(owned, one.entries))) for one in summary.sections]
    notes = list(summary.notes)
    # An entry names only some of its tests. A gate's failures are not all the change's.
    if summary.run.kind is RunKind.RUN and any(e.more_tests for s in sections for e in s.entries):
        failing = owner_queries.failing_by_owner(store, summary.run.id, owners).most_common(limit)
        if failing:
            notes.append("failures by owner: " + ", ".join(f"{o} {n:,}" for o, n in failing))
    return replace(summary, sections=sections, notes=notes)
