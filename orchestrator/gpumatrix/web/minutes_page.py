"""Where the GPU minutes went, over days or runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpumatrix.errors import UsageError
from gpumatrix.model import ProfileLabel, RunKind
from gpumatrix.model.gpu_seconds import USES
from gpumatrix.store import spending_queries
from gpumatrix.store.spending_queries import Cost, Period
from gpumatrix.summary.spending import NOT_BROKEN_DOWN, Spending, by_use
from gpumatrix.summary.wording import moment
from gpumatrix.web.pool_page import round_step
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import NoRunsError, Request

_DAY = 86400
_PERIODS = (7, 30, 90, 365)
_MOST_DAYS = 730
_MOST_BARS = 100
_STACK = ("tests", *(use for use in USES if use != "tests"), NOT_BROKEN_DOWN)  # from the bottom


class Bar(NamedTuple):
    """A day, a week or a run."""

    label: str
    costs: Sequence[Cost]
    uses: Mapping[str, float]
    untimed: int  # runs that recorded no time

    @classmethod
    def of(cls, label: str, costs: Sequence[Cost]) -> Bar:
        each = [by_use(cost) for cost in costs]
        sums = {use: [one[use] for one in each if use in one] for use in _STACK}
        return cls(label, costs, {use: sum(s) for use, s in sums.items() if s}, each.count({}))

    @property
    def held(self) -> float:
        return sum(self.uses.values())

    def stacked(self, top: float) -> Iterator[tuple[str, float, float]]:
        """Each use, with its upper edge and its height in percent of a plot up to ``top``."""
        below = 0.0
        for use, seconds in self.uses.items():
            below += seconds
            if seconds > 0:
                yield use, round(100 - 100 * below / top, 2), round(100 * seconds / top, 2)


@dataclass(frozen=True)
class Section:
    """The plain runs, or the gates."""

    kind: RunKind
    sums: Spending
    bars: Sequence[Bar]
    suites: Counter[tuple[str, str]]

    @property
    def ticks(self) -> list[float]:
        """In seconds, at round numbers of minutes, from zero to above the highest bar."""
        highest = max(bar.held for bar in self.bars) or 60
        step = 60 * round_step(highest / 60 / 4)
        return [index * step for index in range(int(highest / step) + 2)]


def minutes(request: Request) -> Page:
    """The period ends with the last run, so that a store which has been idle is not blank."""
    store, label = request.store, ProfileLabel.parse(request.text("profile"))
    days, by_run = request.number("days", 30), request.text("by") == "run"
    if not 1 <= days <= _MOST_DAYS:
        raise UsageError(f"days is {days}, and not from 1 to {_MOST_DAYS}")
    last = {simulated: spending_queries.last_ended(store, simulated) for simulated in (False, True)}
    simulated = label.simulated or bool(request.number("simulated")) or last[False] is None
    if (ended := last[simulated]) is None:
        raise NoRunsError("no runs yet")
    first = int(ended // _DAY) - days + 1
    period = Period(first * _DAY, simulated, label.profile)
    costs = sorted(spending_queries.costs(store, period))
    end = max([first + days, *(int(cost.ended // _DAY) + 1 for cost in costs)])
    span = 1 if days <= _MOST_BARS else 7
    sections = []
    for kind in (RunKind.RUN, RunKind.GATE):
        if ours := [cost for cost in costs if cost.kind is kind]:
            bars = _by_run(ours) if by_run else _by_days(ours, first, end, span)
            suites = spending_queries.test_seconds(store, period, kind)
            sections.append(Section(kind, Spending(ours), bars, suites))
    values: dict[str, Any] = {
        "sections": sections,
        "simulated": simulated,
        "both_kinds": None not in last.values(),
        "chosen": {
            "profile": label.profile,
            "days": days,
            "by": "run" if by_run else "",
            "simulated": "1" if simulated else "",
        },
        "unit": "day" if span == 1 else "week",
        "periods": sorted({*_PERIODS, days}),
        "profile_names": spending_queries.profiles(store, period),
        "dates": (_date(first), _date(end - 1)),
        "STACK": _STACK,
    }
    return Page("minutes.html", values)


def _by_run(costs: Sequence[Cost]) -> list[Bar]:
    return [Bar.of(f"{cost.kind} {cost.run_id}", [cost]) for cost in costs[-_MOST_BARS:]]


def _by_days(costs: Sequence[Cost], first: int, end: int, span: int) -> list[Bar]:
    """Counted back from the end, so that the last week is a whole one."""
    found = defaultdict(list)
    for cost in costs:
        found[(end - 1 - int(cost.ended // _DAY)) // span].append(cost)
    starts = (max(first, day - span + 1) for day in range(end - 1, first - 1, -span))
    return [Bar.of(_date(day), found[back]) for back, day in enumerate(starts)][::-1]


def _date(day: int) -> str:
    return moment(day * _DAY)[:10]
