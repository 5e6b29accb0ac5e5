"""Numbers, names and commands as every report writes them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from datetime import UTC, datetime

from gpumatrix.model import Facts, Incident, Target
from gpumatrix.summary.reproduce import reproduce as reproduce
from gpumatrix.text import duration as duration
from gpumatrix.text import figure as figure
from gpumatrix.text import printable


def one_line(text: str, limit: int = 300) -> str:
    """Printable text on one line, cut in the middle where it is too long."""
    if len(text) > limit:
        text = f"{text[: limit * 2 // 3]} ... {text[-(limit // 3) :]}"
    return printable(text).replace("\n", "\\n").replace("\t", " ")


def excerpt(text: str, head: int, tail: int) -> list[str]:
    """The first and the last lines of a text."""
    lines = text.strip("\n").split("\n") if text.strip() else []
    if len(lines) > head + tail + 1:
        gap = f"[... {len(lines) - head - tail:,} lines ...]"
        lines = [*lines[:head], gap, *lines[-tail:]]
    return [one_line(line) for line in lines]


def without_folders(test: str) -> str:
    path, separator, rest = test.partition("::")
    return path.rpartition("/")[2] + separator + rest


def percent(share: float | None) -> str:
    return "" if share is None or not math.isfinite(share) else f"{share:.0%}"


def change(ratio: float | None) -> str:
    """A ratio of times, such as "+5.2%"."""
    return "" if ratio is None or not math.isfinite(ratio) else f"{ratio - 1:+z.1%}"


def moment(unix_time: float) -> str:
    return datetime.fromtimestamp(unix_time, UTC).strftime("%Y-%m-%d %H:%M UTC")


def listed(names: Iterable[str]) -> str:
    *most, last = list(names) or [""]
    return f"{', '.join(most)} and {last}" if most else last


def in_variant(name: str, variant: str | None) -> str:
    """Any name as ``Target.place`` words the hardware's: "unit", or "unit (nightly)"."""
    return Target("", variant, name).place if variant else name


def places(targets: Iterable[Target]) -> list[str]:
    """Where these targets are, sorted, each place once."""
    return sorted({target.place for target in targets})


def incident_place(incident: Incident) -> str:
    """The device or hardware, and the variant. Empty for an incident of the whole run."""
    return in_variant(incident.device or incident.hardware or "", incident.variant).strip()


def versions(facts: Facts | None) -> str:
    return ", ".join(map(" ".join, facts.versions.items())) if facts else ""
