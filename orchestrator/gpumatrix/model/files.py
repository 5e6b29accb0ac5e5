"""Files on their way from a node to the driver, and what a run keeps of them."""

from __future__ import annotations

from typing import NamedTuple


class File(NamedTuple):
    """A file with its content, or with the reason why that was left on the node."""

    name: str  # relative, with forward slashes
    size: int
    data: bytes | None
    left_out: str = ""


class Artifact(NamedTuple):
    """A file that a test or a suite has left. The store has its content under ``digest``."""

    name: str
    size: int
    digest: str | None  # SHA-256; None if the content was left out
    left_out: str = ""


def is_safe_name(name: str) -> bool:
    """Whether the name stays inside any folder that it is joined to."""
    return "\0" not in name and not {"", ".", ".."} & set(name.split("/"))
