"""The page about a run's rules, and which of them need attention."""

from __future__ import annotations

from collections import Counter, defaultdict
from datetime import UTC, datetime

from gpumatrix.model import Outcome, Run, Target
from gpumatrix.store import overview_queries, run_queries, track_queries
from gpumatrix.text import printable
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import Request
from gpumatrix.workflows.history.summary import WINDOW

_MOST_PROFILES = 20


def rules(request: Request) -> Page:
    store, run = request.store, request.run
    covered: dict[str, Counter[tuple[str, str, Outcome, bool]]] = defaultdict(Counter)
    for t in run_queries.tallies_of(store, run.id):
        covered[t.rule][t.variant, t.hardware, t.outcome, t.fails_run] += t.results
    names = [str(rule.get("id")) for rule in run.rules]
    fired = overview_queries.last_fired(store, names, run)
    window = overview_queries.latest_ids(store, track_queries.like(run), WINDOW, until=run.id)
    elsewhere = _stale_elsewhere(request, window)
    today = datetime.now(UTC).date().isoformat()
    idle = set()
    if len(window) == WINDOW:  # a rule that was added since has had less time
        idle = {name for name in names if fired.get(name, (0,))[0] < window[-1]}
        idle = idle and idle & {str(old.get("id")) for old in store.run(window[-1]).rules}
    entries = []
    for name, rule in zip(names, run.rules, strict=True):
        counts, others = covered[printable(name)], elsewhere[printable(name)]
        flags = {
            "stale": others or any(outcome is Outcome.XPASSED for *_, outcome, _ in counts),
            "expired": (rule.get("expires") or today) < today,
            f"not needed in {WINDOW} runs": name in idle,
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


def _stale_elsewhere(request: Request, window: list[int]) -> dict[str, dict[int, Run]]:
    """By rule, the runs in which tests passed against it on a target that this run lacks.

    The last whole run that had a target speaks for it, be it in ``window`` or of another profile.
    """
    store, run, tracks = request.store, request.run, request.tracks
    others = [one for one in window if one != run.id] if run.is_representative else []
    for label in request.labels[:_MOST_PROFILES]:
        is_whole = label.simulated == run.simulated and not (label.partial or label.branch)
        if is_whole and label != tracks.label(run) and label in tracks.last_finished:
            others.append(tracks.last_finished[label])
    found: dict[str, dict[int, Run]] = defaultdict(dict)
    if not overview_queries.passing_against_rules(store, others):
        return found
    ordered = [run.id] * run.is_representative + sorted(others, reverse=True)
    tallies = overview_queries.tallies_by_run(store, ordered)
    heard: set[Target] = set()
    for other in ordered:
        for t in tallies[other]:
            if t.outcome is Outcome.XPASSED and t.target not in heard and other != run.id:
                found[t.rule][other] = store.run(other)
        heard |= {t.target for t in tallies[other] if t.outcome is not Outcome.NOT_RUN}
    return found
