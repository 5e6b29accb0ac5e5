"""Samples in Prometheus's text format.

prometheus_client writes the same text, but checks every label's name in every sample, which makes
it the largest part of a scrape.
"""

from __future__ import annotations

from collections.abc import Iterable

from prometheus_client.utils import floatToGoString

from gpumatrix.metrics.catalogue import METRICS, Sample


def text_of(name: str, samples: Iterable[Sample]) -> bytes:
    """One metric of the catalogue, with these samples of it."""
    labels, meaning = METRICS[name]
    pairs = ",".join(f'{key}="{{{at}}}"' for key, at in sorted(_places(labels)))
    series = (f"gpumatrix_{name}" + (f"{{{{{pairs}}}}}" if pairs else "")).format
    lines = [f"# HELP gpumatrix_{name} {meaning}\n# TYPE gpumatrix_{name} gauge\n"]
    for _, values, value in samples:
        number: str = floatToGoString(value)  # type: ignore[no-untyped-call]
        lines.append(f"{series(*map(_escaped, values))} {number}\n")
    return "".join(lines).encode()


def _places(labels: str) -> list[tuple[str, int]]:
    return [(key, at) for at, key in enumerate(labels.split())]


def _escaped(value: str) -> str:
    return value.replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
