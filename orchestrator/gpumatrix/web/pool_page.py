"""The timeline of what ran on each device."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpumatrix.model import TIME_USES, Device, IncidentKind, Run, RunKind
from gpumatrix.store import Store, page_queries
from gpumatrix.store.page_queries import Span
from gpumatrix.summary.wording import duration, in_variant, one_line
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import Request

_MOST_SINGLE = 2000  # results that are drawn one by one
_MOST_BARS = 3000
_MOST_LANES = 16
_MOST_DEVICES = 128


class Bar(NamedTuple):
    left: float  # in percent of the run's time
    width: float
    lane: int
    span: Span

    @property
    def title(self) -> str:
        """For a bar of attempts that have ended."""
        span = self.span
        more = f" and {span.attempts - 1} more" if span.attempts > 1 else ""
        wrong = f", {span.bad} went wrong" if span.bad else ""
        name = in_variant(one_line(span.test, 150), span.variant)
        return f"{name}{more}: {duration(span.seconds)}{wrong}"

    @property
    def tone(self) -> str:
        return "bad" if self.span.bad else "warn" if self.span.retries == self.span.attempts else ""


@dataclass(frozen=True)
class Line:
    device: Device
    bars: list[Bar]
    lanes: int
    attempts: int
    busy: float  # the share of the run's time in which some test ran here
    quarantined: str | None


def pool(request: Request) -> Page:
    run = request.run
    values = {"run": run, **request.profiles, "chosen": request.text("hardware")}
    return Page("pool.html", values | timeline(request.store, run, request.text("hardware")))


def timeline(store: Store, run: Run, hardware: str = "") -> dict[str, Any]:
    devices = {device.id: device for device in store.devices(run.id)}
    length = max(run.seconds, 0.001)
    single = sum(counts.total() for counts in store.counts(run.id).values()) <= _MOST_SINGLE
    columns = max(20, min(400, _MOST_BARS // max(1, len(devices))))
    found = page_queries.spans(store, run.id, run.started, None if single else length / columns)
    found += [
        Span(a.device, a.since, a.until, a.until - a.since, 0, 0, 0, a.suite, a.variant, a.test)
        for a in run.activities
    ]
    if pauses := run.pauses:
        found = [_without_pauses(span, pauses) for span in found]
    found.sort(key=lambda span: span.start)
    by_device: dict[str, list[Span]] = defaultdict(list)
    for span in found:
        by_device[span.device].append(span)
    devices |= {name: Device(name, "", "") for name in by_device if name not in devices}
    # Nodes' clocks may differ from the driver's.
    start = min([run.started, *(span.start for span in found)])
    length = max([run.started + length, *(span.end for span in found)]) - start
    bad = {i.device: i.message for i in store.incidents(run.id) if i.kind is IncidentKind.BAD_CARD}
    shown = [device for device in devices.values() if hardware in ("", device.hardware)]
    spent = sorted(run.time_spent.items(), key=lambda use: (*TIME_USES, use[0]).index(use[0]))
    return {
        "lines": [
            _line(device, by_device[device.id], start, length, single, bad.get(device.id))
            for device in shown[:_MOST_DEVICES]
        ],
        "devices_left_out": len(shown[_MOST_DEVICES:]),
        "kinds": list(dict.fromkeys(filter(None, (d.hardware for d in devices.values())))),
        "single": single,
        "after_head": _after_head(run, found, start, length),
        "pruned": store.is_pruned(run.id),
        "ticks": _ticks(length),
        "spent": spent if sum(run.time_spent.values()) > 0 else [],
    }


def _after_head(run: Run, spans: Sequence[Span], start: float, length: float) -> float | None:
    """Where, in percent, a gate went on to its base, reruns and timing, which leave no attempts."""
    if run.kind is not RunKind.GATE or run.activities or not spans:
        return None
    return round(100 * (max(span.end for span in spans) - start) / length, 2)


def _without_pauses(span: Span, pauses: Sequence[tuple[float, float]]) -> Span:
    """The timeline leaves out the time in which a run waited to be resumed."""
    middle = (span.start + span.end) / 2
    paused = sum(end - start for start, end in pauses if (start + end) / 2 < middle)
    return span._replace(start=span.start - paused, end=span.end - paused) if paused else span


def _line(
    device: Device,
    spans: Sequence[Span],
    start: float,
    length: float,
    single: bool,
    bad: str | None,
) -> Line:
    free_from: list[float] = []
    bars, busy, covered = [], 0.0, start
    for span in spans:
        lane = next((i for i, free in enumerate(free_from) if free <= span.start + 1e-3), None)
        if lane is None and len(free_from) < (_MOST_LANES if single else 1):
            free_from.append(0.0)
        lane = len(free_from) - 1 if lane is None else lane
        free_from[lane] = span.end
        if span.test:  # not a worker that is starting
            busy += min(span.seconds, max(0.0, span.end - max(span.start, covered)))
            covered = max(covered, span.end)
        left, width = 100 * (span.start - start) / length, 100 * (span.end - span.start) / length
        bars.append(Bar(round(left, 3), round(max(width, 0.15), 3), lane, span))
    bars.sort(key=lambda bar: bar.span.bad > 0)  # drawn last, so never hidden
    attempts = sum(span.attempts for span in spans)
    return Line(device, bars, max(1, len(free_from)), attempts, busy / length, bad)


def round_step(rough: float) -> float:
    """A distance between ticks: 1, 2 or 5 times a power of ten, and at least ``rough``."""
    power = 10.0 ** math.floor(math.log10(rough))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)


def _ticks(length: float) -> list[tuple[float, str]]:
    size, unit = (3600, "h") if length > 4 * 3600 else (60, "min") if length > 300 else (1, "s")
    step = round_step(length / size / 8)
    marks = [index * step for index in range(int(0.95 * length / size / step) + 1)]
    return [(round(100 * mark * size / length, 2), f"{mark:g} {unit}") for mark in marks]
