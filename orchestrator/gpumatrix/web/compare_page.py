"""Any two runs side by side: their setups, outcomes, times and GPU time."""

from __future__ import annotations

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from gpumatrix.analysis.run_differences import FEWEST_POINTS, Pace, Shift, judge
from gpumatrix.errors import UsageError
from gpumatrix.matrix.model import Gate
from gpumatrix.model import Run, RunKind, Target
from gpumatrix.store import compare_queries, overview_queries, run_queries, track_queries
from gpumatrix.store.compare_queries import Extent, Shifted, Sides
from gpumatrix.summary.status import Tone
from gpumatrix.web import cells, run_setups
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import Request
from gpumatrix.web.run_pages import by_place
from gpumatrix.web.run_setups import Setup
from gpumatrix.workflows import history

_FEW = 10  # rows of a list, until the reader asks for that list alone
_FEW_RESULTS = 200
_MOST_ROWS = 1000
_MOST_PAIRS = 20_000
_SPEED = "speed"

_SHIFTS: dict[Shift, tuple[str, Tone]] = {
    Shift.NEWLY_FAILING: ("newly failing", "bad"),
    Shift.FAILING_UNTRIED: ("failing in B, and not run in A", "bad"),
    Shift.FAILING_DIFFERENTLY: ("failing in another way", "bad"),
    Shift.NO_LONGER_RUN: ("no longer run", "warn"),
    Shift.ONLY_IN_A: ("only in A", "warn"),
    Shift.FIXED: ("fixed", "good"),
    Shift.OTHER: ("changed otherwise", "plain"),
    Shift.ONLY_IN_B: ("only in B", "plain"),
    Shift.STILL_FAILING: ("failing in both", "bad"),
}
_PACE_TONES: dict[Pace, Tone] = {
    Pace.SLOWER: "bad",
    Pace.FASTER: "good",
    Pace.UNKNOWN: "warn",
    Pace.DOUBTFUL: "warn",
    Pace.NOISE: "plain",
    Pace.SMALL: "plain",
}


class Row(NamedTuple):
    """A test that went the same way on these targets."""

    first: Shifted
    targets: list[Target]


class Section(NamedTuple):
    shift: Shift
    title: str
    tone: Tone
    total: int
    rows: list[Row]
    listed: int  # the results in ``rows``


def compare(request: Request) -> Page:
    """Without ``a``, it is the run before ``b``. Without two runs, the page asks for them."""
    store, show = request.store, request.text("show")
    if show not in ("", _SPEED, *Shift, *Pace):
        raise UsageError(f"show is {show!r}; use one of {', '.join([*Shift, _SPEED, *Pace])}")
    a, b = (request.named_run(key) if request.text(key) else None for key in "ab")
    if b and not a:
        a = _before(request, b)
    chosen = {"a": a and a.id, "b": b and b.id, "q": request.text("q")}
    if not (a and b) or a.id == b.id:
        return Page("compare.html", {"chosen": chosen, "setups": None})
    one, other = Setup.load(store, a), Setup.load(store, b)
    sides = Sides(a.id, b.id, run_setups.across(one, other), request.text("q"))
    counted = cells.totals(store, [a, b])
    values = {
        "run": a if a.simulated and not b.simulated else b,  # for the banner
        "chosen": chosen,
        "show": show,
        "setups": (one, other),
        "across": sides.across,
        "totals": [counted[run.id] for run in (a, b)],
        "traits": run_setups.traits(one, other),
        "packages": run_setups.other_packages(one, other),
        "cautions": run_setups.cautions(one, other),
        "sections": None if one.pruned or other.pruned else _sections(request, sides),
        "speed": _speed(request, sides, one, other) if a.simulated == b.simulated else None,
    }
    return Page("compare.html", values)


def _before(request: Request, run: Run) -> Run | None:
    """The last finished run of its track, or of the history that is shown beside it.

    For a gate or a narrowed run the history comes first, since their like tested other things.
    """
    like = track_queries.like(run) & track_queries.under(run.autotune)
    nearest = track_queries.in_history(request.tracks.reference_for(run))
    whole = run.kind is RunKind.RUN and run.is_representative
    for among in (like, nearest) if whole else (nearest, like):
        if found := overview_queries.latest(request.store, among, finished=True, until=run.id - 1):
            return found[0]
    return None


def _sections(request: Request, sides: Sides) -> list[Section]:
    show = request.text("show")
    extents: dict[Shift, list[Extent]] = defaultdict(list)
    for extent in compare_queries.transitions(request.store, sides):
        extents[extent.transition.shift].append(extent)
    sections = []
    for shift in (shift for shift in Shift if shift in extents):
        limit = _MOST_ROWS if show == shift else 0 if show else _FEW_RESULTS
        rows = _rows(compare_queries.shifted(request.store, sides, extents[shift], limit))
        rows = rows if show else rows[:_FEW]
        listed = sum(len(row.targets) for row in rows)
        total = sum(extent.results for extent in extents[shift])
        sections.append(Section(shift, *_SHIFTS[shift], total, rows, listed))
    return sections


def _rows(found: Iterable[Shifted]) -> list[Row]:
    alike: dict[object, list[Shifted]] = defaultdict(list)
    for one in found:
        alike[one.key.target.suite, one.key.test, one.transition].append(one)
    return [
        Row(each[0], sorted((one.key.target for one in each), key=by_place))
        for each in alike.values()
    ]


def _speed(request: Request, sides: Sides, a: Setup, b: Setup) -> dict[str, Any]:
    store, show = request.store, request.text("show")
    pairs, total = compare_queries.time_pairs(store, sides, _MOST_PAIRS)
    series = history.benchmark_states(store, request.tracks.reference_for(b.run)) if pairs else {}
    cards, threshold = run_setups.other_cards(a, b), Gate().threshold
    judged = []
    ratios = defaultdict(list)
    for pair in pairs:
        target = pair.key.result.target
        doubts = ("other card",) * (target.hardware in cards) + pair.doubts
        judged.append(judge(pair._replace(doubts=doubts), series, threshold))
        ratios[target.place].append(pair.ratio)
    # A slowdown that is beyond doubt must not be pushed off the page by noisier ones.
    judged.sort(key=lambda one: (one.pace is not Pace.SLOWER, -one.pair.ratio, one.pair.key))
    counts = Counter(one.pace for one in judged)
    listed = [one for one in judged if show in ("", _SPEED, one.pace)]
    alone = (run_queries.count_measured(store, run_id) - total for run_id in (sides.a, sides.b))
    whole = total == len(pairs)
    return {
        "counts": {pace: counts[pace] for pace in Pace if counts[pace]},
        "tones": _PACE_TONES,
        "rows": listed[: _MOST_ROWS if show else 2 * _FEW],
        "listed": len(listed),
        "total": total,
        "means": {
            place: statistics.geometric_mean(ratios[place]) for place in sorted(ratios) if whole
        },
        "unjudged": total - len(pairs),
        "alone": {} if sides.q else dict(zip("AB", alone, strict=True)),
        "fewest_points": FEWEST_POINTS,
    }
