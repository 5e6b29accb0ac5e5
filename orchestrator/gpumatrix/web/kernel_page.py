"""The page of one benchmark function: its shapes on each target, beside its reference."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from gpumatrix.analysis.kernel_shapes import REPEAT, Cell, Kernel, Layout, Values, value_order
from gpumatrix.analysis.reference_implementation import Reference
from gpumatrix.errors import UsageError
from gpumatrix.model import Measurement, Target
from gpumatrix.store import kernel_queries
from gpumatrix.summary import wording
from gpumatrix.web.rendering import Page
from gpumatrix.web.request import Request
from gpumatrix.web.run_pages import PAGE_SIZE, by_place
from gpumatrix.web.speed_pages import measuring_run

_NO_REFERENCE = "none"
_MOST_LINES = 24
_MOST_CHOICES = 60  # of a parameter that gets a menu
_MOST_MENUS = 12


class Quantity(NamedTuple):
    title: str
    of: Callable[[Measurement], float | None]
    text: Callable[[float], str]


#: A page opens on the first that all its measurements have.
QUANTITIES = {
    "tflops": Quantity("TFLOP/s", lambda m: m.tflops, wording.figure),
    "gbps": Quantity("GB/s", lambda m: m.gbps, wording.figure),
    "time": Quantity("Time", lambda m: m.seconds, wording.duration),
}


class Row(NamedTuple):
    shape: Values
    target: Target
    cells: Mapping[Values, Cell]


def kernel(request: Request) -> Page:
    suite, test = request.text("suite"), request.text("test")
    if not (suite and test):
        raise UsageError("this page needs a suite and a test; choose a kernel under Benchmarks")
    run = measuring_run(request)
    function, times, untimed = kernel_queries.kernel_times(request.store, run.id, suite, test)
    if not times:
        raise UsageError(f"run {run.id} has no time for {function} in suite {suite!r}")
    whole = Kernel(times)
    reference, origin = _reference(request, whole)
    menus = _menus(whole, reference)
    narrowed = {name: text for name in menus if (text := request.text(f"p.{name}"))}
    hardware, variant = request.text("hardware"), request.text("variant")
    points = [
        point
        for point in whole.points
        if hardware in ("", point.timed.target.hardware)
        and variant in ("", point.timed.target.variant)
        and all(point.values.get(name) == text for name, text in narrowed.items())
    ]
    layout = Layout(whole, reference, points)
    has = {key: [bool(q.of(one.measurement)) for one in times] for key, q in QUANTITIES.items()}
    shown = request.text("show") or next(key for key in has if all(has[key]))
    if shown not in QUANTITIES:
        raise UsageError(f"show is {shown!r}; use one of {', '.join(QUANTITIES)}")
    targets = sorted({target for _, target in layout.cells}, key=by_place)
    rows = _sorted(request, layout, targets, QUANTITIES[shown])
    pages = math.ceil(len(rows) / PAGE_SIZE)
    page = max(1, min(request.number("page"), pages))
    means = layout.means()
    kept = ("suite", "hardware", "variant", "against", "show", "sort", "down")
    values = {
        "run": run,
        "function": function,
        "chosen": {key: request.text(key) for key in kept}
        | {"test": function, **{f"p.{name}": text for name, text in narrowed.items()}},
        "layout": layout,
        "named": _named,
        "reference": reference,
        "origin": origin,
        "candidates": whole.candidates(),
        "menus": menus,
        "hardware": sorted({one.target.hardware for one in times}),
        "variants": sorted({one.target.variant for one in times}),
        "quantities": {key: q for key, q in QUANTITIES.items() if any(has[key])},
        "quantity": QUANTITIES[shown],
        "means": [
            (target, one, means[target, one])
            for target in targets
            for one in layout.implementations
            if (target, one) in means
        ],
        "untimed": untimed,
        "flagged": sum(bool(point.timed.measurement.flags) for point in points),
        **_charts(layout, targets, QUANTITIES[shown]),
        "rows": rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE],
        "page": page,
        "pages": pages,
    }
    return Page("kernel.html", values)


def _named(values: Values) -> str:
    """An implementation, for a reader."""
    return wording.one_line(" ".join(filter(None, values)), 80)


def _parts(value: str) -> list[str]:
    """The sizes in "(16, 32)", for a narrow label of several lines."""
    sizes = re.fullmatch(r"[(\[]([\d, ]+)[)\]]", value)
    return sizes[1].replace(",", " ").split() if sizes else [wording.one_line(value, 40)]


def _reference(request: Request, whole: Kernel) -> tuple[Reference | None, str]:
    """The reader's choice, else the author's, else the likeliest name; and which it was."""
    if text := request.text("against"):
        chosen = Reference(*text.partition("=")[::2])
        if text != _NO_REFERENCE and chosen.value not in whole.candidates().get(chosen[0], ()):
            raise UsageError(f"against is {text!r}, which this run has not measured beside another")
        return None if text == _NO_REFERENCE else chosen, "as you chose"
    if stated := whole.stated_reference():
        return stated, "as the benchmark states"
    return whole.named_reference(), "going by its name"


def _menus(whole: Kernel, reference: Reference | None) -> dict[str, list[str]]:
    """What a reader can narrow the page by."""
    fixed = {REPEAT, *(reference[:1] if reference else ())}
    menus = [
        (name, sorted(filter(None, values), key=value_order))
        for name, values in whole.values.items()
        if name not in fixed and 1 < len(values) <= _MOST_CHOICES
    ]
    return dict(menus[:_MOST_MENUS])


def _sorted(request: Request, layout: Layout, targets: list[Target], shown: Quantity) -> list[Row]:
    """By the column ``sort``, counted from 1 as the template has them. Gaps come last."""
    rows = [
        Row(shape, target, layout.cells[shape, target])
        for shape in layout.shapes
        for target in targets
        if (shape, target) in layout.cells
    ]
    if not (column := request.number("sort")):
        return rows

    def key(row: Row) -> Any:
        cells = [row.cells.get(one) for one in layout.implementations]
        columns = [*map(value_order, row.shape), by_place(row.target)]
        figures = [cell and shown.of(cell.timed.measurement) for cell in cells]
        speedups = [cell and cell.speedup for cell in cells[: len(layout.against)]]
        return next(iter([*columns, *figures, *speedups][column - 1 :]), None)

    keyed = [(key(row), row) for row in rows]
    full = [pair for pair in keyed if pair[0] is not None]
    full.sort(key=lambda pair: pair[0], reverse=bool(request.text("down")))
    return [row for _, row in full] + [row for value, row in keyed if value is None]


def _charts(layout: Layout, targets: list[Target], shown: Quantity) -> dict[str, Any]:
    """One chart of the quantity and one of the speed-up, in which a line looks the same."""
    present = {(target, one) for (_, target), row in layout.cells.items() for one in row}
    every = [(t, one) for t in targets for one in layout.implementations if (t, one) in present]
    # A label leaves out what all shapes have in common.
    varying = [len(set(values)) > 1 for values in zip(*layout.shapes, strict=True)]
    varying = varying if any(varying) else [True] * len(varying)
    labels = [tuple(v for v, kept in zip(s, varying, strict=True) if kept) for s in layout.shapes]
    shapes = [[part for value in label for part in _parts(value)] for label in labels]
    groups = [shape[: layout.words] for shape in layout.shapes]
    starts = [n for n in range(1, len(groups)) if groups[n] != groups[n - 1]]

    def chart(unit: str, read: Callable[[Cell], float | None]) -> dict[str, Any] | None:
        lines = []
        for target, one in every[:_MOST_LINES]:
            cells = (layout.cells.get((shape, target), {}).get(one) for shape in layout.shapes)
            values = [cell and read(cell) for cell in cells]
            style = layout.implementations.index(one)
            line = {
                "label": f"{target.place} {_named(one)}".strip(),
                "colour": targets.index(target) if len(targets) > 1 else style,
                "style": style,
                "values": [float(f"{value:.4g}") if value else None for value in values],
            }
            lines += [line] * any(values)
        data = {"kind": "shapes", "unit": unit, "shapes": shapes, "starts": starts, "lines": lines}
        return data if lines else None

    return {
        "chart": chart(shown.title, lambda cell: shown.of(cell.timed.measurement)),
        "speedups": chart("x", lambda cell: cell.speedup),
        "lines_left_out": len(every[_MOST_LINES:]),
    }
