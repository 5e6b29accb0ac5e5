"""All that history has to tell about one run."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import Connection

from gpumatrix.analysis.history import Series
from gpumatrix.errors import UsageError
from gpumatrix.model import Run, RunKind, Track
from gpumatrix.model.bisections import CommitSearch
from gpumatrix.store import Store, series_queries, track_queries
from gpumatrix.store import history_queries as queries
from gpumatrix.workflows.history import rule_maintenance
from gpumatrix.workflows.history.outcomes import FlakeRate, FlakyTest, Turn, Unrun, Window

WINDOW = 30


@dataclass(frozen=True, slots=True)
class Summary:
    run_id: int
    simulated: bool
    runs: int = 0  # that were looked at; 0 if this run is not history itself
    newly_failing: Sequence[Turn] = ()
    newly_fixed: Sequence[Turn] = ()
    regressions: Sequence[Series] = ()  # open ones, the worst first
    unconfirmed: Sequence[Series] = ()
    changed: Sequence[Series] = ()  # each with its changes in these runs only
    flake_rates: Sequence[FlakeRate] = ()
    flaky_tests: Sequence[FlakyTest] = ()
    skipped_everywhere: Sequence[Unrun] = ()
    stale_rules: Sequence[rule_maintenance.StaleRule] = ()
    suggestions: Sequence[rule_maintenance.Suggestion] = ()
    bisections: Sequence[CommitSearch] = ()  # filled in by ``with_searches``

    def as_json(self) -> dict[str, Any]:
        own = ("regressions", "unconfirmed", "changed", "bisections")
        return asdict(self) | {key: [one.as_json() for one in getattr(self, key)] for key in own}


def latest_run(
    store: Store, *, simulated: bool = False, profile: str | None = None, branch: str | None = None
) -> Run:
    """The last run in the history of a branch, by default the main one; or else any last run."""
    with store.reading() as connection:
        tracks = track_queries.tracks(connection).choose(simulated, profile, branch)
        past = queries.past_runs(connection, tracks[0], 1) if tracks else []
    if past:
        return store.run(past[0].id)
    for run in store.runs(
        kind=RunKind.RUN,
        simulated=simulated,
        profile=profile,
        branch=branch,
        finished=True,
        limit=1,
    ):
        return run
    what = "simulated run" if simulated else "run on real hardware"
    of = f" of profile {profile!r}" if profile else ""
    on = f" on branch {branch!r}" if branch else ""
    hint = "`gpumatrix run` makes one; simulated runs have their own history, under --simulated"
    raise UsageError(f"store {store.location} has no finished {what}{of}{on}", hint)


def summarize(
    store: Store, run_id: int, *, last: int = WINDOW, most_suggestions: int | None = 5
) -> Summary | None:
    """None for a gate's runs. A run that is no history gets only what it says about rules."""
    run = store.run(run_id)
    if run.kind is not RunKind.RUN:
        return None
    with store.reading() as connection:
        summary = Summary(
            run.id,
            run.simulated,
            stale_rules=rule_maintenance.stale_rules(connection, run.id),
            suggestions=rule_maintenance.suggestions(connection, run, most_suggestions),
        )
        if not run.counts_as_history:
            return summary
        earlier = runs_before(connection, run, last)
        window = Window(connection, run.id, earlier)
        failing, fixed = window.turns()
        return replace(
            _with_speed(summary, connection, run, earlier[-1].id if earlier else run.id),
            runs=len(earlier) + 1,
            newly_failing=failing,
            newly_fixed=fixed,
            flake_rates=window.flake_rates(),
            flaky_tests=window.flaky_tests(),
            skipped_everywhere=window.skipped_everywhere(),
        )


def newly_failing(store: Store, run: Run, test_ids: Collection[int] | None = None) -> list[Turn]:
    """As in the run's ``Summary``; or those among a few tests, by their ids in the store."""
    if not run.counts_as_history:
        return []
    with store.reading() as connection:
        return Window(connection, run.id, runs_before(connection, run, WINDOW)).newly_failing(
            test_ids
        )


def skipped_everywhere(store: Store, run_id: int) -> list[tuple[str, str]]:
    """The suite and id of each test that was skipped on every hardware."""
    run = store.run(run_id)
    with store.reading() as connection:
        window = Window(connection, run_id, runs_before(connection, run, WINDOW))
        return [(one.suite, one.test) for one in window.skipped_everywhere()]


def runs_before(connection: Connection, run: Run, last: int) -> list[queries.Past]:
    """Newest first, those with which this run makes ``last`` runs that may be compared."""
    return queries.past_runs(
        connection, Track.of(run), last - 1, until=run.id - 1, policy=run.autotune
    )


def _with_speed(summary: Summary, connection: Connection, run: Run, oldest: int) -> Summary:
    known = series_queries.stored(connection, Track.of(run)).values()
    ours = [one for one in known if not run.suites or one.suite in run.suites]
    opened = (one for one in ours if one.since_run is not None and one.since_run <= run.id)
    recent = (
        replace(one, changes=tuple(c for c in one.changes if oldest <= c.run_id <= run.id))
        for one in ours
    )
    return replace(
        summary,
        regressions=sorted(opened, key=lambda one: -one.ratio),
        unconfirmed=[one for one in ours if one.unconfirmed and one.run_id == run.id],
        changed=[one for one in recent if one.changes],
    )
