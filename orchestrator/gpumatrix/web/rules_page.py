"""The page about a run's rules, and which of them need attention."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import UTC, datetime

from gpumatrix.model import Outcome, Run, Target
from gpumatrix.store import overview_queries, track_queries
from gpumatrix.summary.status import Grid
from gpumatrix.text import printable
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import Request
from gpumatrix.workflows.history.summary import WINDOW

_MOST_PROFILES = 20


def rules(request: Request) -> Page:
    store, run = request.store, request.run
    covered: dict[str, Counter[tuple[str, str, Outcome, bool]]] = defaultdict(Counter)
    for t in Grid.load(store, run).tallies:
        covered[t.rule][t.variant, t.hardware, t.outcome, t.fails_run] += t.results
    fired = overview_queries.last_fired(store, [str(rule.get("id")) for rule in run.rules], run)
    window = overview_queries.latest(store, track_queries.like(run), WINDOW, until=run.id)
    elsewhere = _stale_elsewhere(request, window)
    today = datetime.now(UTC).date().isoformat()
    oldest = window[-1] if len(window) == WINDOW else None
    entries = []
    for rule in run.rules:
        name = str(rule.get("id"))
        counts, others = covered[printable(name)], elsewhere[printable(name)]
        was_there = oldest and any(name == str(old.get("id")) for old in oldest.rules)
        unneeded = oldest and was_there and fired.get(name, (0,))[0] < oldest.id
        flags = {
            "stale": others or any(outcome is Outcome.XPASSED for *_, outcome, _ in counts),
            "expired": (rule.get("expires") or today) < today,
            f"not needed in {WINDOW} runs": unneeded,
        }
        entries.append(
            {
                "rule": rule,
                "counts": counts,
                "elsewhere": others,
                "fired": fired.get(name),
                "flags": [word for word, holds in flags.items() if holds],
            }
        )
    entries.sort(key=lambda entry: not entry["flags"])
    return Page("rules.html", {"run": run, **request.profiles, "entries": entries})


def _stale_elsewhere(request: Request, window: list[Run]) -> dict[str, dict[int, Run]]:
    """By rule, the runs in which tests passed against it on a target that this run lacks.

    The last whole run that had a target speaks for it, be it in ``window`` or of another profile.
    """
    store, run, tracks = request.store, request.run, request.tracks
    others = list(window) if run.is_representative else []
    for label in request.labels[:_MOST_PROFILES]:
        if label.simulated == run.simulated and not (label.partial or label.branch):
            among = track_queries.labelled(label, tracks.main_branch)
            if label != tracks.label(run):
                others += overview_queries.latest(store, among, finished=True)
    ordered = [run, *sorted(others, key=lambda other: -other.id)]
    tallies = overview_queries.tallies_by_run(store, [one.id for one in ordered])
    found: dict[str, dict[int, Run]] = defaultdict(dict)
    heard: set[Target] = set()
    for other in filter(lambda one: one.is_representative, ordered):
        for t in tallies[other.id]:
            if t.outcome is Outcome.XPASSED and t.target not in heard and other.id != run.id:
                found[t.rule][other.id] = other
        heard |= {t.target for t in tallies[other.id] if t.outcome is not Outcome.NOT_RUN}
    return found
