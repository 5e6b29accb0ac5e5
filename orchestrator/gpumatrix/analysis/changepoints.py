"""Splits a series of timings into stretches of constant level.

The method is penalised least squares, solved exactly by optimal partitioning,
on logarithms from which lone outliers were removed. The libraries that offer it are
compiled extensions, which a driver on a locked-down GPU host often cannot install.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Values = NDArray[np.float64]

#: A level must hold for this many points. Real series are full of lone and paired outliers.
SHORTEST = 3
#: A level that is left again the way it was reached must have held for this many.
LASTING = 5
#: A step is reported from this relative size on, and from this many standard deviations.
SMALLEST_STEP = 0.01
_STEP_SIGMAS = 2.5
_NOISE_FLOOR = 0.001  # timers tick, so a series can repeat one value exactly
_FILTER_REACH = 5
_NEIGHBOURHOOD = 20
#: A ramp replaces a step if it spans this many points, and explains this many variances more.
#: Noise can make a step look like a short ramp, so a short one has to be the better by far.
_CLEAR_RAMP, _LIKELY_RAMP = (4, 12), (8, 4)
_STEP_WITHIN_RAMP = 9  # the variances that a step must add to the best ramp


@dataclass(frozen=True, slots=True)
class Segment:
    start: int
    stop: int
    level: float  # the median
    abrupt: bool = False  # it begins with a step worth reporting, not with a stair of a drift

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True, slots=True)
class Segmentation:
    segments: tuple[Segment, ...]
    noise: float  # one point's relative standard deviation

    @property
    def change_points(self) -> list[int]:
        """The index of the first point after each step."""
        return [segment.start for segment in self.segments if segment.abrupt]


def segment(values: Sequence[float]) -> Segmentation:
    """``values`` are positive, in the order of time, and at least one."""
    raw = np.asarray(values, dtype=np.float64)
    logs = np.log(raw)
    noise = _noise(logs)
    bounds = [0, len(logs)]
    if len(logs) >= 2 * SHORTEST:
        logs = _without_outliers(logs, noise)
        # Schwarz's penalty for a level and a place, raised while the noise is poorly known.
        penalty = 3 * math.log(max(len(logs), 20)) * (1 + 20 / len(logs))
        bounds = _partition(logs, penalty * noise**2)
        if _flatten_bursts(logs, bounds):
            bounds = _partition(logs, penalty * noise**2)
    segments = tuple(
        Segment(
            start,
            stop,
            level=float(np.median(raw[start:stop])),
            abrupt=start > 0
            and _is_step(logs[before:start], logs[start:stop], noise)
            and not _is_part_of_ramp(logs, bounds, start, noise),
        )
        for before, (start, stop) in zip([0, *bounds], itertools.pairwise(bounds), strict=False)
    )
    return Segmentation(segments, noise)


def _noise(logs: Values) -> float:
    """From the gaps between neighbours, which steps and drift hardly touch.

    Their upper quartile, because the median would take a series that hops between two modes
    for a quiet one with many steps.
    """
    gaps = np.sort(np.abs(np.diff(logs)))
    if not len(gaps):
        return _NOISE_FLOOR
    quartile_of_normal_gaps = 1.1503 * math.sqrt(2)
    return max(float(gaps[(len(gaps) - 1) * 3 // 4]) / quartile_of_normal_gaps, _NOISE_FLOOR)


def _without_outliers(logs: Values, noise: float) -> Values:
    """Hampel's filter, sparing points of which SHORTEST in a row stray to the same side."""
    reach = min(_FILTER_REACH, (len(logs) - 1) // 2)
    medians = np.median(sliding_window_view(logs, 2 * reach + 1), axis=1)
    medians = np.pad(medians, reach, mode="edge")
    strays = (logs - medians) / noise
    rows = sliding_window_view(strays, SHORTEST)
    in_a_row = (rows.min(axis=1) > 2) | (rows.max(axis=1) < -2)
    spared = np.convolve(in_a_row, np.ones(SHORTEST)) > 0
    return np.where((np.abs(strays) > 3) & ~spared, medians, logs)


def _partition(logs: Values, penalty: float) -> list[int]:
    """The bounds that minimise the squared residuals plus ``penalty`` for each segment."""
    sums = np.concatenate(([0.0], np.cumsum(logs - logs.mean())))
    # Every partition has the same sum of squares, so only what the means explain is counted.
    best = np.full(len(sums), np.inf)
    best[0] = 0.0
    previous = [0] * len(sums)
    countdown = np.arange(len(logs), 0, -1, dtype=np.float64)
    for stop in range(SHORTEST, len(sums)):
        starts = slice(stop - SHORTEST + 1)
        costs = best[starts] - (sums[stop] - sums[starts]) ** 2 / countdown[-stop:][starts]
        previous[stop] = int(costs.argmin())
        best[stop] = costs[previous[stop]] + penalty
    bounds = [len(logs)]
    while bounds[-1]:
        bounds.append(previous[bounds[-1]])
    return bounds[::-1]


def _flatten_bursts(logs: Values, bounds: Sequence[int]) -> bool:
    """A few bad nights that are over are no two changes. Returns whether there were any."""
    spans = list(itertools.pairwise(bounds))
    levels = [np.median(logs[start:stop]) for start, stop in spans]
    found = False
    for index, (start, stop) in enumerate(spans[1:-1]):
        typical = np.median(levels[index : index + 3])
        if stop - start < LASTING and levels[index + 1] != typical:
            logs[start:stop] = levels[index + 1] = typical
            found = True
    return found


def _is_step(before: Values, after: Values, noise: float) -> bool:
    """Whether the level jumps here: by enough, and more like a step than like a slope."""
    before, after = before[-_NEIGHBOURHOOD:], after[:_NEIGHBOURHOOD]
    if abs(np.median(after) - np.median(before)) < max(SMALLEST_STEP, _STEP_SIGMAS * noise):
        return False
    both = np.concatenate((before, after))
    times = np.arange(len(both))
    as_step, as_slope = (np.corrcoef(shape, both)[0, 1] for shape in (times >= len(before), times))
    explained_more = (as_step**2 - as_slope**2) * both.var() * len(both)
    return bool(explained_more > (2 * noise) ** 2)


def _is_part_of_ramp(logs: Values, bounds: Sequence[int], at: int, noise: float) -> bool:
    """Whether a rise over several points explains what looks like a step at this bound.

    Drift that begins or ends near a bound is no straight slope, and its first or last stair
    looks like a step to anyone who sees its two segments alone.
    """
    before, stop = (bounds[bounds.index(at) + side] for side in (-1, 1))
    near = [bound for bound in bounds if abs(bound - at) < _NEIGHBOURHOOD]
    if near[-1] - near[0] <= LASTING and near[0] > 0 and near[-1] < len(logs):
        return False  # one brief move between two levels that have long held
    size = np.median(logs[at:stop][:_NEIGHBOURHOOD]) - np.median(logs[before:at][-_NEIGHBOURHOOD:])
    if (logs[at] - logs[at - 1]) * np.sign(size) >= max(abs(size) * 2 / 3, 5 * noise):
        return False  # most of it came at once, and noise cannot do that
    times = np.arange(max(at - _NEIGHBOURHOOD, 0), min(at + _NEIGHBOURHOOD, len(logs)))
    first, last = (times[side, None] for side in np.triu_indices(len(times), 1))
    ramps = np.clip((times - first) / (last - first), 0, 1)
    ramps -= ramps.mean(axis=1, keepdims=True)
    values = (logs[times] - logs[times].mean()) / noise
    step = (times >= at) - np.mean(times >= at)
    step /= np.linalg.norm(step)
    by_step = (step @ values) ** 2
    by_both = by_step + _most_explained(ramps - np.outer(ramps @ step, step), values)
    spans = np.where((first <= at) & (last >= at - 1), last - first, 0)[:, 0]
    return any(
        _most_explained(ramps[spans >= span], values)
        > max(by_step + margin, by_both - _STEP_WITHIN_RAMP)
        for span, margin in (_CLEAR_RAMP, _LIKELY_RAMP)
    )


def _most_explained(shapes: Values, values: Values) -> float:
    """The largest sum of squares that any one row of ``shapes`` explains."""
    return float(
        ((shapes @ values) ** 2 / np.maximum((shapes**2).sum(axis=1), 1e-9)).max(initial=0)
    )
