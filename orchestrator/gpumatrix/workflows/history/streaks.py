"""Since when a failing test has failed, and how often it flakes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpumatrix.model import BAD_OUTCOMES, Outcome, Result, ResultKey, Run, RunKind
from gpumatrix.model.checks import CHECK_NAMES
from gpumatrix.store import Store
from gpumatrix.store import history_queries as queries
from gpumatrix.workflows.history.outcomes import same_kind
from gpumatrix.workflows.history.summary import WINDOW, runs_before


class Streak(NamedTuple):
    """The runs in a row, up to a given one, in which a test went wrong in the same way.

    A run that did not get to the test neither counts nor ends the streak.
    """

    runs: int
    first_run: int
    first_commit: str | None
    may_be_longer: bool  # earlier runs exist, and were pruned or not looked at
    run_before: int | None  # the last one with another outcome
    commit_before: str | None
    outcome_before: Outcome | None
    flaky: int  # of ``executed``
    executed: int  # among the last ``WINDOW`` runs


def streaks(
    store: Store, run: Run, results: Iterable[Result], reach: int = WINDOW
) -> dict[ResultKey, Streak]:
    """For those of a run's results that went wrong. It looks at ``reach`` runs of its track."""
    failing = {one.key: one.outcome for one in results if one.outcome in BAD_OUTCOMES}
    if not failing or run.kind is not RunKind.RUN:
        return {}
    found = _within(store, run, failing, min(reach, WINDOW))
    longer = {key: failing[key] for key, streak in found.items() if streak.may_be_longer}
    return found | _within(store, run, longer, reach) if longer and reach > WINDOW else found


def _within(
    store: Store, run: Run, failing: Mapping[ResultKey, Outcome], reach: int
) -> dict[ResultKey, Streak]:
    with store.reading() as connection:
        past = runs_before(connection, run, reach + 1)
        ids = [one.id for one in past[: reach - 1] if not one.pruned]
        if not past:
            return {}
        seen = queries.outcomes_by_run(connection, ids, failing)
        commits = queries.commits(connection, [run.id, *ids])
    recent = {run.id, *(one.id for one in past[: WINDOW - 1])}
    found = {}
    for key, outcome in failing.items():
        # A check's budget leaves most tests out on most nights.
        put_off = [Outcome.NOT_RUN, *[Outcome.SKIPPED] * (key.target.variant in CHECK_NAMES)]
        earlier = [one for one in sorted(seen[key].items(), reverse=True) if one[1] not in put_off]
        found[key] = _streak([(run.id, outcome), *earlier], commits, recent, len(ids) < len(past))
    return found


def _streak(
    outcomes: Sequence[tuple[int, Outcome]],
    commits: Mapping[int, str | None],
    recent: set[int],
    is_cut_off: bool,
) -> Streak:
    now = outcomes[0][1]
    ends = (index for index, (_, outcome) in enumerate(outcomes) if not same_kind(outcome, now))
    length = next(ends, len(outcomes))
    first = outcomes[length - 1][0]
    before, outcome_before = outcomes[length] if length < len(outcomes) else (None, None)
    executed = [o for run_id, o in outcomes if run_id in recent and o is not Outcome.SKIPPED]
    return Streak(
        length,
        first,
        commits[first],
        is_cut_off and before is None,
        before,
        None if before is None else commits[before],
        outcome_before,
        executed.count(Outcome.FLAKY),
        len(executed),
    )
