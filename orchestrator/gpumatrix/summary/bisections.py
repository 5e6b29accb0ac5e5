"""What a search for a commit has found, in the words of all reports and pages."""

from __future__ import annotations

from gpumatrix.model.bisections import Commit, CommitSearch, Status, Symptom
from gpumatrix.text import count

_LEADS = {
    Status.OPEN: "not found yet",
    Status.UNDECIDED: "no single commit can be named",
    Status.ENVIRONMENT: "not the code: the environment changed",
    Status.FLAKY: "flaky",
}


def verb(search: CommitSearch) -> str:
    return "slowed by" if search.kind is Symptom.SLOWDOWN else "broken by"


def named(commit: Commit) -> str:
    return f"{commit.id[:10]} {commit.subject} ({commit.author})"


def finding(search: CommitSearch) -> str:
    """One line, such as "broken by 549fe2b18d Simplify the tile count (A. Author)"."""
    if search.commit:
        return "; ".join(filter(None, [f"{verb(search)} {named(search.commit)}", search.note]))
    parts = [_LEADS[search.status], search.note]
    if search.remaining > 1:
        first, last = search.suspects[0].id[:10], search.suspects[-1].id[:10]
        parts.append(f"{count(search.remaining, 'commit')} are left, from {first} to {last}")
    elif search.remaining:
        parts.append(f"only {search.suspects[0].id[:10]} is left, and is not confirmed")
    return "; ".join(filter(None, parts))
