"""The times of one benchmark function, laid out by shape and by implementation.

Each time has a value in some *dimensions*: the test's parameters, the measurement's name, and the
function's name. A few of them tell implementations apart. The values of the rest are its *shape*.
"""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpumatrix.analysis import reference_implementation
from gpumatrix.analysis.reference_implementation import Reference, names_a_reference
from gpumatrix.model import Measurement, Target
from gpumatrix.text import by_number, function_of, printable

# No parameter can have these names.
FUNCTION, MEASUREMENT, REPEAT = "(function)", "(measurement)", "(repeat)"
#: A dimension with more values than this holds shapes, whatever its name.
MOST_IMPLEMENTATIONS = 12

Values = tuple[str, ...]


class Timed(NamedTuple):
    """A measurement, and the parameters of its test. A pruned run has lost those."""

    test: str
    target: Target
    params: Mapping[str, str]
    measurement: Measurement


class Point(NamedTuple):
    timed: Timed
    values: Mapping[str, str]  # by dimension


class Cell(NamedTuple):
    timed: Timed
    speedup: float | None  # the reference's time over this one, at the same shape and target


class Mean(NamedTuple):
    """One implementation on one target, over the shapes that the reference has too."""

    speedup: float  # the geometric mean
    shapes: int
    faster: int
    worst: tuple[float, Values]
    best: tuple[float, Values]


def value_order(value: str) -> tuple[float, str]:
    """A key that sorts numbers by size, and then other text by the numbers in it."""
    try:
        number = float(value)
    except ValueError:
        number = math.inf
    return math.inf if math.isnan(number) else number, by_number(value)


def benchmark_of(test: str, params: Mapping[str, str]) -> str:
    """The function that a test is a case of, whether pytest or torch has named the case.

    torch appends ``_K_512``, ``_shape0`` or ``_cuda_float32`` to the function's name.
    """
    if (function := function_of(test)) != test:
        return function
    parent, separator, name = test.rpartition("::")
    end = len(name)
    for key, value in params.items():
        word = re.escape(value.removeprefix("torch.").partition(":")[0].replace(".", "_"))
        forms = rf"{re.escape(key)}(_{word}|\d+)", word
        # The last one, since the function's own name may hold the same word.
        found = (re.match(rf"(test.*)_{form}(_|$)", name) for form in forms)
        end = min(end, next((one.end(1) for one in found if one), end))
    return parent + separator + name[:end]


def _parameters(timed: Timed) -> dict[str, str]:
    """Their values, but the id where only that names the implementation, or where they are lost."""
    bracket = timed.test[len(function_of(timed.test)) + 1 : -1]
    ids = re.split(r"(?<=[^-(\[, ])(?<!\de)-", bracket) if bracket else []  # not at a minus sign
    if not timed.params:
        return {f"parameter {number}": one for number, one in enumerate(ids, 1)}
    values = dict(timed.params)
    if len(ids) == len(values):
        for (name, value), one in zip(timed.params.items(), ids, strict=True):
            unnamed = value.startswith("lambda:") or names_a_reference(one)
            if unnamed and not re.fullmatch(rf"{re.escape(name)}\d+", one):
                values[name] = one
    return values


class Kernel:
    """All times of a function, and of its ``companions``, in one run."""

    def __init__(self, times: Iterable[Timed]) -> None:
        self.points: list[Point] = []
        known: dict[str, dict[str, str]] = {}
        seen: Counter[object] = Counter()
        for timed in sorted(times, key=lambda one: by_number(one.test)):
            if timed.test not in known:
                function = benchmark_of(timed.test, timed.params)
                own = {FUNCTION: function.rpartition("::")[2], **_parameters(timed)}
                known[timed.test] = {printable(k): printable(v) for k, v in own.items()}
            values = {MEASUREMENT: timed.measurement.name, **known[timed.test]}
            # Values that print alike, such as two tensors of one size, must not hide each other.
            alike = timed.target, frozenset(item for item in values.items() if item[1])
            seen[alike] += 1
            self.points.append(Point(timed, {**values, REPEAT: str(seen[alike])}))
        names = dict.fromkeys(name for point in self.points for name in point.values)
        #: Each dimension's values, as first met. A time that lacks the dimension has "".
        self.values = {
            name: list(dict.fromkeys(point.values.get(name, "") for point in self.points))
            for name in names
        }

    def candidates(self) -> dict[str, list[str]]:
        """The dimensions and values that can be a reference."""
        return {
            name: values
            for name, values in self.values.items()
            if name != REPEAT and 1 < len(values) <= MOST_IMPLEMENTATIONS
        }

    def stated_reference(self) -> Reference | None:
        """The value that sets apart the measurements which their author has marked."""
        marked = [point for point in self.points if point.timed.measurement.is_reference]
        others = [point for point in self.points if not point.timed.measurement.is_reference]
        for name in self.candidates() if marked else ():
            taken = {point.values.get(name, "") for point in others}
            if taken and all(point.values.get(name, "") not in taken for point in marked):
                return Reference(name, marked[0].values.get(name, ""))
        return None

    def named_reference(self) -> Reference | None:
        return reference_implementation.by_name(self.candidates())


class Layout:
    """Those of a kernel's ``points`` that are to be shown, by shape, target and implementation."""

    def __init__(
        self, kernel: Kernel, reference: Reference | None, points: Sequence[Point]
    ) -> None:
        naming = {FUNCTION, MEASUREMENT, *(reference[:1] if reference else ())}
        by_implementation = [name for name in kernel.candidates() if name in naming]
        rest = [
            name
            for name, values in kernel.values.items()
            if name not in by_implementation and (len(values) > 1 or not name.startswith("("))
        ]
        sizes = [name for name in rest if all(map(_is_size, kernel.values[name]))]
        #: Of a shape. Words come first, so that the sizes under each are neighbours.
        self.dimensions = [name for name in rest if name not in sizes] + sizes
        #: How many of ``dimensions`` hold words.
        self.words = len(rest) - len(sizes)

        times: dict[tuple[Values, Target], dict[Values, Timed]] = defaultdict(dict)
        for timed, values in points:
            shape = tuple(values.get(name, "") for name in self.dimensions)
            times[shape, timed.target][tuple(values.get(n, "") for n in by_implementation)] = timed
        found = dict.fromkeys(one for row in times.values() for one in row)
        #: What each implementation is held against. A reference itself has no entry.
        self.against: dict[Values, Values] = {}
        if reference:
            at = by_implementation.index(reference.dimension)
            others = (one for one in found if one[at] != reference.value)
            self.against = {one: (*one[:at], reference.value, *one[at + 1 :]) for one in others}
        self.implementations = sorted(found, key=lambda one: one not in self.against)
        self.shapes = sorted({shape for shape, _ in times}, key=lambda s: [*map(value_order, s)])
        self.cells = {key: self._cells(row) for key, row in times.items()}

    def _cells(self, row: Mapping[Values, Timed]) -> dict[Values, Cell]:
        cells = {}
        for one, timed in row.items():
            theirs = row.get(self.against[one]) if one in self.against else None
            speedup = theirs.measurement.seconds / timed.measurement.seconds if theirs else None
            cells[one] = Cell(timed, speedup)
        return cells

    def means(self) -> dict[tuple[Target, Values], Mean | None]:
        """For each target and implementation; None where it shares no shape with its reference."""
        found: dict[tuple[Target, Values], list[tuple[float, Values]]] = {}
        for (shape, target), row in self.cells.items():
            for one in row.keys() & self.against.keys():
                speedups = found.setdefault((target, one), [])
                if speedup := row[one].speedup:
                    speedups.append((speedup, shape))
        return {key: _mean(speedups) if speedups else None for key, speedups in found.items()}


def _is_size(value: str) -> bool:
    """Whether it is a number, or holds some as "(16, 32)" and "m=16" do, and "fp8" does not."""
    return not value or bool(re.search(r"(?<![\w.])\d|^[A-Za-z]\d", value))


def _mean(speedups: Sequence[tuple[float, Values]]) -> Mean:
    mean = statistics.geometric_mean(speedup for speedup, _ in speedups)
    faster = sum(speedup > 1 for speedup, _ in speedups)
    return Mean(mean, len(speedups), faster, min(speedups), max(speedups))
