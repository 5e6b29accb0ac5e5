"""What a benchmark's series of nightly timings says: its changes, baseline and regression."""

from __future__ import annotations

import bisect
import itertools
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gpumatrix.analysis.accepted_steps import AcceptedStep, step_within
from gpumatrix.matrix.slowdowns import Bound
from gpumatrix.model import DEFAULT_VARIANT, BenchmarkKey, Facts, ResultKey, Target
from gpumatrix.model.tracks import DEFAULT_PROFILE, NO_BRANCH

if TYPE_CHECKING:
    from gpumatrix.analysis.changepoints import Segment

#: Four standard errors of a median. Hundreds of series are looked at every night, and the
#: stretches that are compared were chosen for how much they differ.
_SIGMAS = 4 * 1.25


class Point(NamedTuple):
    run_id: int
    seconds: float
    commit: str | None = None
    facts: Facts | None = None


class Stretch(NamedTuple):
    first_run: int
    last_run: int
    level: float


@dataclass(frozen=True, slots=True)
class Change:
    """A step between two runs. Its cause is in previous_commit..commit, or in ``environment``."""

    run_id: int
    previous_run_id: int
    commit: str | None
    previous_commit: str | None
    ratio: float  # the time after it over the time before
    environment: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Series:
    """What the points of one benchmark on one track say. Its fields are its keys in JSON."""

    suite: str
    test: str
    hardware: str
    name: str
    run_id: int  # of the latest point
    seconds: float  # the latest point
    points: int
    baseline: float  # the best level that has held since the last acceptance
    level: float  # of the latest stretch
    noise: float  # one point's relative standard deviation
    threshold: float
    regression: Literal["step", "drift"] | None = None
    since_run: int | None = None  # where the open regression began
    unconfirmed: bool = False  # the latest point is slow, but too few are to call it a change
    segments: tuple[Stretch, ...] = ()
    changes: tuple[Change, ...] = ()
    variant: str = DEFAULT_VARIANT
    profile: str = DEFAULT_PROFILE
    branch: str = NO_BRANCH
    bounds: tuple[Bound, ...] = ()  # what the latest run's `accepted_slowdowns` had for it
    accepted: tuple[AcceptedStep, ...] = ()

    @property
    def target(self) -> Target:
        return Target(self.suite, self.variant, self.hardware)

    @property
    def key(self) -> BenchmarkKey:
        return BenchmarkKey(ResultKey(self.target, self.test), self.name)

    @property
    def ratio(self) -> float:
        return self.level / self.baseline

    @property
    def label(self) -> str:
        return f"{self.test} ({self.name})" if self.name else self.test

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "ratio": self.ratio}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Series:
        changes = (
            Change(**{**one, "environment": {k: tuple(v) for k, v in one["environment"].items()}})
            for one in data["changes"]
        )
        own = {name: value for name, value in data.items() if name in cls.__dataclass_fields__}
        nested = {
            "segments": tuple(Stretch(*one) for one in data["segments"]),
            "bounds": tuple(Bound(*one) for one in data.get("bounds", ())),
            "accepted": tuple(AcceptedStep(**one) for one in data.get("accepted", ())),
        }
        return cls(**{**own, **nested, "changes": tuple(changes)})


def analyse(
    key: BenchmarkKey,
    points: Sequence[Point],
    threshold: float,
    *,
    accepted_run: int | None = None,
    was_open: bool = False,
    steps: Sequence[AcceptedStep] = (),
) -> Series:
    """Judge a series from all its points, so that no old level is ever forgotten.

    Each of ``steps`` that the points bear out is taken out of them first. So it opens no
    regression, and hides none that came before or after it. The others are in time forgotten.
    """
    from gpumatrix.analysis.changepoints import LASTING

    level, runs = list(points), [point.run_id for point in points]
    judged, taken = [], []
    for step in steps:
        at, times = bisect.bisect_left(runs, step.run_id), [point.seconds for point in level]
        is_settled = len(points) - at > LASTING  # later points have no say in its size
        ratio = (is_settled and step.ratio) or step_within(times[:at], times[at:], step.up_to)
        if is_settled and not ratio:
            continue
        if ratio:
            level[at:] = [point._replace(seconds=point.seconds / ratio) for point in level[at:]]
            taken.append(_change(points[at - 1], points[at], ratio))
            step = replace(step, run_id=runs[at])
        judged.append(replace(step, ratio=ratio))
    series = _analyse(key, level, threshold, accepted_run, was_open)
    for change in taken:
        series = _with_step(series, change)
    return replace(series, seconds=points[-1].seconds, accepted=tuple(judged))


def _with_step(series: Series, step: Change) -> Series:
    """Put a step back into a series that was judged without it."""
    segments = []
    for first, last, level in series.segments:
        if first < step.run_id:
            segments.append(Stretch(first, min(last, step.previous_run_id), level))
        if last >= step.run_id:
            segments.append(Stretch(max(first, step.run_id), last, level * step.ratio))
    changes = {one.run_id: one for one in series.changes}
    rest = changes[step.run_id].ratio if step.run_id in changes else 1.0
    changes[step.run_id] = replace(step, ratio=step.ratio * rest)
    return replace(
        series,
        baseline=series.baseline * step.ratio,
        level=series.level * step.ratio,
        segments=tuple(segments),
        changes=tuple(changes[run_id] for run_id in sorted(changes)),
    )


def _analyse(
    key: BenchmarkKey,
    points: Sequence[Point],
    threshold: float,
    accepted_run: int | None,
    was_open: bool,
) -> Series:
    from gpumatrix.analysis.changepoints import segment

    found = segment([point.seconds for point in points])
    segments, latest = found.segments, points[-1]
    baseline, later = _starting_point(points, segments, accepted_run)
    watch = _Watch(baseline, threshold, found.noise)
    for one in later:
        watch.see(one, open_before=was_open and one is segments[-1])
    level = segments[-1].level
    excess = math.log(latest.seconds / level)
    return Series(
        **key.result.target._asdict(),
        test=key.result.test,
        name=key.name,
        run_id=latest.run_id,
        seconds=latest.seconds,
        points=len(points),
        baseline=watch.baseline.level,
        level=level,
        noise=found.noise,
        threshold=threshold,
        regression=watch.regression,
        since_run=points[watch.since].run_id if watch.regression else None,
        unconfirmed=len(points) > 5 and excess > max(math.log1p(threshold), 5 * found.noise),
        segments=tuple(
            Stretch(points[one.start].run_id, points[one.stop - 1].run_id, one.level)
            for one in segments
        ),
        changes=tuple(
            _change(points[after.start - 1], points[after.start], after.level / before.level)
            for before, after in itertools.pairwise(segments)
            if after.abrupt
        ),
    )


def _starting_point(
    points: Sequence[Point], segments: Sequence[Segment], accepted_run: int | None
) -> tuple[Segment, Sequence[Segment]]:
    """The first baseline, and the segments that are held against it."""
    from gpumatrix.analysis.changepoints import SHORTEST

    stop = sum(point.run_id <= accepted_run for point in points) if accepted_run else 0
    if not stop:
        return segments[0], segments[1:]
    # What was accepted is the level as it was then, not what its stretch has become since.
    index = next(index for index, one in enumerate(segments) if stop <= one.stop)
    start = segments[index].start
    slower = segments[index].abrupt and segments[index].level > segments[index - 1].level
    if slower and stop - start < SHORTEST:
        # This step had not held yet, so what was accepted is the level before it.
        return segments[index - 1], segments[index:]
    level = statistics.median(point.seconds for point in points[start:stop])
    return replace(segments[index], stop=stop, level=level), segments[index:]


class _Watch:
    """Follows a series from level to level. Its baseline only ever goes down."""

    def __init__(self, baseline: Segment, threshold: float, noise: float) -> None:
        self.baseline = self._previous = baseline
        self.regression: Literal["step", "drift"] | None = None
        self.since = 0
        self._stepped = 0.0  # how much of the open regression came in steps
        self._threshold, self._noise = math.log1p(threshold), noise

    def see(self, segment: Segment, *, open_before: bool) -> None:
        change = math.log(segment.level / self.baseline.level)
        doubt = _SIGMAS * self._noise * math.sqrt(1 / len(segment) + 1 / len(self.baseline))
        # Closing takes more than opening did, or a regression at the threshold would flicker.
        still_slow = change >= self._threshold / 2
        if self.regression and not still_slow:
            self.regression = None
        elif self.regression == "step":
            self._stepped += self._step_to(segment)
            if self._stepped < change / 2:  # drift has outgrown the step
                self.regression = "drift"
        elif not self.regression and (
            change >= max(self._threshold, doubt) or (open_before and still_slow)
        ):
            self._open(segment, change)
        if change < -doubt:
            self.baseline = segment
        self._previous = segment

    def _step_to(self, segment: Segment) -> float:
        return math.log(segment.level / self._previous.level) if segment.abrupt else 0.0

    def _open(self, segment: Segment, change: float) -> None:
        self._stepped = self._step_to(segment)
        if segment.abrupt and self._stepped >= change * 2 / 3:
            self.regression, self.since = "step", segment.start
        else:
            self.regression, self.since = "drift", min(self.baseline.stop, segment.stop - 1)


def _change(before: Point, after: Point, ratio: float) -> Change:
    environment = {}
    if before.facts and after.facts:
        old, new = before.facts.versions, after.facts.versions
        pairs = {key: (old.get(key), new.get(key)) for key in old | new}
        environment = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    return Change(after.run_id, before.run_id, after.commit, before.commit, ratio, environment)
