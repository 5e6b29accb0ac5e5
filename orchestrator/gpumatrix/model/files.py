"""Files on their way from a node to the driver, and what a run keeps of them."""

from __future__ import annotations

from typing import NamedTuple

from gpumatrix.model.keys import Target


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


#: Names the folder for the artifacts of the running test.
ARTIFACTS_VARIABLE = "GPUMATRIX_ARTIFACTS"


class Left(NamedTuple):
    """A worker's record of artifacts.

    They are those of the test that it next finishes or dies in, or else its suite's.
    """

    worker: int
    files: tuple[File, ...]
    of_suite: bool = False  # whatever comes next


class SuiteArtifact(NamedTuple):
    """An artifact of a whole target, as one node last had it."""

    target: Target
    node: str
    artifact: Artifact


class Printed(NamedTuple):
    """A record of what a worker has just written, for a run with live output."""

    text: str
